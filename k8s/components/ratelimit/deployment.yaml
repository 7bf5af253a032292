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
          command: [/bin/ratelimit]
          args: null
          env:
            - {name: EDGEWARD_REDIS, $patch: delete}
            # Name the old service's Redis here, and the two share their counts.
            - {name: REDIS_URL, value: "redis://edgeward-redis:6379"}
            - {name: REDIS_SOCKET_TYPE, value: tcp}
            - {name: RUNTIME_ROOT, value: /etc}
            - {name: RUNTIME_APPDIRECTORY, value: edgeward}
            - {name: USE_STATSD, value: "false"}
            - {name: LOG_FORMAT, value: json}
            - {name: EDGEWARD_DRAIN_DELAY, value: 40s}
