apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: edgeward
  namespace: edgeward
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: edgeward}
  podMetricsEndpoints:
    - {port: http, path: /metrics}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: edgeward-metrics
  namespace: edgeward
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: edgeward}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
