# For a kustomization with a `namespace:`. That gives every Namespace the same name, and kustomize
# refuses two of one name. The agent's is the one to keep, since the agent needs its privileges.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: Namespace
      metadata: {name: gpuslice}
