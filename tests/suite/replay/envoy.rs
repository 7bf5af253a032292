//! A real Envoy enforces a policy on the real clock and logs. Replay of that log must find the same refusals.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use edgeward::clock::Clock;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::sleep;

use super::{refused, replay, rule};
use crate::support::envoy::{EnvoyConfig, generate};
use crate::support::http::Response;
use crate::support::*;

/// Only `second` can change its mind while the test runs.
const BY_ADDRESS: &str = "domain: edge
block: [{paths: [/blocked]}]
exempt: [{paths: [/bucket/free]}]
concurrency: [{name: open, when: {paths: [/slow]}, key: ip, max: 2, ttl: 10m}]
signups: [{name: register, when: {paths: [/register]}, rate: 2/hour}]
logins:
  - name: login
    when: {paths: [/auth/login]}
    account: {field: email}
    failure: {status: [401]}
    per_ip: {after: 3, lock_for: 1h}
limits:
  - {name: second, when: {paths: [/second]}, key: ip, rate: 3/s}
  - {name: bucket, when: {paths: [/bucket/**]}, key: ip, rate: 1/hour, algorithm: token_bucket, burst: 4}
  - {name: sliding, when: {hosts: [api.test]}, key: all, rate: 5/day, algorithm: sliding_window}
";

const BY_OTHER_FACTS: &str = "  - name: free
    when: {labels: [reports], caller: authenticated}
    unless: {facts: {plan: [pro]}}
    key: principal
    rate: 2/day
    algorithm: sliding_window
  - {name: budget, when: {paths: [/spend]}, key: subject, rate: 100/day, algorithm: sliding_window, cost: {fact: tokens}, charge: after}
  - {name: handshakes, when: {upgrade: true}, key: ip, rate: 1/day, algorithm: sliding_window}
facts:
  identity: {claim: unique_name}
  plan: {claim: plan}
  tokens: {response_header: x-tokens-used}
";

const CALLBACK: &str = "logins:
  - name: callback
    when: {methods: [GET], paths: [/callback]}
    failure: {status: [302], location: [/denied]}
    success: {status: [302], cookie: session}
    per_ip: {after: 2, lock_for: 1h}
";

struct Logged {
    site: Site,
    policy: String,
    folder: TempDir,
    /// For each caller of `second`: its refusals, and its requests that were under way as a second ended.
    seconds: BTreeMap<String, (u64, u64)>,
}

impl Logged {
    async fn start(policy: String, in_default_format: bool) -> Self {
        let folder = TempDir::new().unwrap();
        let log = format!("--access-log={}/access.log", folder.path().display());
        let jwks = concat!("--jwks=", env!("CARGO_MANIFEST_DIR"), "/envoy/demo/jwks.json");
        let flags = [jwks, "--issuer=lab", "--label=reports=/reports", "--websocket=/ws", &log];
        let mut text = generate("envoy", &policy, &flags);
        if in_default_format {
            let is_of_format =
                |line: &&str| line.ends_with("_format:") || line.ends_with("%'") || line.ends_with("%\"");
            text = text.lines().filter(|line| !is_of_format(line)).map(|line| format!("{line}\n")).collect();
        }
        let config =
            EnvoyConfig::written(text).edit("access_log_flush_interval: 10s", "access_log_flush_interval: 0.6s");
        let site = Site::around(Service::with_policy(&policy).real_clock().start().await, config).await;
        Self { site, policy, folder, seconds: BTreeMap::new() }
    }

    async fn send_by_address(&mut self) {
        let site = &self.site;
        let slow = Request::get("/slow").source(2).held();
        let open = [slow.begin(site.envoy.address()).await, slow.begin(site.envoy.address()).await];
        eventually("both are open", async || site.application.reached() == 2).await;
        assert_eq!(site.send(&slow).await.status, 429);

        // Over several windows, while the two stay open, so that their lines come out of order.
        for turn in 0..80 {
            let (host, began) = (2 + u8::from(turn % 4 == 0), Clock::system().now());
            let request = Request::get("/second").header("x-forwarded-for", format!("203.0.113.{turn}"));
            let status = site.send(&request.source(host)).await.status;
            let (refusals, in_doubt) = self.seconds.entry(format!("ip=127.0.0.{host}")).or_default();
            *refusals += u64::from(status == 429);
            *in_doubt += u64::from(began / SECOND != Clock::system().now() / SECOND);
            sleep(Duration::from_millis(if turn < 20 { 0 } else { 35 })).await;
        }
        site.application.release();
        for stream in open {
            assert_eq!(Response::read(stream).await.status, 200);
        }

        let agent = Request::get("/Bucket//a?q=x").header("user-agent", b"a \"quoted\" \xff agent");
        assert_eq!(site.admitted(6, &agent.source(4)).await, 4);
        assert_eq!(site.admitted(2, &Request::get("/bucket/free").source(4)).await, 2);
        assert_eq!(site.admitted(8, &Request::get("/").header("host", "API.test:80").source(5)).await, 5);
        assert_eq!(site.send(&Request::get("/blocked").source(6)).await.status, 403);
        for (answer, status) in [(422, 422), (201, 201), (422, 422), (201, 201), (201, 429)] {
            assert_eq!(site.attempt(&Request::post("/register").answered_with(answer).source(7)).await.status, status);
        }
        let passwords = [("a", 401), (RIGHT_PASSWORD, 200), ("b", 401), ("c", 401), (RIGHT_PASSWORD, 429), ("d", 429)];
        for (user, (password, status)) in passwords.into_iter().enumerate() {
            assert_eq!(site.attempt(&Request::login(&format!("user-{user}"), password).source(8)).await.status, status);
        }
    }

    /// Replays the log, and checks what `send_by_address` did.
    async fn replay(&self) -> Value {
        self.site.send(&Request::get("/last").source(9)).await;
        let log = || fs::read(self.folder.path().join("access.log")).unwrap();
        // Envoy writes its log every ten seconds, or when it has this much.
        let filler = Request::get(format!("/{}", "x".repeat(40_000))).source(9);
        self.site.admitted(3, &filler).await;
        eventually("the log is written", async || String::from_utf8_lossy(&log()).contains("/last")).await;
        let report = replay(&self.policy, log(), &[]);

        assert_eq!(refused(&report, "open"), [("ip=127.0.0.2", 1)]);
        assert_eq!(refused(&report, "bucket"), [("ip=127.0.0.4", 2)]);
        assert_eq!(refused(&report, "sliding"), [("all", 3)]);
        assert_eq!(refused(&report, "block"), [("ip=127.0.0.6", 1)]);
        assert_eq!(refused(&report, "register"), [("ip=127.0.0.7", 1)]);
        assert_eq!(refused(&report, "login"), [("ip=127.0.0.8", 2)]);
        assert_eq!(rule(&report, "second")["result"]["met"], 80);
        assert!(report["log"]["skipped"]["repeated"]["lines"].as_u64() >= Some(2), "{report:#}");
        assert_eq!(rule(&report, "open")["result"]["met"], 3, "a stream that is logged at intervals is one request");

        // The log has the start of a request, and the decision came later. That matters only across a window's end,
        // where it moves one request from one window to another.
        let predicted: BTreeMap<_, _> = refused(&report, "second").into_iter().collect();
        for (caller, (refusals, in_doubt)) in &self.seconds {
            let predicted = predicted.get(caller.as_str()).copied().unwrap_or(0);
            assert!(predicted.abs_diff(*refusals) <= *in_doubt, "{caller}: {predicted}, not {refusals} ± {in_doubt}");
        }
        let in_doubt: u64 = self.seconds.values().map(|(_, in_doubt)| in_doubt).sum();
        let [by_policy, in_log, in_both] =
            ["refused", "refused_in_log", "refused_in_both"].map(|total| report[total].as_u64().unwrap());
        assert!(by_policy + in_log - 2 * in_both <= 2 * in_doubt, "not the same requests: {report:#}");
        report
    }
}

#[tokio::test]
async fn the_default_format_gives_the_refusals_that_happened() {
    let mut logged = Logged::start(BY_ADDRESS.into(), true).await;
    logged.send_by_address().await;
    let report = logged.replay().await;
    assert_eq!(report["log"]["formats"], json!(["envoy"]));
}

#[tokio::test]
async fn the_generated_format_gives_the_refusals_that_happened_under_every_fact() {
    let mut logged = Logged::start(BY_ADDRESS.replace("logins:\n", CALLBACK) + BY_OTHER_FACTS, false).await;
    logged.send_by_address().await;
    let site = &logged.site;
    for (user, plan, admitted) in [("ann", "free", 2), ("bob", "pro", 5)] {
        let token = token::with_claims(json!({"sub": "1", "unique_name": user, "plan": plan}));
        assert_eq!(site.admitted(5, &Request::get("/reports").bearer(&token).source(2)).await, admitted);
    }
    assert!(site.open_websocket(&Request::get("/ws").source(2)).await.is_ok());
    assert_eq!(site.open_websocket(&Request::get("/ws").source(2)).await.err().unwrap().status, 429);
    let callback = Request::get("/callback").answered_with(302).source(2);
    let denied = callback.clone().answered_with_header("location", "/denied");
    let welcome = callback.answered_with_header("location", "/").answered_with_header("set-cookie", "session=1");
    for (request, status) in [(&denied, 302), (&welcome, 302), (&welcome, 302), (&denied, 302), (&welcome, 429)] {
        assert_eq!(site.attempt(request).await.status, status);
    }
    let spend = Request::get("/spend").bearer(&token::for_user("cy")).answered_with_header("x-tokens-used", "100");
    assert_eq!(site.send(&spend.clone().source(2)).await.status, 200);
    // Under the same key, but past Envoy and so not in the log. It has no release, and so costs nothing.
    let probe = Facts::get("/spend").with("subject", "id-of-cy").with("issuer", "lab");
    eventually("the cost is charged", async || site.service.admitted(1, &probe).await == 0).await;
    assert_eq!(site.send(&spend.source(2)).await.status, 429);

    let report = logged.replay().await;
    assert_eq!(refused(&report, "free"), [("identity=ann issuer=lab", 3)]);
    assert_eq!(refused(&report, "handshakes"), [("ip=127.0.0.2", 1)]);
    assert_eq!(refused(&report, "callback"), [("ip=127.0.0.2", 1)]);
    assert_eq!(refused(&report, "budget"), [("subject=id-of-cy issuer=lab", 1)]);
    let lacking = report["rules"].as_array().unwrap().iter().flat_map(|rule| rule["lacks"].as_array().unwrap());
    assert_eq!(lacking.map(|lack| &lack["fact"]).collect::<Vec<_>>(), ["account"]);
}

#[test]
fn the_generated_format_has_no_secret() {
    let policy = "domain: edge
facts: {key: {header: x-key, secret: true}, tenant: {header: x-tenant}}
limits: [{name: a, key: [key, tenant], rate: 1/s}]";
    let text = generate("envoy", policy, &["--access-log=/dev/stdout"]);
    assert!(text.contains("%REQ(x-tenant)%") && !text.contains("REQ(x-key)"), "{text}");
}
