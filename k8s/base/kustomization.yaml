apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

# Name your image here, or under the same names in an overlay of your own: see docs/kustomize.md.
images:
  - name: gpuslice
    # newName: REGISTRY/gpuslice
    newTag: 0.1.0
  - name: kube-scheduler # It must be of your API server's minor version, or the one before.
    newName: registry.k8s.io/kube-scheduler
    newTag: v1.34.3

# Any flag, as its environment twin. Changing one rolls the services.
configMapGenerator:
  - name: settings
    namespace: gpuslice
    literals:
      - GPUSLICE_PREEMPTION=on
      - GPUSLICE_REDIS_URL=redis://redis:6379/0
      - GPUSLICE_TOLERATION=nvidia.com/gpu:NoSchedule
  - name: scheduler
    namespace: gpuslice
    files: [scheduler-config.yaml]
  - name: agent-settings
    namespace: gpuslice-agent
    literals:
      - GPUSLICE_HANDOVER=auto
      - GPUSLICE_OVERUSE=warn

generatorOptions:
  labels: {app.kubernetes.io/name: gpuslice}

resources:
  - namespace.yaml
  - priority.yaml
  - redis.yaml
  - watcher.yaml
  - allocator.yaml
  - binder.yaml
  - gc.yaml
  - scheduler.yaml
  - webhook.yaml
  - dashboard.yaml
  - answers.yaml
  - admission.yaml
  - network.yaml
  - agent.yaml
  - agent-rights.yaml
