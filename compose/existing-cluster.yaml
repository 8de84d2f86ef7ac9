# The four services, the dashboard and Redis, against the cluster in KUBECONFIG (one file, with its
# credentials inside). Never point it at a cluster that runs gpuslice already: two ledgers overbook.
#
#   KUBECONFIG=~/.kube/config docker compose -f compose.yaml -f compose/existing-cluster.yaml up

x-service: &service
  # The host's network reaches a cluster on loopback too, as kind's and k3s's are.
  network_mode: host
  ports: !override []
  # A kubeconfig is readable by its owner alone, and Compose cannot know who that is.
  user: "0"
  cap_add: [DAC_OVERRIDE]
  volumes: !override
    - type: bind
      source: ${KUBECONFIG:?set it to the kubeconfig of the cluster}
      target: /credentials/kubeconfig
      read_only: true
      bind: {create_host_path: false}
    - ./services:/src/services:ro,z
    - ./shared:/src/shared:ro,z
  depends_on: !override
    redis: {condition: service_healthy}

x-redis: &redis
  GPUSLICE_REDIS_URL: redis://127.0.0.1:${REDIS_HOST_PORT:-6379}/0

services:
  watcher:
    <<: *service
    environment: {<<: *redis, GPUSLICE_LISTEN: "127.0.0.1:9801"}
  allocator:
    <<: *service
    command: [allocator, "--policy=${GPUSLICE_POLICY:-pack}"] # No extender on the host's network.
    environment: {<<: *redis, GPUSLICE_LISTEN: "127.0.0.1:9802"}
  binder:
    <<: *service
    environment: {<<: *redis, GPUSLICE_LISTEN: "127.0.0.1:9803"}
  gc:
    <<: *service
    environment: {<<: *redis, GPUSLICE_LISTEN: "127.0.0.1:9804"}
  dashboard:
    <<: *service
    command: [dashboard] # No answers on the host's network.
    environment: {GPUSLICE_LISTEN: "127.0.0.1:9807"}

  # That cluster could not call a webhook here, so pods must name their lane.
  webhook: !reset null
  kube-lane: !reset null
  register: !reset null
  simulated-nodes: !reset null
  credentials: !reset null
  etcd: !reset null
  kube-apiserver: !reset null
  kube-controller-manager: !reset null
