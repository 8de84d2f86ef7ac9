# Written by `make manifests`, from charts/gpuslice/templates/answers.yaml. Edit that.
# From anywhere, since no selector can name the API server.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: answers
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/component: dashboard
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: gpuslice, app.kubernetes.io/component: dashboard}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9808, protocol: TCP}]
---
# It stays empty. Its UID is the key to answers about all namespaces.
apiVersion: v1
kind: Secret
metadata:
  name: answers
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/component: dashboard
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuslice-answers
  labels:
    app.kubernetes.io/name: gpuslice
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces, persistentvolumeclaims, persistentvolumes], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuslice-answers
  labels:
    app.kubernetes.io/name: gpuslice
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuslice-answers}
subjects:
  - {kind: ServiceAccount, name: dashboard, namespace: "gpuslice"}
---
# Bind this to those who may see all pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: see-all
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [answers], verbs: [get]}
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["answers:answers"], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: dashboard-sees-all
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: see-all}
subjects:
  - {kind: ServiceAccount, name: dashboard, namespace: "gpuslice"}
---
# `gpuslice status` and `why` ask the dashboard here, through the API server's service proxy.
apiVersion: v1
kind: Service
metadata:
  name: answers
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/component: dashboard
spec:
  selector: {app.kubernetes.io/name: gpuslice, app.kubernetes.io/component: dashboard}
  ports: [{name: answers, port: 9808, targetPort: answers, protocol: TCP}]
