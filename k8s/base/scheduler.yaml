# The kube lane: a stock kube-scheduler, and an allocator that serves it on loopback.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: scheduler
  namespace: gpuslice
spec:
  replicas: 2 # One leads, and one stands by.
  selector:
    matchLabels: {app.kubernetes.io/component: scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/component: scheduler}
    spec:
      serviceAccountName: scheduler
      containers:
        - name: gpuslice
          args: [allocator, "--extender-listen=127.0.0.1:9810"]
        - name: kube-scheduler
          image: kube-scheduler
          command: [kube-scheduler, --config=/etc/gpuslice/scheduler-config.yaml]
          livenessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            initialDelaySeconds: 15
            timeoutSeconds: 10
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/gpuslice, readOnly: true}
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      volumes:
        - name: config
          configMap: {name: scheduler}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: scheduler}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: scheduler
  namespace: gpuslice
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: scheduler}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: scheduler
  namespace: gpuslice
automountServiceAccountToken: false # Only kube-scheduler gets the token.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuslice-scheduler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: system:kube-scheduler}
subjects:
  - {kind: ServiceAccount, name: scheduler, namespace: gpuslice}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuslice-volume-scheduler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: system:volume-scheduler}
subjects:
  - {kind: ServiceAccount, name: scheduler, namespace: gpuslice}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuslice-scheduler
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {kind: ServiceAccount, name: scheduler, namespace: gpuslice}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: scheduler
  namespace: gpuslice
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: scheduler
  namespace: gpuslice
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: scheduler}
subjects:
  - {kind: ServiceAccount, name: scheduler, namespace: gpuslice}
