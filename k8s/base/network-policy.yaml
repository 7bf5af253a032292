# Whoever reaches the gRPC port can report a login as successful, so only the proxy may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: edgeward
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: edgeward}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8081}]
      from:
        - namespaceSelector:
            matchLabels: {edgeward-proxy: "true"}
          podSelector:
            matchLabels: {app.kubernetes.io/name: envoy}
