# Written by `make manifests`, from charts/gpuslice/templates/allocator.yaml. Edit that.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: allocator
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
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
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: allocator
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
spec:
  replicas: 2
  revisionHistoryLimit: 5
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/component: allocator}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuslice
        app.kubernetes.io/component: allocator
    spec:
      serviceAccountName: allocator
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
            matchLabels: {app.kubernetes.io/component: allocator}
      containers:
        - name: gpuslice
          image: "gpuslice:0.1.0"
          args: ["allocator"]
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
