{{- if and .Values.dashboard.enabled .Values.dashboard.answers -}}
# Anyone may ask the dashboard, but is answered only about a pod that they can read.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "gpuslice.metadata" (list "ask" .Release.Namespace "") }}
rules:
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["answers:answers"], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "gpuslice.metadata" (list "ask" .Release.Namespace "") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ask}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
{{- end }}
