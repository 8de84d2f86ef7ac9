# The dashboard is part of base. This is for kustomizations that still list it, and adds nothing.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
