{{- if .Values.webhook.certManager }}
{{- $host := printf "webhook.%s.svc" .Release.Namespace -}}
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "gpuslice.metadata" (list "webhook" .Release.Namespace "") }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "gpuslice.metadata" (list "webhook" .Release.Namespace "") }}
spec:
  secretName: webhook-tls
  dnsNames: [{{ $host }}]
  issuerRef: {name: webhook}
  # With the same key, the old certificate and the new vouch for each other during a renewal.
  privateKey: {rotationPolicy: Never}
  commonName: {{ $host }}
  isCA: true
{{- end }}
