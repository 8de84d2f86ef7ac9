{{- if .Values.networkPolicies -}}
# Into our pods, only health, metrics and the webhook are open.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "gpuslice.metadata" (list "ingress" .Release.Namespace "") }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: gpuslice}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9800, protocol: TCP}, {port: {{ (include "gpuslice.values" . | fromYaml).webhook.port | int }}, protocol: TCP}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "gpuslice.metadata" (list "metrics-only" .Values.agent.namespace "") }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: gpuslice}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9800, protocol: TCP}]
{{- if not .Values.redis.external.url }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "gpuslice.metadata" (list "redis" .Release.Namespace "redis") }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: gpuslice, app.kubernetes.io/component: redis}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 6379, protocol: TCP}]
      from:
        - podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [watcher, allocator, binder, gc, scheduler]}
---
# The others' egress stays open: the API server's address and port differ from cluster to cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "gpuslice.metadata" (list "allocator-to-redis" .Release.Namespace "redis") }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: gpuslice, app.kubernetes.io/component: allocator}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 6379, protocol: TCP}]
      to:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: redis}
    - ports: # DNS. OpenShift serves it on 5353.
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        - {port: 5353, protocol: UDP}
        - {port: 5353, protocol: TCP}
{{- end }}
{{- end }}
