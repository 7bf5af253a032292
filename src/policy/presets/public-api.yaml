# A public API behind OAuth. Token buckets allow a burst, then a steady pace.
domain: edge

exempt:
  - labels: [internal] # metadata on Envoy's route; give it only to routes that outsiders cannot reach

limits:
  - name: anonymous
    when: {caller: anonymous}
    key: ip
    rate: 60/min
    algorithm: token_bucket
  - name: authenticated
    when: {caller: authenticated}
    key: principal
    rate: 300/min
    algorithm: token_bucket
  - name: oauth
    when: {paths: [/oauth2/**, /auth/refresh]}
    key: ip
    rate: 10/min
    algorithm: token_bucket

logins:
  # A callback names no account, so failures count against the address, with a lock that doubles.
  - name: callback
    when: {methods: [GET, POST], paths: [/oauth2/callback]}
    failure: {status: [400, 401, 403]}
    per_ip: {after: 5, within: 10m, lock_for: 1s, max_lock: 300s}
