# Written by `make manifests`, from charts/gpuslice/templates/agent.yaml. Edit that.
# A device plugin needs the kubelet's folders, which no restricted namespace allows. So the agent
# has a namespace to itself, away from the Redis password.
apiVersion: v1
kind: Namespace
metadata:
  name: "gpuslice-agent"
  labels:
    app.kubernetes.io/name: gpuslice
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/warn: privileged
---
# GKE admits critical pods only where a quota covers them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: critical-pods
  namespace: "gpuslice-agent"
  labels:
    app.kubernetes.io/name: gpuslice
spec:
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions: [{scopeName: PriorityClass, operator: In, values: [system-node-critical]}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent
  namespace: "gpuslice-agent"
  labels:
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/component: agent
  annotations: {gpuslice.io/platform: generic} # For doctor.
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: agent}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%, maxSurge: 0} # Two on a node would share one socket.
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuslice
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: agent
      priorityClassName: system-node-critical
      enableServiceLinks: false
      hostPID: true # NVML names processes by their ids on the host.
      nodeSelector:
        kubernetes.io/os: linux
      affinity: # The agent holds the driver open, so a reset needs a way to take it off a node.
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: gpuslice.io/agent, operator: NotIn, values: ["off"]}
      tolerations:
        - operator: Exists
      terminationGracePeriodSeconds: 30 # It takes up to 20 s to finish admissions.
      containers:
        - name: gpuslice
          image: "gpuslice:0.1.0"
          args: [agent]
          envFrom:
            - configMapRef: {name: agent-settings}
          env:
            - name: GPUSLICE_NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: GPUSLICE_LISTEN, value: "*:9800"}
            - {name: GPUSLICE_HOST_ROOT, value: /host}
            # These have the NVIDIA runtime add NVML and every card.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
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
              memory: 256Mi
            requests:
              cpu: 20m
              memory: 96Mi
          securityContext:
            runAsUser: 0 # The kubelet's sockets are root's.
            seLinuxOptions: {type: spc_t}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: run-cdi, mountPath: /host/run/cdi, readOnly: true}
            - {name: run-nvidia, mountPath: /host/run/nvidia, readOnly: true}
      volumes:
        - name: device-plugins
          hostPath: {path: "/var/lib/kubelet/device-plugins"}
        - name: pod-resources
          hostPath: {path: "/var/lib/kubelet/pod-resources"}
        # These show whether the GPU Operator is at work. The runtime can create them on any node.
        - name: run-cdi
          hostPath: {path: /run/cdi}
        - name: run-nvidia
          hostPath: {path: /run/nvidia}
