# For Kubernetes 1.24 to 1.29: it leaves out what the older of these do not know. Without the
# admission policy, an agent could write the status of any node.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]

patches:
  - target: {kind: "ValidatingAdmissionPolicy.*"}
    patch: |
      $patch: delete
      apiVersion: v1
      kind: any
      metadata: {name: any}
  - target: {kind: PodDisruptionBudget}
    patch: |
      - {op: remove, path: /spec/unhealthyPodEvictionPolicy}
