# Beside the NVIDIA GPU Operator: the agent runs where the operator has found GPUs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]

patches:
  - target: {kind: DaemonSet, name: agent}
    patch: |
      - {op: replace, path: /metadata/annotations/gpuslice.io~1platform, value: gpu-operator}

components:
  - ../../components/nvidia-runtime
  - ../../components/privileged-agent
