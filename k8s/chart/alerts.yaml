- alert: EdgewardDown
  expr: absent(edgeward_policy_stale)
  for: 2m
  labels: {severity: critical}
  annotations: {summary: "No replica answers, so limits are open and logins are closed."}
- alert: EdgewardGap
  expr: sum by (kind) (increase(edgeward_gaps_total[10m])) > 0
  labels: {severity: warning}
  annotations: {summary: "A control is missing or wired wrongly: {{ $labels.kind }}. The log names the fix."}
- alert: EdgewardPolicyStale
  expr: max(edgeward_policy_stale) == 1
  for: 2m
  labels: {severity: warning}
  annotations: {summary: "The latest policy is faulty. An earlier one is in force, and a new pod cannot start."}
- alert: EdgewardRedisDown
  expr: max(edgeward_store_degraded) == 1
  for: 2m
  labels: {severity: warning}
  annotations: {summary: "Redis is not answering, so shared rules follow on_store_failure."}
- alert: EdgewardMemoryFull
  expr: sum(increase(edgeward_memory_overflows_total[10m])) > 0
  labels: {severity: warning}
  annotations: {summary: "New keys find no room. Raise --max-keys."}
