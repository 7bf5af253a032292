# One Redis with no disk. While it is away, the replicas count in memory.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: edgeward-redis
spec:
  replicas: 1
  # Two at once would split the counts.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: edgeward-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: edgeward-redis}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.2-alpine
          # With eviction, a flood of new keys could push out a lock.
          args: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, noeviction]
          ports:
            - {name: redis, containerPort: 6379}
          livenessProbe:
            tcpSocket: {port: redis}
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 384Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: edgeward-redis
spec:
  selector: {app.kubernetes.io/name: edgeward-redis}
  ports:
    - {name: tcp-redis, port: 6379, targetPort: redis}
---
# This Redis has no password, so nothing else guards it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: edgeward-redis
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: edgeward-redis}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 6379}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: edgeward}
