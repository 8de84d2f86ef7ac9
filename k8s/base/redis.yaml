# Written by `make manifests`, from charts/gpuslice/templates/redis.yaml. Edit that.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: redis
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/component: redis
---
# Empty on purpose. The init container adds a random password, which later applies leave alone.
apiVersion: v1
kind: Secret
metadata:
  name: redis
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/component: redis
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: redis
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/component: redis
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [redis], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: redis
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/component: redis
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: redis}
subjects:
  - {kind: ServiceAccount, name: redis, namespace: "gpuslice"}
---
apiVersion: v1
kind: Service
metadata:
  name: redis
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/component: redis
spec:
  selector:
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/component: redis
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
# A StatefulSet, because it never runs two pods at once, and two live primaries could overbook.
# Nothing is saved: the watcher rebuilds the ledger in a Redis that comes back empty.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/component: redis
spec:
  serviceName: redis
  podManagementPolicy: Parallel # Or a pod that never got ready would hold up its own fix.
  selector:
    matchLabels: {app.kubernetes.io/component: redis}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuslice
        app.kubernetes.io/component: redis
    spec:
      serviceAccountName: redis
      priorityClassName: gpuslice
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: password
          image: "gpuslice:0.1.0"
          args: [ensure-password, --namespace=$(POD_NAMESPACE), --secret=redis]
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: redis
          image: "redis:8.8-alpine"
          # The settings come on standard input, to keep the password out of the process list.
          command:
            - sh
            - -c
            - |
              exec redis-server - <<END
              port 6379
              requirepass "$PASSWORD"
              save ""
              maxmemory 512mb
              maxmemory-policy noeviction
              END
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: redis, key: password}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 2
          livenessProbe:
            exec:
              command: [sh, -c, 'REDISCLI_AUTH="$PASSWORD" redis-cli -p 6379 ping']
            periodSeconds: 20
            timeoutSeconds: 10
          resources:
            limits:
              memory: 768Mi
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
