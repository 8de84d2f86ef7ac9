{{- define "gpuslice.answersPort" -}}
{{ (include "gpuslice.values" . | fromYaml).dashboard.answersPort | int }}
{{- end }}
{{- define "gpuslice.answersEnv" -}}
{{- $listen := print "*:" (include "gpuslice.answersPort" .) -}}
- {name: GPUSLICE_KEYED_ANSWERS_LISTEN, value: {{ quote $listen }}}
{{- if .Values.dashboard.answers }}
- {name: GPUSLICE_ANSWERS_LISTEN, value: {{ quote $listen }}}
{{- end }}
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
