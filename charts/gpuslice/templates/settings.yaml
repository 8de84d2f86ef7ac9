apiVersion: v1
kind: ConfigMap
{{ include "gpuslice.metadata" (list "settings" .Release.Namespace "") }}
data:
  {{- include "gpuslice.settings" . | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
{{ include "gpuslice.metadata" (list "scheduler" .Release.Namespace "") }}
data:
  scheduler-config.yaml: |
    {{- .Files.Get "files/scheduler-config.yaml" | trim | nindent 4 }}
