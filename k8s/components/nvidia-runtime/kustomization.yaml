# For clusters whose default runtime is not NVIDIA's. GPU pods need the same runtimeClassName.
# Only GPU nodes have that runtime, so the agent keeps to those labelled nvidia.com/gpu.present=true.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - target: {kind: DaemonSet}
    patch: |
      - {op: add, path: /spec/template/spec/runtimeClassName, value: nvidia}
      - {op: add, path: /spec/template/spec/nodeSelector/nvidia.com~1gpu.present, value: "true"}
