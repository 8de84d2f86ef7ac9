# A Redis of your own behind Sentinel. It takes the same Secret as ../outside-redis, and the
# Sentinels are reached with the primary's password and TLS settings.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../outside-redis]

configMapGenerator:
  - name: settings
    namespace: gpuslice
    behavior: merge
    literals:
      # The URL's host is the name under which the Sentinels know the primary.
      - GPUSLICE_REDIS_URL=rediss://mymaster/0?ssl_ca_certs=/etc/gpuslice/redis/ca.crt
      - GPUSLICE_REDIS_SENTINEL=sentinel-0.example.com:26379 sentinel-1.example.com:26379 sentinel-2.example.com:26379
