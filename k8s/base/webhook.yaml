apiVersion: apps/v1
kind: Deployment
metadata:
  name: webhook
  namespace: gpuslice
spec:
  replicas: 2 # While none answers, no GPU pod can be created.
  selector:
    matchLabels: {app.kubernetes.io/component: webhook}
  template:
    metadata:
      labels: {app.kubernetes.io/component: webhook}
    spec:
      serviceAccountName: webhook
      containers:
        - name: gpuslice
          # GPUSLICE_NAMESPACE in the settings is meant for gc.
          args: [webhook, "--webhook-listen=*:9443", --linger=5, --namespace=gpuslice]
          ports:
            - {name: https, containerPort: 9443}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: webhook}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: webhook
  namespace: gpuslice
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: webhook}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: webhook
  namespace: gpuslice
---
apiVersion: v1
kind: Service
metadata:
  name: webhook
  namespace: gpuslice
spec:
  selector: {app.kubernetes.io/component: webhook}
  ports:
    - {name: https, port: 443, targetPort: https}
---
# Empty on purpose. The webhook keeps its certificate here.
apiVersion: v1
kind: Secret
metadata:
  name: webhook
  namespace: gpuslice
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: webhook
  namespace: gpuslice
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [webhook], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: webhook
  namespace: gpuslice
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: webhook}
subjects:
  - {kind: ServiceAccount, name: webhook, namespace: gpuslice}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuslice-webhook
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [gpuslice]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuslice-webhook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuslice-webhook}
subjects:
  - {kind: ServiceAccount, name: webhook, namespace: gpuslice}
