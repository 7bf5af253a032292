# Put your rules for envoyproxy/ratelimit here, unchanged.
domain: ratelimit
descriptors:
  - key: remote_address
    rate_limit: {unit: minute, requests_per_unit: 100}
