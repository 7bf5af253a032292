//! The built-in policy, as a visitor meets it through Envoy.

use futures_util::{SinkExt, StreamExt};
use serde_json::json;

use crate::support::StoreKind::Memory;
use crate::support::*;

on_both_stores!(the_301st_request_of_a_minute_is_refused, the_31st_login_from_an_address_is_refused);

async fn the_301st_request_of_a_minute_is_refused(store: StoreKind) {
    let site = Site::start(store, BUILT_IN).await;
    let alice = Request::get("/api/events").bearer(&token::for_user("alice"));
    site.service.clock.advance(15 * SECOND);

    let first = site.send(&alice).await;
    assert_eq!((first.status, first.remaining(), first.retry_after()), (200, Some(299), None));
    assert_eq!(site.admitted(299, &alice).await, 299);

    let refusal = site.send(&alice).await;
    assert_eq!((refusal.status, refusal.retry_after(), refusal.remaining()), (429, Some(45), Some(0)));
    assert_eq!(refusal.number("ratelimit-limit"), Some(300));
    assert_eq!(refusal.number("ratelimit-reset"), Some(45));
    assert_eq!(refusal.header("content-type"), Some("application/problem+json"));
    assert_eq!((refusal.json()["status"].as_u64(), &*refusal.code()), (Some(429), "rate_limited"));
    assert!(refusal.json()["title"].is_string());

    assert_eq!(site.send(&alice.clone().source(2)).await.status, 429);
    assert_eq!(site.send(&Request::get("/api/events").bearer(&token::for_user("bob"))).await.status, 200);
    site.service.clock.advance(45 * SECOND);
    assert_eq!(site.send(&alice).await.status, 200);
}

async fn the_31st_login_from_an_address_is_refused(store: StoreKind) {
    let site = Site::start(store, BUILT_IN).await;
    let spray = |victim: u32| Request::login(&format!("user{victim}@example.com"), "winter");
    for victim in 0..30 {
        assert_eq!(site.send(&spray(victim)).await.status, 401);
    }

    let refusal = site.send(&spray(30)).await;
    assert_eq!((refusal.status, &*refusal.code()), (429, "rate_limited"));
    assert_eq!(site.send(&spray(31).bearer(&token::for_user("alice"))).await.status, 429);
    assert_eq!(site.send(&Request::post("/auth/register").json(&json!({}))).await.status, 429);
    assert_eq!(site.application.reached(), 30);

    assert_eq!(site.admitted(40, &Request::post("/auth/refresh")).await, 40);
    assert_eq!(site.admitted(1, &spray(32).source(2)).await, 1);
}

#[tokio::test]
async fn a_thousand_anonymous_reads_pass() {
    let site = Site::start(Memory, BUILT_IN).await;
    assert_eq!(site.admitted(1000, &Request::get("/api/events")).await, 1000);
    assert_eq!(site.service.metric("edgeward_calls_total", &[]).await, 1000);
}

#[tokio::test]
async fn routes_are_exempt_by_path_or_label_and_never_by_content_type() {
    let site = Site::start(Memory, BUILT_IN).await;
    let alice = token::for_user("alice");
    assert_eq!(site.admitted(301, &Request::get("/api/events").bearer(&alice)).await, 300);

    let exempt = ["/health", "/health/ready", "/HEALTH", "/alive", "/.well-known/jwks.json", "/internal/jobs"];
    for path in exempt {
        let response = site.send(&Request::get(path).bearer(&alice)).await;
        assert_eq!((response.status, response.remaining()), (200, None), "{path}");
    }
    for path in ["/healthz", "/", "/api/v1/orders", "/health/../api/events", "/health/..;/api", "/api?/health"] {
        assert_eq!(site.send(&Request::get(path).bearer(&alice)).await.status, 429, "{path}");
    }

    let grpc = |path: &str| Request::post(path).bearer(&alice).body("application/grpc", "");
    assert_eq!(site.admitted(1, &grpc("/demo.Inventory/List")).await, 1);
    assert_eq!(site.admitted(1, &grpc("/api/events")).await, 0);
    assert_eq!(site.admitted(1, &grpc("/api/events").header("label", "grpc")).await, 0);
}

#[tokio::test]
async fn callers_without_a_valid_token_are_capped_on_the_hub_by_address() {
    let site = Site::start(Memory, BUILT_IN).await;
    let hub = Request::get("/hubs/chat");
    assert_eq!(site.admitted(61, &hub).await, 60);

    let forged = token::signed_by(b"not the key", json!({"unique_name": "mallory"}));
    assert_eq!(site.send(&hub.clone().bearer(&forged)).await.status, 429);
    assert_eq!(site.send(&hub.clone().header("x-forwarded-for", "198.51.100.9")).await.status, 429);
    assert_eq!(site.open_websocket(&hub).await.unwrap_err().status, 429);
    assert_eq!(site.send(&hub.clone().bearer(&token::for_user("alice"))).await.status, 200);

    let mut socket = site.open_websocket(&hub.source(2)).await.unwrap();
    socket.send("hello".into()).await.unwrap();
    assert_eq!(socket.next().await.unwrap().unwrap(), "hello".into());
}

#[tokio::test]
async fn a_labelled_route_gives_each_user_thirty_a_minute() {
    let site = Site::start(Memory, BUILT_IN).await;
    let by_name = token::for_user("alice");
    let by_subject = token::with_claims(json!({"sub": "alice"}));
    for token in [by_name, by_subject] {
        assert_eq!(site.admitted(31, &Request::get("/api/reports").bearer(&token)).await, 30);
        assert_eq!(site.send(&Request::get("/api/events").bearer(&token)).await.remaining(), Some(269));
    }
    assert_eq!(site.admitted(31, &Request::get("/api/reports")).await, 30);
}

#[tokio::test]
async fn without_edgeward_limits_fail_open_and_logins_fail_closed() {
    let mut site = Site::start(Memory, BUILT_IN).await;
    site.service.replicas.remove(0).stop().await;
    assert_eq!(site.send(&Request::get("/api/events")).await.status, 200);
    assert_eq!(site.send(&Request::login("alice@example.com", RIGHT_PASSWORD)).await.status, 503);
}

#[tokio::test]
async fn the_user_cap_is_shared_and_the_login_throttle_stays_in_each_replica() {
    let service = Service::with_policy(BUILT_IN).replicas(2).start().await;
    let alice = Facts::get("/api/events").user("alice");
    assert_eq!(service.replica(0).ask(&alice).await.remaining(), Some(299));
    assert_eq!(service.replica(1).ask(&alice).await.remaining(), Some(298));
    for replica in &service.replicas {
        assert_eq!(replica.admitted(31, &Facts::post("/auth/login")).await, 30);
    }
}

#[tokio::test]
async fn a_login_from_an_unknown_address_is_not_throttled() {
    let service = Service::start(Memory, BUILT_IN).await;
    assert_eq!(service.admitted(40, &Facts::post("/auth/login").without("remote_address")).await, 40);
}
