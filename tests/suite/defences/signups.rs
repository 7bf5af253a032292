//! Only so many registrations succeed.

use futures_util::future::join_all;

use super::*;
use crate::support::envoy::EnvoyConfig;

on_both_stores!(
    the_eleventh_sign_up_of_an_hour_never_arrives,
    a_form_mistake_does_not_use_up_the_allowance,
    only_an_error_gives_the_count_back_and_only_once,
    each_sign_up_is_kept_for_the_whole_window,
    a_sign_up_without_an_address_passes_and_is_not_counted,
    a_shadow_sign_up_rule_counts_and_reports_but_admits,
);

pub fn signup_policy(settings: &str) -> String {
    format!("domain: edge\nsignups:\n  - {{name: register, when: {{paths: [/auth/register]}}, key: ip, {settings}}}\n")
}

fn register() -> Check {
    Check::post("/auth/register")
}

async fn the_eleventh_sign_up_of_an_hour_never_arrives(store: StoreKind) {
    let site = Site::start(store, BUILT_IN).await;
    let request = Request::post("/auth/register").form("email=new").answered_with(201);
    assert_eq!(guesses_left_at(&site, &request).await, 10);
    let refusal = site.send(&request).await;
    assert_eq!((refusal.status, &*refusal.code(), refusal.retry_after()), (401, "signup_limit", Some(3_600)));
    assert_eq!(site.send(&Request::post("/auth/Register.json")).await.code(), "signup_limit");
    assert_eq!(site.attempt(&request.source(2)).await.status, 201);
}

async fn a_form_mistake_does_not_use_up_the_allowance(store: StoreKind) {
    let site = Site::start(store, &signup_policy("rate: 1/day")).await;
    for (answer, status) in [(422, 422), (409, 409), (201, 201), (201, 429)] {
        assert_eq!(site.attempt(&Request::post("/auth/register").answered_with(answer)).await.status, status);
    }
}

async fn only_an_error_gives_the_count_back_and_only_once(store: StoreKind) {
    let service = Service::start(store, &signup_policy("rate: 5/hour")).await;
    service.attempt(&register(), 302).await;
    service.ask(&Facts::outcome(service.check(&register()).await.attempt())).await;
    assert!(service.check(&register()).await.passed());
    let mistake = service.check(&register()).await;
    for _ in 0..3 {
        service.report(mistake.attempt(), 400).await;
    }
    let shown_again = Facts::outcome(service.check(&register()).await.attempt()).with("status", "200");
    service.ask(&shown_again.with("result", "failure")).await;
    service.clock.advance(MINUTE);
    assert_eq!(passes_with(&service, &register(), 201).await, 2);
}

async fn each_sign_up_is_kept_for_the_whole_window(store: StoreKind) {
    let service = Service::start(store, &signup_policy("rate: 3/45m")).await;
    service.attempt(&register(), 201).await;
    service.clock.advance(30 * MINUTE);
    for (wait, passes) in [(0, 2), (15 * MINUTE - 1, 0), (1, 1), (30 * MINUTE - 1, 0), (1, 2)] {
        service.clock.advance(wait);
        assert_eq!(passes_with(&service, &register(), 201).await, passes);
    }
}

async fn a_sign_up_without_an_address_passes_and_is_not_counted(store: StoreKind) {
    let service = Service::start(store, &signup_policy("rate: 1/hour")).await;
    for ip in [None, None, Some(String::new()), Some(String::new())] {
        let reply = service.check(&Check { ip, ..register() }).await;
        assert!(reply.passed() && reply.metadata.is_empty(), "{reply:?}");
    }
    assert_eq!(gap(&service, "no_client_address").await, 4);
}

async fn a_shadow_sign_up_rule_counts_and_reports_but_admits(store: StoreKind) {
    let service = Service::start(store, &signup_policy("rate: 2/hour, shadow: true")).await;
    assert_eq!(passes_with(&service, &register(), 201).await, UNLIMITED);
    let shadowed = service.metric("edgeward_decisions_total", &[("result", "shadow_refused")]).await;
    assert_eq!(shadowed, UNLIMITED as u64 - 2);
}

#[tokio::test]
async fn parallel_sign_ups_over_two_replicas_stay_within_the_rate() {
    let service = Service::with_policy(&signup_policy("rate: 3/hour")).replicas(2).start().await;
    let site = Site::around(service, EnvoyConfig::default()).await;
    let request = Request::post("/auth/register").answered_after_millis(100);
    join_all((0..30).map(|_| site.send(&request))).await;
    assert_eq!(site.application.reached(), 3);
}
