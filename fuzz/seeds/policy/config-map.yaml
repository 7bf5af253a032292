apiVersion: v1
kind: ConfigMap
data:
  edge.yaml: |
    domain: edge
    descriptors:
      - key: user
        rate_limit: &base {name: one, unit: second, requests_per_unit: 0x10}
      - key: user
        value: admin
        shadow_mode: true
        rate_limit: {<<: *base, name: two, replaces: [{name: one}]}
