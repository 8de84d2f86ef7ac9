# Without memory or compute, a count means whole cards, shared with nobody.
apiVersion: batch/v1
kind: Job
metadata:
  name: training
spec:
  # A pod that gc removes from a lost node is replaced, and does not count as a failure.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    spec:
      schedulerName: gpuslice
      restartPolicy: Never
      containers:
        - name: train
          image: busybox
          command: [sleep, "600"]
          resources:
            limits:
              gpuslice.io/gpu: 1
