# Written by `make manifests`, from charts/gpuslice/templates/scheduler.yaml. Edit that.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: scheduler
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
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
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuslice-scheduler
  labels:
    app.kubernetes.io/name: gpuslice
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects:
  - {kind: ServiceAccount, name: scheduler, namespace: "gpuslice"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuslice-volume-scheduler
  labels:
    app.kubernetes.io/name: gpuslice
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects:
  - {kind: ServiceAccount, name: scheduler, namespace: "gpuslice"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: scheduler
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: scheduler
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: scheduler}
subjects:
  - {kind: ServiceAccount, name: scheduler, namespace: "gpuslice"}
---
# The kube lane: a stock kube-scheduler, and an allocator that serves it on loopback.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: scheduler
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
spec:
  replicas: 2
  revisionHistoryLimit: 5
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/component: scheduler}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuslice
        app.kubernetes.io/component: scheduler
    spec:
      serviceAccountName: scheduler
      priorityClassName: gpuslice
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      tolerations: # A service must outlive a lost node, not wait five minutes for it.
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: scheduler}
      containers:
        - name: gpuslice
          image: "gpuslice:0.1.0"
          args: ["allocator","--extender-listen=127.0.0.1:9810"]
          envFrom:
            - configMapRef: {name: settings}
          env:
            - {name: GPUSLICE_LISTEN, value: "*:9800"}
            - name: GPUSLICE_REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: "redis", key: password}
          ports:
            - {name: http, containerPort: 9800}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              memory: 768Mi
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
        - name: kube-scheduler
          image: "kube-scheduler:v1.34.3"
          command:
            - kube-scheduler
            - --config=/etc/gpuslice/scheduler-config.yaml
            - --leader-elect-resource-namespace=$(POD_NAMESPACE)
            - --authentication-skip-lookup # Only client certificates need it, and it reads kube-system.
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          livenessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            initialDelaySeconds: 15
            timeoutSeconds: 10
          readinessProbe: # /readyz, which came with 1.31, fails until it has listed all that it watches.
            httpGet: {path: /readyz, port: 10259, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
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
        - name: token # For kube-scheduler alone.
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
