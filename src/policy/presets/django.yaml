# Django's own login views, unchanged: django.contrib.auth under /accounts/, and the admin site.
# A locked user gets a page that says how long to wait. For a page of your own, add
# `refuse: {redirect: "/locked/?seconds={retry_after}"}` to each login rule.
domain: edge

limits:
  # PUT is here because Django's form views take it as POST.
  - name: auth-ip
    when: {methods: [POST, PUT], paths: [/accounts/login/, /accounts/password_reset/, /admin/login/]}
    key: ip
    rate: 30/min

logins:
  - &login
    name: login
    counter: users # both forms check the same passwords
    when: {methods: [POST, PUT], paths: [/accounts/login/]}
    account: {field: username}
    # A wrong password shows the form again. A failed CSRF check is 403 and counts for nothing.
    failure: {status: [200]}
    # A redirect alone proves nothing, but only a login renews the CSRF cookie with one.
    # With CSRF_USE_SESSIONS, or a renamed cookie, name the session cookie here.
    success: {status: [302], cookie: csrftoken}
    lockout: {after: 5, lock_for: 1s, max_lock: 300s, forget_after: 30m}
    known_sources: 30d
    per_ip: {after: 30, within: 10m, lock_for: 1s, max_lock: 300s}
  - <<: *login
    name: admin
    when: {methods: [POST, PUT], paths: [/admin/login/]}
