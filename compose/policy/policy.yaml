# A small site on one server. It needs no Redis.
domain: edge

limits:
  # Ten at once from one address, then one more every 6 s.
  - name: auth-ip
    when: {methods: [POST], paths: [/auth/login, /auth/register]}
    key: ip
    rate: 10/min
    algorithm: token_bucket
  # Making a challenge takes a little work too.
  - name: challenges
    when: {paths: [/auth/challenge]}
    key: ip
    rate: 60/min

logins:
  - name: login
    when: {paths: [/auth/login]}
    account: {field: email}
    failure: {status: [401]}
    lockout: {after: 5, lock_for: 1s, max_lock: 300s, forget_after: 30m}
    known_sources: 30d
    unlocked_by: {paths: [/auth/reset-password]}
    # The login page needs the ALTCHA widget, pointed at this path, which edgeward answers itself.
    # A proof is demanded after 3 failures on the account, or while the site sees 100 a minute.
    challenge: {path: /auth/challenge, after: 3, surge: 100/min}

signups:
  - name: register
    when: {paths: [/auth/register]}
    key: ip
    rate: 10/hour
    challenge: {path: /auth/challenge, after: 3}
