# Every key of the schema, in each map that takes it.
version: 1
domain: edge
headers: ietf
allow_origins: [https://app.example.com]
ipv6_prefix: 56
on_store_failure: fallback
facts:
  plan: {claim: plan}
  api_key: {header: x-api-key, secret: true, verified: true}
  session: {cookie: sid}
  tenant: {query: tenant}
  tokens: {response_header: x-tokens}
exempt:
  - {paths: [/health], methods: [GET], hosts: [example.com], labels: [internal], networks: [10.0.0.0/8]}
block:
  - {caller: anonymous, upgrade: true, facts: {plan: [banned]}}
limits:
  - name: window
    when: {paths: [/api/**]}
    unless: {methods: [GET]}
    key: [ip]
    if_missing: all
    rate: [10/s]
    fallback: [5/s]
    algorithm: sliding_window
    segments: 5
    cost: {fact: tokens, charge: after}
    shadow: true
    store: shared
    on_store_failure: fallback
    ipv6_prefix: 48
    refuse: {headers: {x-reason: busy}, body: wait}
  - {name: bucket, key: all, rate: 5/s, algorithm: token_bucket, burst: 9, cost: 2, charge: before, queue: 3}
concurrency:
  - name: open
    when: {upgrade: true}
    unless: {labels: [grpc]}
    key: principal
    if_missing: skip
    max: 10
    ttl: 1m
    shadow: false
    store: shared
    on_store_failure: allow
    ipv6_prefix: 48
    refuse: {body: full}
logins:
  - name: login
    when: {paths: [/login], fields: {grant_type: [password]}}
    unless: {networks: [10.0.0.0/8]}
    account: {field: email, missing: allow, case_sensitive: true, fold_accents: true, scope: domain}
    counter: accounts
    failure: {status: [302], location: [/login], cookie: [error]}
    success: {status: [2xx], location: [/home], cookie: [session], clears: true}
    otherwise: failure
    pending: 10s
    lockout: {after: 3, lock_for: 2s, max_lock: 1h, forget_after: 1d}
    known_sources: 30d
    per_ip: {after: 9, lock_for: 2s, max_lock: 1h, within: 5m}
    unlocked_by:
      paths: [/reset]
      methods: [PUT]
      account: {field: user}
      success: {status: [302], location: [/done], cookie: [session]}
    challenge: {path: /challenge, after: 2, surge: 100/min, difficulty: 500}
    shadow: false
    store: shared
    on_store_failure: deny
    ipv6_prefix: 48
    refuse: {redirect: /locked}
  - name: by-header
    when: {paths: [/token]}
    account: {header: x-user}
    fold_accents: true
    scope: domain
    failure: {status: 401}
    unlocked_by: {paths: /reset-token, account: {header: x-user}}
    refuse: {status: 401}
  - name: basic
    when: {paths: [/dav]}
    account: {basic: true}
    failure: {status: 401}
    unlocked_by: {paths: /reset-dav, account: {basic: true}}
signups:
  - name: join
    when: {paths: [/join]}
    unless: {networks: [10.0.0.0/8]}
    key: ip
    if_missing: refuse
    rate: 10/hour
    challenge: {path: /join-challenge}
    shadow: false
    store: shared
    on_store_failure: deny
    ipv6_prefix: 48
    refuse: {status: 403}
name: named-by-envoy-gateway
counting: exact
descriptors:
  - key: user
    value: a*
    shadow_mode: true
    quota_mode: true
    detailed_metric: true
    value_to_metric: true
    share_threshold: true
    metadata: {team: a}
    rate_limit: {name: one, unit: minute, requests_per_unit: 5}
    descriptors:
      - {key: free, rate_limit: {unlimited: true, replaces: [{name: one}]}}
      - {key: window, rate_limit: {rate: 5/s, algorithm: sliding_window, segments: 2}}
      - {key: bucket, rate_limit: {rate: 5/s, algorithm: token_bucket, burst: 2}}
