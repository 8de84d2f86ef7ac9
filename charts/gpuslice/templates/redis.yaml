{{- if not .Values.redis.external.url }}
{{- $own := .Values.redis }}
{{- $identity := list "redis" .Release.Namespace "redis" -}}
# A StatefulSet, because it never runs two pods at once, and two live primaries could overbook.
# Nothing is saved: the watcher rebuilds the ledger in a Redis that comes back empty.
apiVersion: apps/v1
kind: StatefulSet
{{ include "gpuslice.metadata" $identity }}
spec:
  serviceName: redis
  podManagementPolicy: Parallel # Or a pod that never got ready would hold up its own fix.
  selector:
    matchLabels: {app.kubernetes.io/component: redis}
  template:
    metadata:
      labels:
        {{- include "gpuslice.labels" "redis" | nindent 8 }}
    spec:
      serviceAccountName: redis
      {{- include "gpuslice.podSpec" . | nindent 6 }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      initContainers:
        - name: password
          {{- include "gpuslice.image" . | nindent 10 }}
          args: [ensure-password, --namespace=$(POD_NAMESPACE), --secret=redis]
          env:
            {{- include "gpuslice.namespaceVariable" . | nindent 12 }}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 256Mi}
          securityContext:
            {{- include "gpuslice.restricted" . | nindent 12 }}
      containers:
        - name: redis
          image: "{{ $own.image.repository }}:{{ $own.image.tag }}"
          # The settings come on standard input, to keep the password out of the process list.
          command:
            - sh
            - -c
            - |
              exec redis-server - <<END
              port 6379
              requirepass "$PASSWORD"
              save ""
              maxmemory {{ $own.maxMemory }}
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
            {{- toYaml $own.resources | nindent 12 }}
          securityContext:
            {{- include "gpuslice.restricted" . | nindent 12 }}
---
apiVersion: v1
kind: Service
{{ include "gpuslice.metadata" $identity }}
spec:
  selector:
    {{- include "gpuslice.labels" "redis" | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
# Empty on purpose. The init container adds a random password, which later applies leave alone.
apiVersion: v1
kind: Secret
{{ include "gpuslice.metadata" $identity }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "gpuslice.metadata" $identity }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "gpuslice.metadata" $identity }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [redis], verbs: [get, patch]}
---
{{ include "gpuslice.roleBinding" $identity }}
{{- end }}
