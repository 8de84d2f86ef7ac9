# The dashboard is part of base. This is for kustomizations that still list it, and does nothing.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: []
