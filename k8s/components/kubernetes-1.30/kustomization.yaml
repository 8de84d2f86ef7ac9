# kube-scheduler 1.30, which has no /readyz.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

images:
  - {name: registry.k8s.io/kube-scheduler, newTag: v1.30.3}

patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: scheduler, namespace: gpuslice}
      spec:
        template:
          spec:
            containers:
              - name: kube-scheduler
                readinessProbe:
                  httpGet: {path: /healthz}
