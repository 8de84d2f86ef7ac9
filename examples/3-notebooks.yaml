# Memory alone: these book no compute. Each needs a card larger than 16Gi.
apiVersion: v1
kind: Pod
metadata:
  name: notebook-a
spec:
  schedulerName: gpuslice
  containers:
    - name: jupyter
      image: busybox
      command: [sleep, infinity]
      resources:
        limits:
          gpuslice.io/gpu: 1
          gpuslice.io/memory: 24Gi
---
# On the demo's cluster this one waits: much memory is free, but not 20Gi of it on one card.
apiVersion: v1
kind: Pod
metadata:
  name: notebook-b
spec:
  schedulerName: gpuslice
  containers:
    - name: jupyter
      image: busybox
      command: [sleep, infinity]
      resources:
        limits:
          gpuslice.io/gpu: 1
          gpuslice.io/memory: 20Gi
