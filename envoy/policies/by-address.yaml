# behind-cdn.yaml and behind-load-balancer.yaml are generated from this.
domain: edge
block: [{networks: [192.0.2.0/24]}]
limits:
  - {name: address, key: ip, rate: 600/min}
logins:
  - name: login
    when: {paths: [/auth/login]}
    account: {field: email}
    failure: {status: [401]}
    per_ip: {after: 30, within: 10m}
