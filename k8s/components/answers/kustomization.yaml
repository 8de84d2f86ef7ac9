# The dashboard gives users of one namespace the full `gpuslice why` of their own pods.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [ask.yaml]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: dashboard, namespace: gpuslice}
      spec:
        template:
          spec:
            containers:
              - name: gpuslice
                env:
                  - {name: GPUSLICE_ANSWERS_LISTEN, value: "*:9808"}
