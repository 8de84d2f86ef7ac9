# Evict pods that keep using more memory than they booked. Kubernetes cannot limit this right to
# the pods of one node, so the agents get it only here.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

configMapGenerator:
  - name: agent-settings
    namespace: gpuslice-agent
    behavior: merge
    literals: [GPUSLICE_OVERUSE=evict]

patches:
  - target: {kind: ClusterRole, name: gpuslice-agent}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
