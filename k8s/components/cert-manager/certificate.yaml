# Written by `make manifests`, from charts/gpuslice/templates/certificate.yaml. Edit that.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: webhook
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
spec:
  secretName: webhook-tls
  dnsNames: [webhook.gpuslice.svc]
  issuerRef: {name: webhook}
  # With the same key, the old certificate and the new vouch for each other during a renewal.
  privateKey: {rotationPolicy: Never}
  commonName: webhook.gpuslice.svc
  isCA: true
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: webhook
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
spec:
  selfSigned: {}
