# Leaves out the dashboard and its answers. `gpuslice status` and `why` then list the cluster.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - target:
      name: (gpuslice-)?(dashboard|answers)|ask|see-all|dashboard-sees-all
      labelSelector: app.kubernetes.io/name=gpuslice
    patch: |
      $patch: delete
      apiVersion: v1
      kind: any
      metadata: {name: any}
