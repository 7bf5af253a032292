apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: edgeward
  namespace: edgeward
spec:
  groups:
    - name: edgeward
      rules:
        - alert: EdgewardDown
          expr: absent(edgeward_policy_stale)
          for: 2m
          labels: {severity: critical}
          annotations: {summary: "No replica answers, so limits are open and logins are closed."}
        - alert: EdgewardSheddingCalls
          expr: sum(rate(edgeward_calls_total{result="shed"}[5m])) / sum(rate(edgeward_calls_total[5m])) > 0.01
          for: 5m
          labels: {severity: critical}
          annotations: {summary: "Over 1% of calls expire unread, so limits are open for them. Add replicas or CPU."}
        - alert: EdgewardSlowDecisions
          expr: >-
            histogram_quantile(0.95, sum by (api, le) (rate(edgeward_call_duration_seconds_bucket[5m]))) > 0.1
            and sum by (api) (rate(edgeward_call_duration_seconds_count[5m])) > 1
          for: 10m
          labels: {severity: warning}
          annotations: {summary: "Over 5% of {{ $labels.api }} calls take more than 100 ms. Look at Redis, CPU and queues."}
        - alert: EdgewardRedisDown
          expr: max(edgeward_store_degraded) == 1
          for: 2m
          labels: {severity: warning}
          annotations: {summary: "Redis is not answering, so shared rules follow on_store_failure."}
        - alert: EdgewardPolicyStale
          expr: max(edgeward_policy_stale) == 1
          for: 2m
          labels: {severity: warning}
          annotations: {summary: "The latest policy is faulty. An earlier one is in force, and a new pod cannot start."}
        - alert: EdgewardManyRefused
          expr: >-
            (sum by (domain, rule) (rate(edgeward_decisions_total{result="refused"}[5m])) > 1)
            / sum by (domain, rule) (rate(edgeward_decisions_total[5m])) > 0.25
          for: 10m
          labels: {severity: warning}
          annotations: {summary: "{{ $labels.rule }} refuses over a quarter of its requests: an attack, or a limit that is too low."}
        - alert: EdgewardCeilingFull
          expr: max by (domain, rule) (edgeward_open_leases) >= (max by (domain, rule) (edgeward_lease_ceiling) > 0)
          for: 5m
          labels: {severity: warning}
          annotations: {summary: "A key of {{ $labels.rule }} has all its slots taken, so its new streams are refused."}
        # increase() misses what a series has counted by its first scrape. So in the alerts below, a new one counts in full.
        - alert: EdgewardLockoutSpike
          expr: >-
            sum by (domain, rule) (
            (edgeward_lockouts_total unless last_over_time(edgeward_lockouts_total[1d] offset 10m))
            or increase(edgeward_lockouts_total[10m])) > 100
          labels: {severity: warning}
          annotations: {summary: "{{ $labels.rule }} made over 100 locks in 10 minutes: an attack, or a wrong `failure` pattern."}
        - alert: EdgewardGap
          expr: >-
            sum by (kind) (
            (edgeward_gaps_total unless last_over_time(edgeward_gaps_total[1d] offset 10m))
            or increase(edgeward_gaps_total[10m])) > 0
          labels: {severity: warning}
          annotations: {summary: "A control is missing or wired wrongly: {{ $labels.kind }}. The log names the fix."}
        - alert: EdgewardMemoryFull
          expr: >-
            sum(
            (edgeward_memory_overflows_total unless last_over_time(edgeward_memory_overflows_total[1d] offset 10m))
            or increase(edgeward_memory_overflows_total[10m])) > 0
          labels: {severity: warning}
          annotations: {summary: "New keys find no room. Raise --max-keys."}
        - alert: EdgewardStateNotSaved
          expr: >-
            sum(
            (edgeward_state_saves_total{result="error"} unless last_over_time(edgeward_state_saves_total[1d] offset 10m))
            or increase(edgeward_state_saves_total{result="error"}[10m])) > 0
          labels: {severity: warning}
          annotations: {summary: "The state file could not be written, so a restart would forget locks. The log names the cause."}
