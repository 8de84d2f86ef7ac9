# Merged into the Deployments that use Redis.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      containers:
        - name: gpuslice
          env:
            - name: GPUSLICE_REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: redis, key: password}
