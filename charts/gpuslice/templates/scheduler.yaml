{{- define "gpuslice.kubeScheduler" }}
{{- $own := .Values.scheduler.kubeScheduler }}
{{- $tag := include "gpuslice.kubeSchedulerTag" . }}
- name: kube-scheduler
  image: "{{ $own.image.repository }}:{{ $tag }}"
  command:
    - kube-scheduler
    - --config=/etc/gpuslice/scheduler-config.yaml
    - --leader-elect-resource-namespace=$(POD_NAMESPACE)
    - --authentication-skip-lookup # Only client certificates need it, and it reads kube-system.
  env:
    {{- include "gpuslice.namespaceVariable" . | nindent 4 }}
  livenessProbe:
    httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
    initialDelaySeconds: 15
    timeoutSeconds: 10
  readinessProbe: # /readyz, which came with 1.31, fails until it has listed all that it watches.
    httpGet: {path: {{ regexMatch "^v?1\\.30\\." $tag | ternary "/healthz" "/readyz" }}, port: 10259, scheme: HTTPS}
    periodSeconds: 5
    timeoutSeconds: 5
  resources:
    {{- toYaml $own.resources | nindent 4 }}
  securityContext:
    {{- include "gpuslice.restricted" . | nindent 4 }}
  volumeMounts:
    - {name: config, mountPath: /etc/gpuslice, readOnly: true}
    - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
{{- end }}

{{- define "gpuslice.kubeSchedulerVolumes" }}
- name: config
  configMap: {name: scheduler}
- name: token # For kube-scheduler alone.
  projected:
    sources:
      - serviceAccountToken: {path: token}
      - configMap: {name: kube-root-ca.crt}
{{- end -}}

# The kube lane: a stock kube-scheduler, and an allocator that serves it on loopback.
{{ include "gpuslice.service" (dict
  "root" . "name" "scheduler" "redis" true "tokenless" true
  "args" (list "allocator" "--extender-listen=127.0.0.1:9810")
  "containers" (include "gpuslice.kubeScheduler" .)
  "volumes" (include "gpuslice.kubeSchedulerVolumes" .)) }}
{{- range $name, $role := dict "scheduler" "kube-scheduler" "volume-scheduler" "volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "gpuslice.metadata" (list (print "gpuslice-" $name) "" "") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ $role }}"}
subjects:
  - {kind: ServiceAccount, name: scheduler, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "gpuslice.metadata" (list "scheduler" .Release.Namespace "") }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get, update]}
---
{{ include "gpuslice.roleBinding" (list "scheduler" .Release.Namespace "") }}
