# For clusters whose default runtime is not NVIDIA's: the agent and GPU pods get its RuntimeClass.
# Only GPU nodes have that runtime, so the agent keeps to those labelled nvidia.com/gpu.present=true.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

configMapGenerator:
  - name: settings
    namespace: gpuslice
    behavior: merge
    literals: [GPUSLICE_RUNTIME_CLASS=nvidia]

patches:
  - target: {kind: DaemonSet, name: agent}
    patch: |
      - {op: add, path: /spec/template/spec/runtimeClassName, value: nvidia}
      - {op: add, path: /spec/template/spec/nodeSelector/nvidia.com~1gpu.present, value: "true"}
