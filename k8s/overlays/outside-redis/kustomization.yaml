# A Redis of your own, over TLS. Put its address below, apply this, and then create the Secret:
#
#   kubectl -n gpuslice create secret generic redis --from-file=password --from-file=ca.crt
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]

configMapGenerator:
  - name: settings
    namespace: gpuslice
    behavior: merge
    literals:
      # For a public authority, drop the query and ca.crt. Without TLS, write redis:// too.
      - GPUSLICE_REDIS_URL=rediss://redis.example.com:6379/0?ssl_ca_certs=/etc/gpuslice/redis/ca.crt

patches:
  - target: {labelSelector: app.kubernetes.io/component=redis}
    patch: |
      $patch: delete
      apiVersion: v1
      kind: any
      metadata: {name: any}
  - target: {kind: Deployment, name: watcher|allocator|binder|gc|scheduler}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: any}
      spec:
        template:
          spec:
            volumes:
              - name: redis
                secret: {secretName: redis}
            containers:
              - name: gpuslice
                volumeMounts:
                  - {name: redis, mountPath: /etc/gpuslice/redis, readOnly: true}
