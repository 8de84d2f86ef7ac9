apiVersion: v1
kind: Namespace
metadata:
  name: gpuslice
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gpuslice
value: 1000000000
description: The GPU scheduler goes before the pods that it places.
