# generic, gpu-operator, k3s, rke2, gke, eks, aks or openshift.
# A value that is null here comes from that platform's preset, in files/platforms.yaml.
platform: generic

image:
  repository: registry.example.com/gpuslice
  tag: "" # Default: the chart's appVersion. To pin it, write TAG@sha256:DIGEST.
  pullPolicy: ""
# Names of Secrets. Each must exist in the release's namespace and in the agent's.
imagePullSecrets: []

# The RuntimeClass of the agent, and of GPU pods that name none. "" leaves the node's default.
runtimeClass: null
# Taints that every GPU pod is made to tolerate, as KEY[=VALUE][:EFFECT].
gpuTolerations: null
# Other tools' requests to translate: aliyun, tencent, hami, kai and nvidia.
dialects: [aliyun, tencent]
# Schedulers whose GPU pods are routed to gpuslice, as the default scheduler's are.
takeOver: []
# Whether pods are evicted for one that outranks them: "on", "off" or "dry-run".
preemption: "on"
# Any flag of the services, as its environment twin: {GPUSLICE_DRY_RUN: "true"}.
settings: {}

# For all pods but the agents.
nodeSelector: {}
tolerations: []
# For each service, unless it has `resources` of its own.
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 768Mi}
# false leaves user and group ids to the cluster.
fixedUser: null
networkPolicies: true

watcher:
  replicas: 2 # One leads, and one stands by.
allocator:
  replicas: 2 # One leads, and one stands by with a warm cache.
binder:
  replicas: 2 # They share the work.
gc:
  replicas: 1 # Its work can wait for a new pod.
scheduler:
  replicas: 2 # One leads, and one stands by.
  kubeScheduler:
    image:
      repository: registry.k8s.io/kube-scheduler
      tag: "" # Default: the cluster's version. Upgrade the release after each upgrade of the cluster.
    resources:
      requests: {cpu: 50m, memory: 128Mi}
webhook:
  replicas: 2 # While none answers, no GPU pod can be created.
  port: null
  certManager: false # By default the webhook makes its own certificate.

agent:
  namespace: gpuslice-agent
  # With the privileged Pod Security level. The release's own namespace is never created.
  createNamespace: true
  # How a container gets its cards: auto, env, env-cdi, cdi, devices or mounts.
  handover: null
  cdiKind: "" # For cdi and env-cdi, such as nvidia.com/gpu.
  # true lets the agent read the node's files and open the cards with no help from the runtime.
  privileged: null
  # Hard limits for pods that share a card: off, memory, or all, which also paces compute.
  limits: "off"
  limitsDir: null # The node's folder for them. It must allow programs to run.
  evict: false # Evict pods that keep using more memory than they booked.
  kubeletDir: /var/lib/kubelet
  nodeSelector: null
  tolerations: [{operator: Exists}]
  # Any flag of the agent, as its environment twin: {GPUSLICE_MEMORY_MARGIN: 512Mi}.
  settings: {}
  resources:
    requests: {cpu: 20m, memory: 96Mi}
    limits: {memory: 256Mi}

redis:
  image:
    repository: docker.io/library/redis
    tag: 8.8-alpine
  maxMemory: 512mb
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 768Mi}
  # With a `url`, your own Redis or Valkey takes the place of the bundled one.
  external:
    url: "" # Like rediss://USER@HOST:6379/0, without the password.
    sentinels: [] # HOST:PORT. The URL's host is then the primary's name.
    # Your Secret with the key `password`, or "" for none. Its keys are mounted in
    # /etc/gpuslice/redis, so the URL can end in ?ssl_ca_certs=/etc/gpuslice/redis/ca.crt.
    secret: redis

dashboard:
  enabled: true # The page, and quick answers to `status` and `why` for the pool's owners.
  answers: false # Also give users of one namespace the full `why` of their own pods.
  answersPort: null # The API server must be able to reach it.
  replicas: 1

scaler:
  enabled: false # It serves the metric of nodes needed.
  # Also ask Cluster Autoscaler or Karpenter for those nodes, and protect nodes that are in use.
  placeholders: false
  pools: [] # The node pools that may grow, best first: see docs/autoscaling.md.
  replicas: 1 # Its work can wait for a new pod.

monitoring:
  podMonitor: false # These two need the Prometheus Operator.
  alerts: false
  labels: {} # Those by which your Prometheus selects them.
  grafanaDashboard: false # A ConfigMap for Grafana's sidecar.
