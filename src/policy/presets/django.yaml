# Django's own login views, unchanged: django.contrib.auth under /accounts/, and the admin site.
# `edgeward envoy --policy FILE` prints the Envoy configuration for it.
# A locked user gets a page that says how long to wait. For a page of your own, add
# `refuse: {redirect: "/locked/?seconds={retry_after}"}` to the first login rule.
domain: edge

limits:
  - name: auth-ip
    when: {methods: [POST], paths: [/accounts/login/, /accounts/password_reset/, /admin/login/]}
    key: ip
    rate: 30/min

logins:
  - &login
    name: login
    counter: users # both forms check the same passwords
    when: {paths: [/accounts/login/]}
    # Django can hold both `Admin` and `admin`: the login of one must not clear the other's failures.
    account: {field: username, case_sensitive: true}
    # A wrong password shows the form again. A failed CSRF check is 403 and counts for nothing.
    failure: {status: [200]}
    # A view may redirect a signed-in caller without reading the form. Only a login renews the CSRF cookie.
    # With CSRF_COOKIE_NAME, write that name here; with CSRF_USE_SESSIONS, the session cookie's.
    success: {status: [302], cookie: csrftoken}
    lockout: {after: 5, lock_for: 1s, max_lock: 300s, forget_after: 30m}
    known_sources: 30d
    per_ip: {after: 30, within: 10m, lock_for: 1s, max_lock: 300s}
  - <<: *login
    name: admin
    when: {paths: [/admin/login/]}
