//! `edgeward envoy`, in a real Envoy.

use std::fs;
use std::process::Command;

use edgeward::policy::presets;
use edgeward::proxy::audit::parse;
use tempfile::TempDir;

use super::{JWKS, POLICY, assert_enforced, guess};
use crate::binary::policy_file;
use crate::support::envoy::{EnvoyConfig, generate, program};
use crate::support::process::edgeward;
use crate::support::*;

async fn start(policy: &str, flags: &[&str]) -> Site {
    Site::around(Service::start(StoreKind::Memory, policy).await, EnvoyConfig::generated(policy, flags)).await
}

#[test]
fn the_examples_are_the_generators_output() {
    let (root, folder) = (env!("CARGO_MANIFEST_DIR"), TempDir::new().unwrap());
    let mut script = Command::new("bash");
    script.args(["envoy/generate.sh", env!("CARGO_BIN_EXE_edgeward")]).arg(folder.path()).current_dir(root);
    assert!(script.status().unwrap().success());
    for name in ["envoy.yaml", "behind-cdn.yaml", "behind-load-balancer.yaml"] {
        let shipped = fs::read_to_string(format!("{root}/envoy/{name}")).unwrap();
        assert!(shipped == fs::read_to_string(folder.path().join(name)).unwrap(), "{name}: run envoy/generate.sh");
    }
}

#[tokio::test]
async fn each_kind_of_rule_holds_and_only_defended_paths_are_checked() {
    let flags = [JWKS, "--issuer=lab", "--label=costly=/export/**", "--websocket=/ws"];
    assert_enforced(&start(POLICY, &flags).await, &[]).await;
}

#[tokio::test]
async fn every_preset_limits_and_locks_out_behind_its_own_configuration() {
    for preset in presets::ALL {
        let site = start(preset.text, &[JWKS, "--issuer=lab"]).await;
        let as_plan =
            |plan| Request::get("/").bearer(&token::with_claims(serde_json::json!({"sub": plan, "plan": plan})));
        let django = Request::post("/admin/login/").form("username=ann&password=wrong").answered_with(200);
        let (limited, limit, lockout) = match preset.name {
            "default" => (Request::get("/hubs/chat"), 60, Some((guess("/auth/login"), 5))),
            "single-server" => {
                (Request::post("/auth/register").form("a=b").answered_with(400), 10, Some((guess("/auth/login"), 3)))
            }
            "public-api" => {
                (Request::get("/oauth2/x"), 10, Some((Request::get("/oauth2/callback").answered_with(401), 5)))
            }
            "api-plans" => (as_plan("free"), 60, None),
            "django" => (Request::post("/accounts/password_reset/"), 30, Some((django, 5))),
            other => panic!("say how to reach the limits of {other}"),
        };
        for _ in 0..=limit {
            site.send(&limited.clone().source(2)).await;
            // A sign-up that is still open would bring a challenge.
            if preset.name == "single-server" {
                site.wait_for_outcomes(site.application.reached() as u64).await;
            }
        }
        assert_eq!(site.application.reached(), limit, "{}", preset.name);
        let Some((guess, allowed)) = lockout else {
            assert_eq!(site.send(&as_plan("pro")).await.remaining(), Some(599));
            continue;
        };
        let before = site.application.reached();
        for _ in 0..=allowed {
            site.attempt(&guess).await;
        }
        assert_eq!(site.application.reached() - before, allowed, "{}", preset.name);
    }
}

#[test]
fn a_policy_gets_only_what_it_needs() {
    let text = generate("envoy", "domain: edge\nlimits: [{name: cap, key: ip, rate: 1/s}]", &[JWKS, "--issuer=lab"]);
    assert_eq!(text.matches("- name: envoy.filters.http.").count(), 2, "{text}");
    for absent in ["apply_on_stream_done", "access_log", "local_reply_config", "safe_regex", "bearer", "origin"] {
        assert!(!text.contains(absent), "{absent}");
    }
    assert!(text.contains(" timeout: 0.25s"));
    assert!(generate("envoy", BUILT_IN, &[]).contains(" timeout: 1.5s"));
    let brief = "domain: edge\nconcurrency: [{name: open, key: all, max: 1, ttl: 6s}]";
    assert!(generate("envoy", brief, &[]).contains("access_log_flush_interval: 2s"));
}

