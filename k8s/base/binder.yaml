apiVersion: apps/v1
kind: Deployment
metadata:
  name: binder
  namespace: gpuslice
spec:
  replicas: 2 # They share the work.
  selector:
    matchLabels: {app.kubernetes.io/component: binder}
  template:
    metadata:
      labels: {app.kubernetes.io/component: binder}
    spec:
      serviceAccountName: binder
      containers:
        - name: gpuslice
          args: [binder]
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: binder}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: binder
  namespace: gpuslice
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: binder}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: binder
  namespace: gpuslice
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuslice-binder
rules:
  - {apiGroups: [""], resources: [pods/binding, events], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuslice-binder
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuslice-binder}
subjects:
  - {kind: ServiceAccount, name: binder, namespace: gpuslice}
