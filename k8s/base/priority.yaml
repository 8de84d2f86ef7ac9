# Written by `make manifests`, from charts/gpuslice/templates/priority.yaml. Edit that.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gpuslice
  labels:
    app.kubernetes.io/name: gpuslice
value: 1000000000
description: The GPU scheduler goes before the pods that it places.
