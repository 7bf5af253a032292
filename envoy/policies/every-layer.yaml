# envoy.yaml is generated from this. It uses each thing that Envoy can send, so that file suits the built-in policy too.
domain: edge
allow_origins: [https://app.example.com]

facts:
  identity: {claim: unique_name} # must be unique and not the user's to change: a display name is neither
  plan: {claim: plan}
  tokens: {response_header: x-tokens-used}

exempt: [{labels: [grpc, internal]}]
block: [{hosts: [retired.example.com]}]

limits:
  - {name: free, when: {caller: authenticated}, unless: {facts: {plan: [pro]}}, key: principal, rate: 300/min}
  - {name: handshakes, when: {upgrade: true}, key: ip, rate: 60/min}
  - {name: budget, when: {labels: [per-user]}, key: principal, rate: 100000/day, cost: {fact: tokens}, charge: after}
  - {name: costly, when: {labels: [costly]}, key: all, rate: 100/min, algorithm: token_bucket, queue: 2}

concurrency:
  - {name: sockets, when: {labels: [sockets]}, key: all, max: 200}

logins:
  - name: login
    when: {paths: [/auth/login]}
    account: {field: email}
    failure: {status: [401]}
    unlocked_by: {paths: [/auth/reset-password]}
    challenge: {path: /auth/challenge, after: 3}
  - name: callback
    when: {methods: [GET, POST], paths: [/oauth2/callback]}
    failure: {status: [302], location: [/login]}
    success: {status: [302], cookie: session}
    per_ip: {after: 5, within: 10m}

signups:
  - {name: register, when: {paths: [/auth/register]}, key: ip, rate: 10/hour}
