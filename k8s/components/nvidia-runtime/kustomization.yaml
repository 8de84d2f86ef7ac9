# For clusters whose default runtime is not NVIDIA's. GPU pods need the same runtimeClassName.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - target: {kind: DaemonSet}
    patch: |
      - {op: add, path: /spec/template/spec/runtimeClassName, value: nvidia}
