apiVersion: apps/v1
kind: Deployment
metadata:
  name: edgeward
  namespace: edgeward
spec:
  template:
    spec:
      containers:
        - name: edgeward
          env:
            - name: EDGEWARD_REDIS
              value: null
              valueFrom:
                secretKeyRef: {name: edgeward-redis, key: url}
            - name: EDGEWARD_REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: edgeward-redis, key: password, optional: true}
