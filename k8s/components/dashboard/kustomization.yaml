# The dashboard. It has no login, so its page listens on the pod's loopback, where only this reaches:
#
#   kubectl -n gpuslice port-forward deployment/dashboard 9807
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [dashboard.yaml]

# The image may have been named in base/kustomization.yaml, which does not reach this far.
replacements:
  - source: {kind: Deployment, name: gc, fieldPath: spec.template.spec.containers.0.image}
    targets:
      - select: {kind: Deployment, name: dashboard}
        fieldPaths: [spec.template.spec.containers.0.image]
