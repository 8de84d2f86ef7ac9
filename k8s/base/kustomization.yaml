apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

# The one place that names the image. Build and push it first: see docs/install.md.
images:
  - name: gpuslice
    newName: registry.example.com/gpuslice
    newTag: 0.1.0
  - name: kube-scheduler # Of your API server's minor version, or the one before.
    newName: registry.k8s.io/kube-scheduler
    newTag: v1.34.3

# Any flag, as its environment twin. Changing one rolls the services.
configMapGenerator:
  - name: settings
    namespace: gpuslice
    literals:
      - GPUSLICE_REDIS_URL=redis://redis:6379/0
  - name: scheduler
    namespace: gpuslice
    files: [scheduler-config.yaml]
  - name: agent-settings
    namespace: gpuslice-agent
    literals:
      - GPUSLICE_OVERUSE=warn

resources:
  - namespace.yaml
  - redis.yaml
  - watcher.yaml
  - allocator.yaml
  - binder.yaml
  - gc.yaml
  - scheduler.yaml
  - webhook.yaml
  - admission.yaml
  - network.yaml
  - agent.yaml
  - agent-rights.yaml

patches:
  - path: common.yaml
    target: {kind: Deployment}
  - path: redis-client.yaml
    target: {kind: Deployment, name: watcher|allocator|binder|gc|scheduler}

labels:
  - pairs: {app.kubernetes.io/name: gpuslice}
    includeSelectors: false
