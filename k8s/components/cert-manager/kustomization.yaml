# Have cert-manager issue the webhook's certificate.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [certificate.yaml]

patches:
  - patch: |
      apiVersion: admissionregistration.k8s.io/v1
      kind: MutatingWebhookConfiguration
      metadata:
        name: gpuslice
        annotations: {cert-manager.io/inject-ca-from: gpuslice/webhook}
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: webhook, namespace: gpuslice}
      spec:
        template:
          spec:
            volumes:
              - name: tls
                secret: {secretName: webhook-tls}
            containers:
              - name: gpuslice
                env: [{name: GPUSLICE_TLS_DIR, value: /etc/gpuslice/tls}]
                volumeMounts: [{name: tls, mountPath: /etc/gpuslice/tls, readOnly: true}]
