{{- define "gpuslice.labels" -}}
app.kubernetes.io/name: gpuslice
{{- with . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{/* Takes a name, a namespace or "", and a component or "". */}}
{{- define "gpuslice.metadata" -}}
metadata:
  name: {{ index . 0 }}
  {{- with index . 1 }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "gpuslice.labels" (index . 2) | nindent 4 }}
{{- end }}

{{/* Binds the ClusterRole gpuslice-NAME to the account NAME. Takes that name and a namespace. */}}
{{- define "gpuslice.clusterRoleBinding" -}}
{{- $role := print "gpuslice-" (first .) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "gpuslice.metadata" (list $role "" "") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ first . }}, namespace: {{ last . | quote }}}
{{- end }}

{{/* Binds the Role NAME to the account NAME. Takes what gpuslice.metadata takes. */}}
{{- define "gpuslice.roleBinding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "gpuslice.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ index . 0 }}}
subjects:
  - {kind: ServiceAccount, name: {{ index . 0 }}, namespace: {{ index . 1 | quote }}}
{{- end }}

{{- define "gpuslice.pullSecrets" -}}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}

{{/* What the pod specs of the services and of Redis share. */}}
{{- define "gpuslice.podSpec" -}}
priorityClassName: gpuslice
enableServiceLinks: false
nodeSelector:
  {{- merge (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toYaml | nindent 2 }}
securityContext:
  runAsNonRoot: true
  {{- if (include "gpuslice.values" . | fromYaml).fixedUser }}
  runAsUser: 65532
  runAsGroup: 65532
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.imagePullSecrets }}
{{ include "gpuslice.pullSecrets" . }}
{{- end }}
{{- end }}

{{- define "gpuslice.restricted" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{- define "gpuslice.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 2
  failureThreshold: 60
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 20
  timeoutSeconds: 10
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{/* Arguments name the namespace through this, so that kustomize can move the pod. */}}
{{- define "gpuslice.namespaceVariable" -}}
- name: POD_NAMESPACE
  valueFrom:
    fieldRef: {fieldPath: metadata.namespace}
{{- end }}
