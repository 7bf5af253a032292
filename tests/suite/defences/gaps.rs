//! A control that is missing announces itself, and one that works stays quiet.

use super::*;
use crate::support::envoy::EnvoyConfig;

on_both_stores!(
    a_login_that_envoy_does_not_check_is_reported,
    checks_without_outcomes_are_reported,
    a_login_that_never_fails_is_reported,
    a_login_whose_redirects_never_succeed_is_reported,
    tokens_that_nobody_verifies_are_reported,
    an_unknown_domain_is_reported_and_its_logins_stay_defended,
    an_unknown_label_is_reported,
    a_damaged_report_is_reported_and_clears_nothing,
);

/// Long enough, in requests and on the clock, for any streak to become suspect.
async fn keep_sending(site: &Site, request: impl Fn(usize) -> Request) {
    for number in 0..25 {
        site.send(&request(number)).await;
        site.service.clock.advance(SECOND);
    }
}

async fn assert_only_gap(service: &Service, kind: &str) {
    eventually(kind, async || gap(service, kind).await > 0).await;
    let scrape = service.scrape().await;
    assert_eq!(scrape.sum("edgeward_gaps_total", &[]), scrape.sum("edgeward_gaps_total", &[("kind", kind)]));
}

async fn a_login_that_envoy_does_not_check_is_reported(store: StoreKind) {
    let site = Site::start(store, &login_policy(&["when: {paths: [/sign-in]}"])).await;
    keep_sending(&site, |_| Request::post("/sign-in").form("email=bob")).await;
    assert_only_gap(&site.service, "login_unchecked").await;
}

async fn checks_without_outcomes_are_reported(store: StoreKind) {
    let unwired = EnvoyConfig::default().edit("path: [{key: attempt}]", "path: [{key: misspelt}]");
    let site = Site::around(Service::start(store, &login_policy(&[])).await, unwired).await;
    keep_sending(&site, |number| Request::login(&number.to_string(), RIGHT_PASSWORD)).await;
    assert_only_gap(&site.service, "no_outcomes").await;
}

async fn a_login_that_never_fails_is_reported(store: StoreKind) {
    let site = Site::start(store, &login_policy(&["failure: {status: [403]}"])).await;
    keep_sending(&site, |_| Request::login(BOB, "guess")).await;
    assert_only_gap(&site.service, "never_fails").await;
}

async fn a_login_whose_redirects_never_succeed_is_reported(store: StoreKind) {
    let policy = login_policy(&["failure: {location: /signin}", "success: {status: 303}"]);
    let welcome = |number: usize| {
        Request::login(&number.to_string(), "").answered_with(303).answered_with_header("location", "/")
    };
    let site = Site::start(store, &policy).await;
    keep_sending(&site, welcome).await;
    site.wait_for_outcomes(25).await;
    assert_eq!(site.service.metric("edgeward_gaps_total", &[]).await, 0);

    let stale = EnvoyConfig::generated(&login_policy(&[]), &[]);
    let site = Site::around(Service::start(store, &policy).await, stale).await;
    keep_sending(&site, welcome).await;
    assert_only_gap(&site.service, "never_succeeds").await;
}

async fn tokens_that_nobody_verifies_are_reported(store: StoreKind) {
    let site = Site::start(store, BUILT_IN).await;
    let foreign = token::signed_by(b"a key that Envoy does not have....", serde_json::json!({"sub": "bob"}));
    keep_sending(&site, |_| Request::get("/api").bearer(&foreign)).await;
    assert_only_gap(&site.service, "unverified_bearer").await;
}

#[test]
fn a_form_login_without_its_success_is_warned_of() {
    let remarks =
        |settings| edgeward::policy::Policy::from_text("policy", &login_policy(settings)).unwrap().remarks.len();
    assert_eq!([remarks(&["failure: {status: 200}"]), remarks(&["failure: {location: /signin}"])], [1, 1]);
    assert_eq!([remarks(&["failure: {status: 200}", "success: {status: 303}"]), remarks(&[])], [0, 0]);
}

async fn an_unknown_domain_is_reported_and_its_logins_stay_defended(store: StoreKind) {
    let service = Service::start(store, &login_policy(&[])).await;
    assert!(service.ask_in("egde", &Facts::get("/")).await.passed());
    assert_eq!(gap(&service, "unknown_domain").await, 1);
    assert_eq!(guesses_left(&service, &Check { domain: Some("egde".into()), ..Check::login(BOB) }).await, 3);
    assert_eq!(gap(&service, "unknown_domain").await, 5);
}

async fn an_unknown_label_is_reported(store: StoreKind) {
    let service = Service::start(store, BUILT_IN).await;
    for label in ["costly", "cotsly"] {
        service.ask(&Facts::get("/").label(label)).await;
    }
    assert_eq!(gap(&service, "unknown_label").await, 1);
}

async fn a_damaged_report_is_reported_and_clears_nothing(store: StoreKind) {
    let service = Service::start(store, &login_policy(&[])).await;
    fail(&service, 2, &Check::login(BOB)).await;
    let reply = service.check(&Check::login(BOB)).await;
    service.report(&reply.attempt()[..reply.attempt().len() - 4], 200).await;
    assert_only_gap(&service, "unreadable_report").await;
    service.clock.advance(30 * SECOND);
    assert_eq!(guesses_left(&service, &Check::login(BOB)).await, 0);
}

#[tokio::test]
async fn a_second_replica_without_redis_is_reported() {
    let mut service = Service::start(StoreKind::Memory, &login_policy(&[])).await;
    service.add_replica().await;
    service.replica(1).report(service.check(&Check::login(BOB)).await.attempt(), 401).await;
    assert_only_gap(&service, "foreign_report").await;
}

#[tokio::test]
async fn replicas_that_each_see_one_kind_of_call_raise_no_alarm() {
    let service = Service::with_policy(&login_policy(&[])).replicas(3).start().await;
    for number in 0..45 {
        service.replica(0).ask(&Facts::post("/auth/login")).await;
        let reply = service.replica(1).check(&Check::login(&number.to_string())).await;
        service.replica(2).report(reply.attempt(), if number % 9 == 0 { 401 } else { 422 }).await;
        service.clock.advance(SECOND);
    }
    assert_eq!(service.metric("edgeward_gaps_total", &[]).await, 0);
}
