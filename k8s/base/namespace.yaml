apiVersion: v1
kind: Namespace
metadata:
  name: gpuslice
  labels:
    app.kubernetes.io/name: gpuslice
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
