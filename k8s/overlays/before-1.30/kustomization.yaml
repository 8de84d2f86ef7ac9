# For Kubernetes 1.24 to 1.29: it leaves out what the older of these do not know. Without the
# admission policies, users can edit assignments, and an agent could write any node's status.
#
# The webhook sees all pods of the namespaces that are labelled gpuslice.io/webhook=enabled.
# On 1.24, also change the apiVersion in base/scheduler-config.yaml to v1beta3.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]

patches:
  - target: {kind: MutatingWebhookConfiguration}
    patch: |
      - {op: remove, path: /webhooks/1}
      - {op: remove, path: /webhooks/0/matchConditions}
      - op: add
        path: /webhooks/0/namespaceSelector
        value: {matchLabels: {gpuslice.io/webhook: enabled}}
  - target: {kind: "ValidatingAdmissionPolicy.*"}
    patch: |
      $patch: delete
      apiVersion: v1
      kind: any
      metadata: {name: any}
  - target: {kind: Deployment, name: scheduler} # kube-scheduler has had /readyz since 1.31.
    patch: |
      - {op: replace, path: /spec/template/spec/containers/1/readinessProbe/httpGet/path, value: /healthz}
  - target: {kind: PodDisruptionBudget}
    patch: |
      - {op: remove, path: /spec/unhealthyPodEvictionPolicy}
