apiVersion: apps/v1
kind: Deployment
metadata:
  name: allocator
  namespace: gpuslice
spec:
  replicas: 2 # They compete, so the second only adds availability.
  selector:
    matchLabels: {app.kubernetes.io/component: allocator}
  template:
    metadata:
      labels: {app.kubernetes.io/component: allocator}
    spec:
      serviceAccountName: allocator
      containers:
        - name: gpuslice
          args: [allocator]
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: allocator}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: allocator
  namespace: gpuslice
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: allocator}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: allocator
  namespace: gpuslice
automountServiceAccountToken: false # It talks to Redis only.
