# Beside the NVIDIA GPU Operator: the agent runs where the operator has found GPUs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]

patches:
  - target: {kind: DaemonSet}
    patch: |
      - {op: add, path: /spec/template/spec/nodeSelector/nvidia.com~1gpu.present, value: "true"}

components:
  - ../../components/nvidia-runtime
