apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
{{ include "gpuslice.metadata" (list "gpuslice" "" "") }}
value: 1000000000
description: The GPU scheduler goes before the pods that it places.
