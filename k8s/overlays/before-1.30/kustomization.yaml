# For Kubernetes 1.24 to 1.29: it leaves out what the older of these do not know.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]

patches:
  - target: {kind: PodDisruptionBudget}
    patch: |
      - {op: remove, path: /spec/unhealthyPodEvictionPolicy}
