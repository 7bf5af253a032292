//! The official ALTCHA widget on the demo's login page, in a real browser.

use std::process::Command;

use crate::support::browser::Browser;
use crate::support::envoy::{Envoy, EnvoyConfig};
use crate::support::process::{Port, Process};
use crate::support::{Request, Service, StoreKind};

const POLICY: &str = "
domain: edge
logins:
  - name: login
    when: {paths: [/auth/login]}
    account: {field: email}
    failure: {status: [401]}
    challenge: {path: /auth/challenge, after: 0}
";

#[tokio::test]
async fn the_widget_solves_a_challenge_that_logs_in_once() {
    let port = Port::reserve();
    let mut demo = Command::new("python3");
    demo.current_dir(env!("CARGO_MANIFEST_DIR")).args(["-B", "envoy/demo/app.py", "--altcha-dir", ".tools/altcha"]);
    let mut demo = Process::spawn(demo.args(["--port", &port.number().to_string()]));
    demo.wait_until_listening(port.address()).await;
    let service = Service::start(StoreKind::Memory, POLICY).await;
    let envoy = Envoy::start(EnvoyConfig::default(), &service.grpc_addresses(), port.address()).await;
    let widget = Request::get("/altcha.js").send(envoy.address()).await;
    assert_eq!(widget.status, 200, "the ALTCHA widget is missing: `make test` installs it");

    let browser = Browser::start().await;
    browser.open(&format!("http://{}/login", envoy.address())).await;
    let proof = browser.wait_for("document.forms[0].elements.altcha?.value").await;
    browser.type_into("#email", "alice@example.com").await;
    browser.type_into("#password", "correct horse").await;
    browser.click("#submit").await;
    let page = browser.wait_for("location.pathname == '/auth/login' && document.body.innerText").await;
    assert!(page.contains(r#""token""#), "{page}");

    let fields = [("email", "alice@example.com"), ("password", "correct horse"), ("altcha", &proof)];
    let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let again = Request::post("/auth/login").form(&form).send(envoy.address()).await;
    assert_eq!((again.status, again.code().as_str()), (403, "challenge_required"));
    for (result, count) in [("accepted", 1), ("replayed", 1), ("invalid", 0)] {
        assert_eq!(service.metric("edgeward_challenges_total", &[("result", result)]).await, count, "{result}");
    }
}
