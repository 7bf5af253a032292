apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: edgeward
  namespace: edgeward
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: edgeward}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
