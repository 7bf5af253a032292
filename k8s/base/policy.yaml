# The built-in policy. Every rule that matches a request applies to it.
domain: edge # the same as `domain` on Envoy's rate limit filter

# No limit or ceiling applies to these. A label is metadata on Envoy's route, so no caller can set it.
exempt:
  - paths: [/health/**, /alive/**, /.well-known/**]
  - labels: [grpc, internal]

limits:
  # One account cannot overload the API.
  - name: global
    when: {caller: authenticated}
    key: principal
    rate: 300/min
  # Anonymous callers are capped on the costly route alone: a site-wide cap would punish a shared address.
  - name: hub
    when: {caller: anonymous, paths: [/hubs/**]}
    key: ip
    if_missing: all
    rate: 60/min
  # One password tried on many accounts. Token refresh is left out: it is automatic and often server-side.
  - name: auth-ip
    when:
      methods: [POST]
      paths: [/auth/login, /auth/register, /auth/forgot-password, /auth/reset-password,
              /auth/confirm-email, /auth/resend-confirmation]
    key: ip
    rate: 30/min
    store: local
  # A route joins these two by carrying the label.
  - name: per-user
    when: {labels: [per-user]}
    key: principal
    rate: 30/min
  - name: costly
    when: {labels: [costly]}
    key: all
    rate: 100/min
    algorithm: token_bucket
    queue: 2
    store: local

concurrency:
  - name: sockets
    when: {labels: [sockets]}
    key: all
    max: 200
  # One caller cannot fill the ceiling. Raise this where many users share an address.
  - name: sockets-per-caller
    when: {labels: [sockets]}
    key: principal
    max: 100

logins:
  # The fifth wrong password locks for 1 s, and each further one for twice as long.
  - name: login
    when: {paths: [/auth/login]}
    account: {field: email}
    failure: {status: [401]}
    lockout: {after: 5, lock_for: 1s, max_lock: 300s, forget_after: 30m}
    known_sources: 30d # strangers cannot lock the owner out of an address that they have logged in from
    unlocked_by: {paths: [/auth/reset-password]}
    refuse: {status: 401}

signups:
  # Only sign-ups that succeed count, so a mistake in the form costs nothing.
  - name: register
    when: {paths: [/auth/register]}
    key: ip
    rate: 10/hour
    refuse: {status: 401}
