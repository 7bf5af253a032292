//! The `api-plans` preset, and the headers that tell a customer where they stand.

use edgeward::policy::presets;
use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitRequest;
use serde_json::json;

use crate::support::StoreKind::Redis;
use crate::support::*;

fn preset() -> &'static str {
    presets::ALL.iter().find(|preset| preset.name == "api-plans").unwrap().text
}

fn on_plan(user: &str, plan: &str, path: &str) -> Request {
    Request::get(path).bearer(&token::with_claims(json!({"sub": user, "plan": plan})))
}

#[tokio::test]
async fn the_plan_in_a_verified_token_sets_the_rate() {
    let site = Site::start(Redis, preset()).await;
    assert_eq!(site.admitted(61, &on_plan("ann", "free", "/")).await, 60);
    assert_eq!(site.admitted(601, &on_plan("bob", "pro", "/")).await, 600);

    let forged = token::signed_by(b"another key", json!({"sub": "eve", "plan": "pro"}));
    for (request, limit) in [
        (on_plan("cy", "platinum", "/"), 60),
        (Request::get("/").bearer(&token::for_user("di")).header("plan", "pro"), 60),
        (Request::get("/").bearer(&forged), 30),
    ] {
        assert_eq!(site.send(&request).await.number("ratelimit-limit"), Some(limit));
    }
}

#[tokio::test]
async fn each_plan_caps_open_streams() {
    let site = Site::start(Redis, preset()).await;
    for (plan, cap) in [("free", 2), ("pro", 50)] {
        let (request, mut sockets) = (on_plan(plan, plan, "/ws"), Vec::new());
        for _ in 0..cap {
            sockets.push(site.open_websocket(&request).await.unwrap());
        }
        assert_eq!(site.send(&request).await.code(), "too_many_open", "{plan}");
    }
}

#[tokio::test]
async fn the_monthly_quota_ends_with_the_calendar_month() {
    let site = Site::start(Redis, preset()).await;
    for (plan, a_minute, a_month) in [("free", 50, 10_000), ("pro", 500, 1_000_000)] {
        // Late in February 2100, which has 28 days.
        let march = service::START + (31 + 28) * DAY;
        site.service.clock.set(march - 3 * DAY);
        let caller = Facts::get("/").with("subject", plan).with("issuer", "lab").with("plan", plan);
        let call =
            RateLimitRequest { domain: "edge".into(), descriptors: vec![caller.descriptor()], hits_addend: a_minute };
        for _ in 0..a_month / a_minute {
            assert!(site.service.call(call.clone()).await.unwrap().passed());
            site.service.clock.advance(MINUTE);
        }
        site.service.clock.set(march - HOUR);
        let refusal = site.send(&on_plan(plan, plan, "/")).await;
        assert_eq!((refusal.status, refusal.retry_after()), (429, Some(3600)));
        assert_eq!(refusal.number("ratelimit-limit"), Some(a_month.into()));
        site.service.clock.set(march);
        assert_eq!(site.send(&on_plan(plan, plan, "/")).await.status, 200);
    }
}

#[tokio::test]
async fn each_header_style_reaches_the_client_alone() {
    let ietf = [("ratelimit-policy", r#""anonymous";q=30;w=60"#), ("ratelimit", r#""anonymous";r=0;t=60"#)];
    for (style, expected) in [("ietf", &ietf[..]), ("none", &[])] {
        let site = Site::start(Redis, &format!("{}\nheaders: {style}", preset())).await;
        assert_eq!(site.admitted(29, &Request::get("/")).await, 29);
        for (status, retry_after) in [(200, None), (429, Some(60))] {
            let response = site.send(&Request::get("/")).await;
            let headers = response.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
            assert_eq!(headers.filter(|(name, _)| name.starts_with("ratelimit")).collect::<Vec<_>>(), expected);
            assert_eq!((response.status, response.retry_after()), (status, retry_after));
        }
    }
}

#[tokio::test]
async fn a_retry_passes_after_the_longer_of_two_waits_and_no_sooner() {
    let policy = "domain: edge
limits:
  - {name: minute, key: ip, rate: 2/min}
  - {name: hour, key: ip, rate: 2/hour}";
    let (site, request) = (Site::start(Redis, policy).await, Request::get("/"));
    site.service.clock.advance(10 * MINUTE + 500);
    assert_eq!(site.admitted(2, &request).await, 2);
    assert_eq!(site.send(&request).await.retry_after(), Some(3000));
    site.service.clock.advance(2999 * SECOND);
    assert_eq!(site.send(&request).await.retry_after(), Some(1));
    site.service.clock.advance(SECOND);
    assert_eq!(site.send(&request).await.status, 200);
}
