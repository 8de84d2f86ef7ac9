# Beside the NVIDIA GPU Operator: the agent runs where the operator has found GPUs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]

components:
  - ../../components/nvidia-runtime
