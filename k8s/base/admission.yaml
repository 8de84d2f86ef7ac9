# The webhook sees GPU pods only, so its failure stops nothing else. It fills in caBundle itself.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: gpuslice
webhooks:
  - name: pods.gpuslice.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    clientConfig:
      service: {namespace: gpuslice, name: webhook, path: /mutate}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    matchConditions:
      - name: asks-for-a-card
        expression: >-
          (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
            [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(r,
              r.exists(key, key.startsWith('gpuslice.io/') || key in
                ['aliyun.com/gpu-mem', 'tencent.com/vcuda-core', 'tencent.com/vcuda-memory'])))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuslice-assignment
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/status]}
  validations:
    - expression: >-
        object.metadata.?annotations[?'gpuslice.io/assignment'] == (oldObject == null ?
          optional.none() : oldObject.metadata.?annotations[?'gpuslice.io/assignment'])
      message: Only gpuslice may set, change or remove the annotation gpuslice.io/assignment.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuslice-binding
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings]}
  validations:
    - expression: >-
        request.userInfo.username == 'system:serviceaccount:gpuslice:binder' ||
        'system:masters' in request.userInfo.?groups.orValue([]) ||
        !object.metadata.?annotations[?'gpuslice.io/assignment'].hasValue()
      message: Only gpuslice's binder may bind a pod with an assignment.
---
# For pods that the webhook did not see.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuslice-lanes
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  validations:
    - expression: >-
        (object.spec.schedulerName in ['gpuslice', 'gpuslice-kube'] && !has(object.spec.nodeName)) ||
        !(object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
          c.?resources.?limits.orValue({}).exists(key,
            key.startsWith('gpuslice.io/') && c.resources.limits[key] != '0'))
      message: "A pod that asks for cards needs schedulerName: gpuslice or gpuslice-kube, and no nodeName."
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuslice-assignment
spec:
  policyName: gpuslice-assignment
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuslice-binding
spec:
  policyName: gpuslice-binding
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuslice-lanes
spec:
  policyName: gpuslice-lanes
  validationActions: [Deny]
