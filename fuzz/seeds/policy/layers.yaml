domain: edge
headers: ietf
allow_origins: [https://app.test]
facts:
  plan: {claim: plan}
  tokens: {header: x-tokens}
  used: {response_header: x-used}
block: [{networks: [192.0.2.0/24]}]
exempt: [{paths: [/health/**]}]
limits:
  - {name: all, key: principal, rate: [3/s, 100/month]}
  - {name: plan, when: {facts: {plan: [fr*]}, hosts: ["*.test"]}, key: [ip, path], rate: 9/min, cost: {fact: tokens}, algorithm: sliding_window}
  - {name: after, when: {paths: [/api/**]}, key: host, if_missing: refuse, rate: 50/min, cost: {fact: used}, charge: after, shadow: true}
  - {name: line, when: {labels: [costly]}, key: all, rate: 2/s, algorithm: token_bucket, queue: 2}
concurrency:
  - {name: sockets, when: {labels: [sockets]}, key: ip, max: 2}
logins:
  - name: login
    when: {paths: [/login]}
    account: {field: email}
    failure: {status: [401]}
    lockout: {after: 2, lock_for: 1s, max_lock: 300s, forget_after: 30m}
    per_ip: {after: 3, within: 1m, lock_for: 1s, max_lock: 60s}
    known_sources: 30d
    unlocked_by: {paths: [/reset]}
    challenge: {path: /challenge, after: 3, surge: 100/min}
signups:
  - {name: register, when: {paths: [/register]}, key: ip, rate: 2/hour, refuse: {redirect: /later}}
descriptors:
  - key: user
    value: a*
    descriptors:
      - {key: path, rate_limit: {unit: minute, requests_per_unit: 2}, metadata: {tier: [1]}}
---
domain: exact
counting: exact
descriptors:
  - {key: user, rate_limit: {rate: 3/min, algorithm: token_bucket}}
