apiVersion: apps/v1
kind: Deployment
metadata:
  name: gc
  namespace: gpuslice
spec:
  replicas: 1 # Its work can wait for a new pod.
  selector:
    matchLabels: {app.kubernetes.io/component: gc}
  template:
    metadata:
      labels: {app.kubernetes.io/component: gc}
    spec:
      serviceAccountName: gc
      containers:
        - name: gpuslice
          args: [gc]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gc
  namespace: gpuslice
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: gc}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gc
  namespace: gpuslice
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuslice-gc
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuslice-gc
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuslice-gc}
subjects:
  - {kind: ServiceAccount, name: gc, namespace: gpuslice}