#[tokio::test]
async fn declared_facts_arrive_whatever_they_are_called() {
    let policy = r##"domain: "a: 'b' #c\n}"
facts:
  "no": {header: x-key}
  "c'}": {cookie: sid}
  "12": {query: "k"}
  "q:#": {claim: "https://example.com/org"}
  location: {response_header: x-used}
limits:
  - {name: header, key: "no", rate: 1/min}
  - {name: cookie, key: "c'}", rate: 1/min}
  - {name: query, key: "12", rate: 1/min}
  - {name: claim, key: "q:#", rate: 1/min}
  - {name: budget, when: {paths: [/spend]}, key: all, rate: 50/min, cost: {fact: location}, charge: after}
logins:
  - name: login
    when: {paths: ["/o'k/(a+b)/@me/Вход/a-long-segment-that-takes-the-regex-past-its-usual-size"]}
    account: {field: email}
    failure: {status: [401]}
    lockout: {after: 1, lock_for: 1m}
"##;
    let site = start(policy, &[JWKS, "--issuer=lab"]).await;
    for value in ["a", "b"] {
        let claim = token::with_claims(serde_json::json!({"https://example.com/org": value}));
        for request in [
            Request::get("/").header("x-key", value),
            Request::get("/").header("cookie", format!("other=1; sid={value}")),
            Request::get(format!("/?k={value}")),
            Request::get("/").bearer(&claim),
        ] {
            assert_eq!(site.admitted(2, &request).await, 1);
        }
    }
    site.send(&Request::get("/spend").answered_with_header("x-used", "50")).await;
    let free = Request::get("/spend").answered_with_header("x-used", "0");
    eventually("the budget is spent", async || site.send(&free).await.status == 429).await;

    let end = "%D1%85%D0%BE%D0%B4/a-long-segment-that-takes-the-regex-past-its-usual-size";
    assert_eq!(site.attempt(&guess(&format!("/o'k/(a+b)/@me/%D0%92{end}"))).await.status, 401);
    assert_eq!(site.send(&guess(&format!("/o%27k/%28a%2Bb%29/%40me/%d0%b2{end}"))).await.status, 429);
}

#[tokio::test]
async fn a_route_has_the_labels_around_it_and_an_exemption_needs_its_exact_spelling() {
    let policy = "domain: edge
exempt: [{labels: [internal]}]
limits:
  - {name: api, when: {labels: [api]}, key: ip, rate: 2/min}
  - {name: costly, when: {labels: [costly]}, key: ip, rate: 3/min}
signups: [{name: join, when: {paths: [/api/join]}, key: ip, rate: 10/hour}]";
    let site =
        start(policy, &["--label=api=/api/**", "--label=costly=/api/export", "--label=internal=/api/own/**"]).await;
    for (source, (path, admitted)) in
        (2..).zip([("/api/export", 2), ("/api/join", 2), ("/api/own/a", 4), ("/api/OWN/a", 2)])
    {
        assert_eq!(site.admitted(4, &Request::post(path).form("a=b").source(source)).await, admitted, "{path}");
    }
    assert_eq!(site.service.metric("edgeward_decisions_total", &[("rule", "costly"), ("result", "admitted")]).await, 2);
}

#[tokio::test]
async fn logins_fail_closed_unless_the_flag_opens_them() {
    for (flags, status) in [(&[][..], 503), (&["--fail-open"][..], 401)] {
        let mut site = start(BUILT_IN, flags).await;
        site.service.replicas.remove(0).stop().await;
        assert_eq!(site.send(&guess("/auth/login")).await.status, status);
    }
}

#[test]
fn envoy_accepts_names_ipv6_and_a_remote_jwks() {
    let authority = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let authority = policy_file(&authority.cert.pem());
    let flags = ["--service=localhost:8081", "--upstream=[::1]:80", "--listen=[::1]:10000", "--audience=api"];
    let tokens = ["--jwks=https://localhost/keys", "--issuer=https://localhost", "--jwks-ca", &authority.path];
    let config = policy_file(&generate("envoy", BUILT_IN, &[flags, tokens].concat()));
    let output = Command::new(program()).args(["--mode", "validate", "--config-path", &config.path]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_fragments_are_the_pieces_of_the_whole() {
    let print = |flags: &[&str]| parse(&generate("envoy", POLICY, flags)).unwrap().remove(0);
    let (whole, pieces) = (print(&[]), print(&["--fragments"]));
    let manager = &whole["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"];
    for (field, value) in pieces["http_connection_manager"].as_object().unwrap() {
        assert_eq!(manager[field], *value);
    }
    for (all, piece) in [
        (&manager["http_filters"], "http_filters"),
        (&manager["route_config"]["virtual_hosts"][0]["routes"], "routes"),
        (&whole["static_resources"]["clusters"], "clusters"),
    ] {
        assert_eq!(all.as_array().unwrap().split_last().unwrap().1, pieces[piece].as_array().unwrap());
    }
}

#[test]
fn what_is_left_unenforced_is_a_warning_and_a_bad_flag_an_error() {
    let run = |arguments: &[&str]| {
        let output = edgeward(arguments).output().unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    let (is_ok, warnings) = run(&["envoy"]);
    assert!(is_ok && warnings.contains("label \"costly\"") && warnings.contains("add --jwks"), "{warnings}");
    for (arguments, fix) in [
        (&["envoy", "--upstream=app"][..], "HOST:PORT"),
        (&["envoy", "--label=costly=export"][..], "begin with a slash"),
        (&["envoy", "--domain=other"][..], "[\"edge\"]"),
        (&["envoy", "--client-header=x-real-ip"][..], "--trusted-network"),
        (&["envoy-gateway", "--label=costly=a/b')]"], "LABEL=NAMESPACE/NAME"),
    ] {
        let (is_ok, error) = run(arguments);
        assert!(!is_ok && error.contains(fix), "{error}");
    }
}
