# Translate HAMi's requests, and with them plain nvidia.com/gpu, in the whole cluster.
# It needs Kubernetes 1.30: an older API server may send the webhook every pod.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - target: {kind: Deployment, name: webhook}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --dialect=hami}
  - target: {kind: MutatingWebhookConfiguration}
    patch: |
      - op: add
        path: /webhooks/-2 # Before the last, so that users' patches find it at the same index.
        value:
          name: hami.pods.gpuslice.io
          admissionReviewVersions: [v1]
          sideEffects: None
          failurePolicy: Fail
          reinvocationPolicy: IfNeeded
          clientConfig:
            service: {namespace: gpuslice, name: webhook, path: /mutate}
          rules:
            - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
          matchConditions:
            - name: speaks-hami
              expression: >-
                (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
                  [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(r,
                    r.exists(key, key in ['nvidia.com/gpu', 'nvidia.com/gpumem',
                      'nvidia.com/gpumem-percentage', 'nvidia.com/gpucores', 'nvidia.com/priority'])))
