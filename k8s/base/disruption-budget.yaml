apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: edgeward
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: edgeward}
