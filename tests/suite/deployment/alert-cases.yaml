# For `promtool test rules`. Samples are a minute apart.
rule_files: [rules.json]
tests:
  - name: the last replica goes
    interval: 1m
    input_series:
      - {series: 'edgeward_policy_stale{pod="a"}', values: '0x4 stale'}
      - {series: 'edgeward_policy_stale{pod="b"}', values: '0x9 stale'}
    alert_rule_test:
      - {eval_time: 9m, alertname: EdgewardDown, exp_alerts: []}
      - {eval_time: 11m, alertname: EdgewardDown, exp_alerts: []}
      - eval_time: 13m
        alertname: EdgewardDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No replica answers, so limits are open and logins are closed."}
  - name: shed calls rise from 0.5% to 5%
    interval: 1m
    input_series:
      - {series: 'edgeward_calls_total{result="admitted"}', values: '0+1000x40'}
      - {series: 'edgeward_calls_total{result="shed"}', values: '0+5x20 150+50x19'}
    alert_rule_test:
      - {eval_time: 20m, alertname: EdgewardSheddingCalls, exp_alerts: []}
      - {eval_time: 23m, alertname: EdgewardSheddingCalls, exp_alerts: []}
      - eval_time: 35m
        alertname: EdgewardSheddingCalls
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Over 1% of calls expire unread, so limits are open for them. Add replicas or CPU."}
  - name: slow calls rise from 1% to 20%, beside an API with few calls
    interval: 1m
    input_series:
      - {series: 'edgeward_call_duration_seconds_bucket{api="ratelimit",le="0.1"}', values: '0+990x20 20600+800x19'}
      - {series: 'edgeward_call_duration_seconds_bucket{api="ratelimit",le="+Inf"}', values: '0+1000x40'}
      - {series: 'edgeward_call_duration_seconds_bucket{api="ratelimit",le="0.25"}', values: '0+1000x40'}
      - {series: 'edgeward_call_duration_seconds_count{api="ratelimit"}', values: '0+1000x40'}
      - {series: 'edgeward_call_duration_seconds_bucket{api="ext_authz",le="0.1"}', values: '0x40'}
      - {series: 'edgeward_call_duration_seconds_bucket{api="ext_authz",le="+Inf"}', values: '0+2x40'}
      - {series: 'edgeward_call_duration_seconds_bucket{api="ext_authz",le="0.25"}', values: '0+2x40'}
      - {series: 'edgeward_call_duration_seconds_count{api="ext_authz"}', values: '0+2x40'}
    alert_rule_test:
      - {eval_time: 20m, alertname: EdgewardSlowDecisions, exp_alerts: []}
      - {eval_time: 25m, alertname: EdgewardSlowDecisions, exp_alerts: []}
      - eval_time: 40m
        alertname: EdgewardSlowDecisions
        exp_alerts:
          - exp_labels: {severity: warning, api: ratelimit}
            exp_annotations: {summary: "Over 5% of ratelimit calls take more than 100 ms. Look at Redis, CPU and queues."}
  - name: one replica loses Redis briefly, then for long
    interval: 1m
    input_series:
      - {series: 'edgeward_store_degraded{pod="a"}', values: '0 1 0 0 1x9'}
      - {series: 'edgeward_store_degraded{pod="b"}', values: '0x13'}
    alert_rule_test:
      - {eval_time: 1m, alertname: EdgewardRedisDown, exp_alerts: []}
      - {eval_time: 3m, alertname: EdgewardRedisDown, exp_alerts: []}
      - eval_time: 7m
        alertname: EdgewardRedisDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Redis is not answering, so shared rules follow on_store_failure."}
  - name: a faulty policy is mended
    interval: 1m
    input_series:
      - {series: 'edgeward_policy_stale{pod="a"}', values: '0 1x5 0x3'}
    alert_rule_test:
      - {eval_time: 2m, alertname: EdgewardPolicyStale, exp_alerts: []}
      - eval_time: 5m
        alertname: EdgewardPolicyStale
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The latest policy is faulty. An earlier one is in force, and a new pod cannot start."}
      - {eval_time: 8m, alertname: EdgewardPolicyStale, exp_alerts: []}
  - name: a rule begins to refuse half, beside one that refuses few and one that only shadows
    interval: 1m
    input_series:
      - {series: 'edgeward_decisions_total{domain="edge",rule="api",label="",result="admitted"}', values: '0+600x40'}
      - {series: 'edgeward_decisions_total{domain="edge",rule="api",label="costly",result="refused"}', values: '_x20 600+600x20'}
      - {series: 'edgeward_decisions_total{domain="edge",rule="busy",label="",result="admitted"}', values: '0+6000x40'}
      - {series: 'edgeward_decisions_total{domain="edge",rule="busy",label="",result="refused"}', values: '0+600x40'}
      - {series: 'edgeward_decisions_total{domain="edge",rule="quiet",label="",result="refused"}', values: '0+5x40'}
      - {series: 'edgeward_decisions_total{domain="edge",rule="trial",label="",result="shadow_refused"}', values: '0+600x40'}
    alert_rule_test:
      - {eval_time: 19m, alertname: EdgewardManyRefused, exp_alerts: []}
      - {eval_time: 25m, alertname: EdgewardManyRefused, exp_alerts: []}
      - eval_time: 40m
        alertname: EdgewardManyRefused
        exp_alerts:
          - exp_labels: {severity: warning, domain: edge, rule: api}
            exp_annotations: {summary: "api refuses over a quarter of its requests: an attack, or a limit that is too low."}
  - name: a rule has never admitted anything
    interval: 1m
    input_series:
      - {series: 'edgeward_decisions_total{domain="edge",rule="api",label="",result="refused"}', values: '600+600x20'}
    alert_rule_test:
      - {eval_time: 5m, alertname: EdgewardManyRefused, exp_alerts: []}
      - eval_time: 20m
        alertname: EdgewardManyRefused
        exp_alerts:
          - exp_labels: {severity: warning, domain: edge, rule: api}
            exp_annotations: {summary: "api refuses over a quarter of its requests: an attack, or a limit that is too low."}
  - name: two replicas see one ceiling fill, beside one of 0
    interval: 1m
    input_series:
      - {series: 'edgeward_open_leases{domain="edge",rule="sockets",pod="a"}', values: '150x9 200x10'}
      - {series: 'edgeward_open_leases{domain="edge",rule="sockets",pod="b"}', values: '150x9 200x10'}
      - {series: 'edgeward_lease_ceiling{domain="edge",rule="sockets",pod="a"}', values: '200x20'}
      - {series: 'edgeward_lease_ceiling{domain="edge",rule="sockets",pod="b"}', values: '200x20'}
      - {series: 'edgeward_open_leases{domain="edge",rule="closed",pod="a"}', values: '0x20'}
      - {series: 'edgeward_lease_ceiling{domain="edge",rule="closed",pod="a"}', values: '0x20'}
    alert_rule_test:
      - {eval_time: 9m, alertname: EdgewardCeilingFull, exp_alerts: []}
      - {eval_time: 12m, alertname: EdgewardCeilingFull, exp_alerts: []}
      - eval_time: 16m
        alertname: EdgewardCeilingFull
        exp_alerts:
          - exp_labels: {severity: warning, domain: edge, rule: sockets}
            exp_annotations: {summary: "A key of sockets has all its slots taken, so its new streams are refused."}
  - name: the first lockouts are a spike
    interval: 1m
    input_series:
      - {series: 'edgeward_lockouts_total{domain="edge",rule="login",kind="account"}', values: '_x20 150x20'}
    alert_rule_test:
      - {eval_time: 19m, alertname: EdgewardLockoutSpike, exp_alerts: []}
      - eval_time: 21m
        alertname: EdgewardLockoutSpike
        exp_alerts:
          - exp_labels: {severity: warning, domain: edge, rule: login}
            exp_annotations: {summary: "login made over 100 locks in 10 minutes: an attack, or a wrong `failure` pattern."}
      - {eval_time: 35m, alertname: EdgewardLockoutSpike, exp_alerts: []}
  - name: steady lockouts, a break in scraping, a restart, and then a spike
    interval: 1m
    input_series:
      - {series: 'edgeward_lockouts_total{domain="edge",rule="login",kind="account"}', values: '5+5x59 _x20 405+5x19 5+5x19 150+50x9'}
    alert_rule_test:
      - {eval_time: 59m, alertname: EdgewardLockoutSpike, exp_alerts: []}
      - {eval_time: 81m, alertname: EdgewardLockoutSpike, exp_alerts: []}
      - {eval_time: 102m, alertname: EdgewardLockoutSpike, exp_alerts: []}
      - eval_time: 125m
        alertname: EdgewardLockoutSpike
        exp_alerts:
          - exp_labels: {severity: warning, domain: edge, rule: login}
            exp_annotations: {summary: "login made over 100 locks in 10 minutes: an attack, or a wrong `failure` pattern."}
  - name: a gap opens once
    interval: 1m
    input_series:
      - {series: 'edgeward_gaps_total{kind="no_outcomes"}', values: '0x19 1x20'}
      - {series: 'edgeward_gaps_total{kind="unknown_label"}', values: '0x40'}
    alert_rule_test:
      - {eval_time: 19m, alertname: EdgewardGap, exp_alerts: []}
      - eval_time: 21m
        alertname: EdgewardGap
        exp_alerts:
          - exp_labels: {severity: warning, kind: no_outcomes}
            exp_annotations: {summary: "A control is missing or wired wrongly: no_outcomes. The log names the fix."}
      - {eval_time: 35m, alertname: EdgewardGap, exp_alerts: []}
  - name: a gap is counted before the first scrape
    interval: 1m
    input_series:
      - {series: 'edgeward_gaps_total{kind="unknown_domain"}', values: '1x20'}
    alert_rule_test:
      - eval_time: 1m
        alertname: EdgewardGap
        exp_alerts:
          - exp_labels: {severity: warning, kind: unknown_domain}
            exp_annotations: {summary: "A control is missing or wired wrongly: unknown_domain. The log names the fix."}
      - {eval_time: 15m, alertname: EdgewardGap, exp_alerts: []}
  - name: memory overflows for a while
    interval: 1m
    input_series:
      - {series: 'edgeward_memory_overflows_total{pod="a"}', values: '0x19 7x20'}
    alert_rule_test:
      - {eval_time: 19m, alertname: EdgewardMemoryFull, exp_alerts: []}
      - eval_time: 21m
        alertname: EdgewardMemoryFull
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "New keys find no room. Raise --max-keys."}
      - {eval_time: 35m, alertname: EdgewardMemoryFull, exp_alerts: []}
  - name: one save fails
    interval: 1m
    input_series:
      - {series: 'edgeward_state_saves_total{result="success"}', values: '1+1x40'}
      - {series: 'edgeward_state_saves_total{result="error"}', values: '0x19 1x20'}
    alert_rule_test:
      - {eval_time: 1m, alertname: EdgewardStateNotSaved, exp_alerts: []}
      - {eval_time: 19m, alertname: EdgewardStateNotSaved, exp_alerts: []}
      - eval_time: 21m
        alertname: EdgewardStateNotSaved
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The state file could not be written, so a restart would forget locks. The log names the cause."}
      - {eval_time: 35m, alertname: EdgewardStateNotSaved, exp_alerts: []}
