# Written by `make manifests`, from charts/gpuslice/templates/ask.yaml. Edit that.
# Anyone may ask the dashboard, but is answered only about a pod that they can read.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ask
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
rules:
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["answers:answers"], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ask
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/name: gpuslice
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ask}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
