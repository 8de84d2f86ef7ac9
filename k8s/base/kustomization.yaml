apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

# The one place that names the image. Build and push it first: see docs/install.md.
images:
  - name: gpuslice
    newName: registry.example.com/gpuslice
    newTag: 0.1.0

# Any flag, as its environment twin. Changing one rolls the services.
configMapGenerator:
  - name: settings
    namespace: gpuslice
    literals:
      - GPUSLICE_REDIS_URL=redis://redis:6379/0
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
  - network.yaml
  - agent.yaml
  - agent-rights.yaml

patches:
  - path: common.yaml
    target: {kind: Deployment}

labels:
  - pairs: {app.kubernetes.io/name: gpuslice}
    includeSelectors: false
