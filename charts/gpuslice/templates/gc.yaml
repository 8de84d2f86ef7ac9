{{ include "gpuslice.service" (dict "root" . "name" "gc" "args" (list "gc") "redis" true) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gpuslice.metadata" (list "gpuslice-gc" "" "") }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
{{ include "gpuslice.clusterRoleBinding" (list "gc" .Release.Namespace) }}
