{{- if .Values.dashboard.enabled -}}
{{- $namespace := .Release.Namespace -}}
# `gpuslice status` and `why` ask the dashboard here, through the API server's service proxy.
apiVersion: v1
kind: Service
{{ include "gpuslice.metadata" (list "answers" $namespace "dashboard") }}
spec:
  selector: {app.kubernetes.io/name: gpuslice, app.kubernetes.io/component: dashboard}
  ports: [{name: answers, port: 9808, targetPort: answers, protocol: TCP}]
---
# It stays empty. Its UID is the key to answers about all namespaces.
apiVersion: v1
kind: Secret
{{ include "gpuslice.metadata" (list "answers" $namespace "dashboard") }}
---
# Bind this to those who may see all pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "gpuslice.metadata" (list "see-all" $namespace "") }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [answers], verbs: [get]}
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["answers:answers"], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "gpuslice.metadata" (list "dashboard-sees-all" $namespace "") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: see-all}
subjects:
  - {kind: ServiceAccount, name: dashboard, namespace: {{ quote $namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gpuslice.metadata" (list "gpuslice-answers" "" "") }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces, persistentvolumeclaims, persistentvolumes], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "gpuslice.metadata" (list "gpuslice-answers" "" "") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuslice-answers}
subjects:
  - {kind: ServiceAccount, name: dashboard, namespace: {{ quote $namespace }}}
{{- if .Values.networkPolicies }}
---
# From anywhere, since no selector can name the API server.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "gpuslice.metadata" (list "answers" $namespace "dashboard") }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: gpuslice, app.kubernetes.io/component: dashboard}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ include "gpuslice.answersPort" . }}, protocol: TCP}]
{{- end }}
{{- end }}
