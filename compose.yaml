# A whole cluster with simulated GPU nodes. docs/local-cluster.md explains it.
#
#   docker compose up --watch
#   export KUBECONFIG=$PWD/compose/kubeconfig
name: gpuslice

x-gpuslice: &gpuslice
  build:
    context: .
    args: [BASE_IMAGE]
  pull_policy: build # From the cache, mostly. Or an image from before a `git pull` would be used.
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *gpuslice
  restart: unless-stopped
  environment:
    KUBECONFIG: /credentials/kubeconfig
    GPUSLICE_REDIS_URL: redis://redis:6379/0
    GPUSLICE_LISTEN: "*:9800"
    GPUSLICE_LOG_FORMAT: text
    PYTHONPATH: /src/services:/src/shared # The checkout, ahead of the copy in the image.
  volumes:
    - credentials:/credentials:ro
    - ./services:/src/services:ro,z
    - ./shared:/src/shared:ro,z
  develop:
    watch:
      - {action: restart, path: ./services, ignore: ["**/__pycache__"]}
      - {action: restart, path: ./shared, ignore: ["**/__pycache__"]}
  depends_on:
    credentials: {condition: service_completed_successfully}
    kube-apiserver: {condition: service_started}
    redis: {condition: service_healthy}
  healthcheck:
    test:
      - CMD
      - python3
      - -c
      - >-
        import http.client, os, sys;
        to = http.client.HTTPConnection("127.0.0.1", int(os.environ["GPUSLICE_LISTEN"].split(":")[1]));
        to.request("GET", "/readyz"); reply = to.getresponse();
        print(reply.read().decode()); sys.exit(reply.status != 200)
    interval: 5s
    start_period: 2m

services:
  watcher:
    <<: *service
    command: [watcher]
    ports: ["127.0.0.1:9801:9800"]

  allocator:
    <<: *service
    command:
      - allocator
      - --policy=${GPUSLICE_POLICY:-pack}
      - --preemption=${GPUSLICE_PREEMPTION:-on}
      - --extender-listen=*:9810
    ports: ["127.0.0.1:9802:9800"]

  binder:
    <<: *service
    command: [binder]
    ports: ["127.0.0.1:9803:9800"]

  gc:
    <<: *service
    command: [gc, "--node-grace=${GPUSLICE_NODE_GRACE:-40}"]
    ports: ["127.0.0.1:9804:9800"]

  webhook:
    <<: *service
    command: [webhook, "--webhook-listen=*:9443", --host=webhook, --namespace=kube-system]
    ports: ["127.0.0.1:9806:9800"]
    depends_on:
      register: {condition: service_completed_successfully}

  dashboard: # http://localhost:9807
    <<: *service
    command: [dashboard, "--answers-listen=*:9808", --namespace=kube-system]
    ports: ["127.0.0.1:9807:9800", "127.0.0.1:9808:9808"]
    depends_on:
      register: {condition: service_completed_successfully}

  kube-lane:
    image: registry.k8s.io/kube-scheduler:v1.34.3
    entrypoint: [kube-scheduler]
    command: [--config=/credentials/scheduler.json, --secure-port=0]
    attach: false
    restart: unless-stopped
    volumes: ["credentials:/credentials:ro"]
    depends_on: [kube-apiserver]

  redis:
    image: redis:8.8-alpine
    command: [redis-server, --save, "", --protected-mode, "no"]
    restart: unless-stopped
    ports: ["127.0.0.1:${REDIS_HOST_PORT:-6379}:6379"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

  # The rest stands in for a real cluster.

  simulated-nodes:
    <<: *service
    command: [simulated-nodes, "--nodes=${GPUSLICE_NODES:-3:2x16Gi:T4}"]

  credentials:
    <<: *gpuslice
    entrypoint: [python3, -m, gpuslice.local.compose, credentials, "${API_HOST_PORT:-26443}"]
    # It hands one kubeconfig to the services' user, and one to the owner of ./compose.
    user: "0"
    cap_add: [CHOWN, DAC_OVERRIDE]
    network_mode: none
    volumes:
      - credentials:/credentials
      - ./compose:/host:z

  register: # The webhook, the admission policies and the Secrets, with the API server.
    <<: *gpuslice
    entrypoint: [python3, -m, gpuslice.local.compose, register]
    environment: {KUBECONFIG: /credentials/kubeconfig}
    volumes: ["credentials:/credentials:ro"]
    depends_on: [kube-apiserver]

  etcd:
    image: registry.k8s.io/etcd:3.6.5-0
    entrypoint: [etcd]
    command:
      - --data-dir=/var/lib/etcd
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --log-level=warn
    restart: unless-stopped
    volumes: ["etcd:/var/lib/etcd"]
    healthcheck:
      test: [CMD, etcdctl, endpoint, health]
      interval: 2s
      retries: 30

  # These two images hold no program that could probe them. simulated-nodes is healthy only
  # once both work.
  kube-apiserver:
    image: registry.k8s.io/kube-apiserver:v1.34.3
    entrypoint: [kube-apiserver]
    command:
      - --etcd-servers=http://etcd:2379
      - --advertise-address=127.0.0.1
      - --endpoint-reconciler-type=none
      - --tls-cert-file=/credentials/pki/apiserver.crt
      - --tls-private-key-file=/credentials/pki/apiserver.key
      - --token-auth-file=/credentials/pki/tokens.csv
      - --authorization-mode=Node,RBAC
      - --service-account-issuer=https://kubernetes.default.svc
      - --service-account-key-file=/credentials/pki/service-accounts.key
      - --service-account-signing-key-file=/credentials/pki/service-accounts.key
      - --service-cluster-ip-range=10.96.0.0/16
      - --allow-privileged
      - --disable-admission-plugins=TaintNodesByCondition
    attach: false
    restart: unless-stopped
    ports: ["127.0.0.1:${API_HOST_PORT:-26443}:6443"]
    volumes: ["credentials:/credentials:ro"]
    depends_on:
      credentials: {condition: service_completed_successfully}
      etcd: {condition: service_healthy}

  kube-controller-manager:
    image: registry.k8s.io/kube-controller-manager:v1.34.3
    entrypoint: [kube-controller-manager]
    command:
      - --kubeconfig=/credentials/kubeconfig
      - --leader-elect=false
      - --secure-port=0
      - --kube-api-qps=200
      - --kube-api-burst=400
      - --service-account-private-key-file=/credentials/pki/service-accounts.key
      - --root-ca-file=/credentials/pki/apiserver.crt
      - --node-monitor-grace-period=1h
      - --node-startup-grace-period=1h
    attach: false
    restart: unless-stopped
    volumes: ["credentials:/credentials:ro"]
    depends_on: [kube-apiserver]

volumes:
  credentials:
  etcd:
