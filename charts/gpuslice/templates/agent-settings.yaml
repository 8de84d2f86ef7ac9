apiVersion: v1
kind: ConfigMap
{{ include "gpuslice.metadata" (list "agent-settings" .Values.agent.namespace "") }}
data:
  {{- include "gpuslice.agentSettings" . | nindent 2 }}
