# For k3s on one or a few small machines, where a second replica would only take memory.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
components: [../../components/nvidia-runtime] # On k3s it is never the default.

replicas:
  - {name: watcher, count: 1}
  - {name: allocator, count: 1}
  - {name: binder, count: 1}
  - {name: scheduler, count: 1}
  - {name: webhook, count: 1}

patches:
  - target: {kind: DaemonSet, name: agent}
    patch: |
      - {op: replace, path: /metadata/annotations/gpuslice.io~1platform, value: k3s}
