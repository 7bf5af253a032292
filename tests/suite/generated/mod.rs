//! Proxy configuration from a policy: `edgeward envoy`, `istio`, `envoy-gateway` and `check --envoy`.

mod audit;
mod envoy;
mod meshes;
mod spellings;

use crate::support::*;

const JWKS: &str = concat!("--jwks=", env!("CARGO_MANIFEST_DIR"), "/envoy/demo/jwks.json");

/// One rule of each kind.
const POLICY: &str = "domain: edge
block: [{paths: [/blocked]}]
limits:
  - {name: user, when: {caller: authenticated}, key: principal, rate: 2/min}
  - {name: costly, when: {labels: [costly]}, key: all, rate: 1/min}
concurrency: [{name: sockets, when: {upgrade: true}, key: all, max: 1}]
logins:
  - name: login
    when: {paths: [/auth/login, /tenants/*/token]}
    account: {field: email}
    failure: {status: [401]}
    success: {status: [302], cookie: session}
    lockout: {after: 2, lock_for: 1m}
";

fn guess(path: &str) -> Request {
    Request::post(path).form("email=ann@example.com&password=wrong").answered_with(401)
}

/// Everything in `POLICY` holds, where `/export` has the label.
async fn assert_enforced(site: &Site, further_spellings: &[&str]) {
    for user in ["ann", "bob"] {
        assert_eq!(site.admitted(3, &Request::get("/").bearer(&token::for_user(user))).await, 2);
    }
    assert_eq!(site.admitted(3, &Request::get("/")).await, 3);
    assert_eq!(site.admitted(2, &Request::get("/export")).await, 1);
    assert_eq!(site.send(&Request::get("/blocked")).await.status, 403);

    let socket = site.open_websocket(&Request::get("/ws")).await.ok().unwrap();
    assert_eq!(site.open_websocket(&Request::get("/ws")).await.err().unwrap().status, 429);
    drop(socket);
    eventually("the slot is released", async || site.open_websocket(&Request::get("/ws")).await.is_ok()).await;

    assert_eq!(site.attempt(&guess("/auth/login")).await.status, 401);
    let login = Request::post("/auth/login").form("email=ann@example.com").answered_with(302);
    assert_eq!(site.attempt(&login.answered_with_header("set-cookie", "session=1")).await.status, 302);
    for _ in 0..2 {
        assert_eq!(site.attempt(&guess("/auth/login")).await.status, 401, "the success has cleared the count");
    }
    let spellings = [
        "/auth/login",
        "/auth/login?next=/",
        "/AUTH/Login/",
        "//auth//login//",
        "/auth/login.json",
        "/auth;a/login;b",
        "/auth/%6cogin",
        "/x/../auth/login",
        "/auth/x/..;/login",
        "/auth/login/x/..;/",
        "/tenants/a/token",
        "/tenants/%ff/to%E2%84%AAen",
    ];
    for path in spellings.iter().chain(further_spellings) {
        assert_eq!(site.send(&guess(path)).await.status, 429, "{path}");
    }

    let large = |path| Request::post(path).form(&"a".repeat(17_000));
    assert_eq!(site.send(&large("/auth/login")).await.status, 413);
    for path in ["/upload", "/auth/logins", "/auth/login/history", "/upload?next=%2Fauth%2Flogin"] {
        assert_eq!(site.admitted(1, &large(path)).await, 1, "{path}");
    }
    assert_eq!(site.service.metric("edgeward_gaps_total", &[]).await, 0);
}
