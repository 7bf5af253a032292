# Paid plans: for each, a rate, a monthly quota and a cap on open streams.
# Run it with Redis, or a restart forgets the month's count.
domain: edge

facts:
  plan: {claim: plan} # from the token that Envoy verified

limits:
  - name: anonymous
    when: {caller: anonymous}
    key: ip
    rate: 30/min
  # Whoever is not on a paid plan is on the free one, so a missing claim earns nothing.
  - name: free
    when: {caller: authenticated}
    unless: {facts: {plan: [pro]}}
    key: principal
    rate: [60/min, 10000/month] # a month is the UTC calendar's
  - name: pro
    when: {caller: authenticated, facts: {plan: [pro]}}
    key: principal
    rate: [600/min, 1000000/month]

# Streams are the routes that carry the label `sockets` in Envoy.
concurrency:
  - name: free-streams
    when: {labels: [sockets]}
    unless: {facts: {plan: [pro]}}
    key: principal
    max: 2
  - name: pro-streams
    when: {labels: [sockets], facts: {plan: [pro]}}
    key: principal
    max: 50
