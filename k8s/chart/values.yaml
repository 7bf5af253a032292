# No image is published: build one and name it here.
image: edgeward:0.1.0
imagePullSecrets: []
replicas: 2
resources:
  requests: {cpu: 250m, memory: 128Mi}
  limits: {memory: 512Mi}

# The policy's text, as from `--set-file policy=policy.yaml`. Empty means the built-in policy.
policy: ""
# A Secret of yours, whose key `secret` becomes EDGEWARD_SECRET. Its key `admin-token`, if any, turns the admin API on.
secretName: edgeward
# Further flags of `serve`, and further variables.
extraArgs: []
extraEnv: []

redis:
  image: redis:7.2-alpine
  # A Secret with the `url` and, if it has one, the `password` of a Redis of your own. No Redis is then installed.
  secretName: ""

proxy:
  # envoy, istio or envoy-gateway.
  kind: envoy
  # The NetworkPolicy peers that may reach the gRPC port. Empty means the usual pods of that kind.
  from: []
  # The output of `edgeward istio` or `edgeward envoy-gateway`, as from `--set-file`.
  resources: ""

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  cpuPercent: 70

# A PodMonitor and alerts for the Prometheus Operator, and a dashboard for Grafana's sidecar.
monitoring:
  enabled: false
  namespace: monitoring

# In place of envoyproxy/ratelimit. `policy` then holds its rules.
ratelimit:
  enabled: false
