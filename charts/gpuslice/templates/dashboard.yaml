{{/* The answers take the webhook's port number, which the API server is known to reach. */}}
{{- define "gpuslice.answersPort" -}}
{{ (include "gpuslice.values" . | fromYaml).webhook.port | int }}
{{- end }}
{{- define "gpuslice.answersEnv" -}}
- {name: GPUSLICE_ANSWERS_LISTEN, value: "*:{{ include "gpuslice.answersPort" . }}"}
- {name: GPUSLICE_ANSWERS_NEED_KEY, value: {{ not .Values.dashboard.answers | quote }}}
- {name: GPUSLICE_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
{{- end }}
{{- if .Values.dashboard.enabled -}}
{{- $args := list "dashboard" "--page-listen=127.0.0.1:9807" }}
{{- $ports := printf "- {name: answers, containerPort: %s}" (include "gpuslice.answersPort" .) -}}
# It has no login, so its page listens on the pod's loopback, where only port-forward reaches it.
{{ include "gpuslice.service" (dict "root" . "name" "dashboard" "args" $args "env" (include "gpuslice.answersEnv" .) "ports" $ports) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gpuslice.metadata" (list "gpuslice-dashboard" "" "") }}
rules:
  - {apiGroups: [""], resources: [nodes, pods, events, namespaces], verbs: [list, watch]}
  # To say why a pod with claims waits.
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list]}
  {{- include "gpuslice.podGroupRules" . | nindent 2 }}
---
{{ include "gpuslice.clusterRoleBinding" (list "dashboard" .Release.Namespace) }}
{{- end }}
