apiVersion: apps/v1
kind: Deployment
metadata:
  name: watcher
  namespace: gpuslice
spec:
  replicas: 2 # One leads, and one stands by.
  selector:
    matchLabels: {app.kubernetes.io/component: watcher}
  template:
    metadata:
      labels: {app.kubernetes.io/component: watcher}
    spec:
      serviceAccountName: watcher
      containers:
        - name: gpuslice
          args: [watcher]
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: watcher}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: watcher
  namespace: gpuslice
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: watcher}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: watcher
  namespace: gpuslice
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuslice-watcher
rules:
  - {apiGroups: [""], resources: [nodes, namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]} # To fence waiting pods before a rebuild.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuslice-watcher
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuslice-watcher}
subjects:
  - {kind: ServiceAccount, name: watcher, namespace: gpuslice}
