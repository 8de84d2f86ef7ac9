{{- $own := .Values.monitoring }}
{{- $metadata := dict
  "name" "gpuslice" "namespace" .Release.Namespace
  "labels" (merge (dict "app.kubernetes.io/name" "gpuslice") $own.labels) }}
{{- if $own.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  namespaceSelector:
    matchNames: {{ list .Release.Namespace .Values.agent.namespace | uniq | toJson }}
  selector:
    matchLabels: {app.kubernetes.io/name: gpuslice}
  podMetricsEndpoints:
    - port: http
      interval: 15s
      honorLabels: true # The agent's `namespace` and `pod` name the pod that uses the card.
      relabelings: # The alerts and the Grafana dashboard go by these.
        - {action: replace, targetLabel: job, replacement: gpuslice}
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name]}
        - {action: replace, targetLabel: service, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]}
{{- end }}
{{- if $own.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $own.grafanaDashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "gpuslice.metadata" (list "grafana-dashboard" .Release.Namespace "") }}
    grafana_dashboard: "1"
data:
  gpuslice.json: |
    {{- .Files.Get "files/grafana.json" | nindent 4 }}
{{- end }}
