# Written by `make manifests`, from charts/gpuslice/templates/dashboard.yaml. Edit that.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dashboard
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: dashboard}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dashboard
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuslice-dashboard
  labels:
    app.kubernetes.io/name: gpuslice
rules:
  - {apiGroups: [""], resources: [nodes, pods, events, namespaces], verbs: [list, watch]}
  # To say why a pod with claims waits.
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list]}
  # Optional: other tools keep the size of a gang in these.
  - apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh, scheduling.run.ai]
    resources: [podgroups]
    verbs: [list, watch]
  - {apiGroups: [scheduling.k8s.io], resources: [podgroups, workloads], verbs: [list, watch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuslice-dashboard
  labels:
    app.kubernetes.io/name: gpuslice
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuslice-dashboard}
subjects:
  - {kind: ServiceAccount, name: dashboard, namespace: "gpuslice"}
---
# It has no login, so its page listens on the pod's loopback, where only port-forward reaches it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dashboard
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
spec:
  replicas: 1
  revisionHistoryLimit: 5
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/component: dashboard}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuslice
        app.kubernetes.io/component: dashboard
    spec:
      serviceAccountName: dashboard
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
            matchLabels: {app.kubernetes.io/component: dashboard}
      containers:
        - name: gpuslice
          image: "gpuslice:0.1.0"
          args: ["dashboard","--page-listen=127.0.0.1:9807"]
          envFrom:
            - configMapRef: {name: settings}
          env:
            - {name: GPUSLICE_LISTEN, value: "*:9800"}
            - {name: GPUSLICE_KEYED_ANSWERS_LISTEN, value: "*:9808"}
            - {name: GPUSLICE_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - {name: http, containerPort: 9800}
            - {name: answers, containerPort: 9808}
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
