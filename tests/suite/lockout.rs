//! Wrong passwords lock an account, for longer each time.

use futures_util::future::join_all;

use crate::support::envoy::EnvoyConfig;
use crate::support::*;

/// The built-in login rule, without the cap on each address that would refuse first.
const POLICY: &str = "domain: edge
logins:
  - name: login
    when: {paths: [/auth/login]}
    account: {field: email}
    failure: {status: [401]}
    lockout: {after: 5, lock_for: 1s, max_lock: 300s, forget_after: 30m}
    known_sources: 30d
    refuse: {status: 401}";
const BOB: &str = "bob@example.com";

on_both_stores!(
    locks_double_from_one_second_to_five_minutes,
    a_success_clears_the_failures,
    an_outage_of_the_application_counts_for_nothing,
    the_doubling_never_overflows,
    a_refused_attempt_neither_counts_nor_lengthens_the_lock,
    failures_are_kept_for_the_full_time_after_the_last,
    spellings_of_an_account_share_one_count,
    json_and_forms_share_one_count,
    a_cut_body_is_refused_and_counts_for_nothing,
);

async fn fail(service: &Service, times: usize, account: &str) {
    for _ in 0..times {
        service.attempt(&Check::login(account), 401).await;
    }
}

/// The seconds for which the account is locked.
async fn lock_of(service: &Service, account: &str) -> u64 {
    let reply = service.check(&Check::login(account)).await;
    if reply.passed() {
        service.report(reply.attempt(), 503).await;
        return 0;
    }
    assert_eq!((reply.status, &*reply.code()), (401, "locked_out"));
    reply.retry_after().unwrap()
}

async fn locks_double_from_one_second_to_five_minutes(store: StoreKind) {
    let site = Site::start(store, BUILT_IN).await;
    for (failures, lock) in (1..).zip([0, 0, 0, 0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]) {
        assert_eq!(site.attempt(&Request::login(BOB, "guess")).await.status, 401);
        if lock > 0 {
            let refusal = site.send(&Request::login(BOB, RIGHT_PASSWORD)).await;
            assert_eq!((refusal.status, &*refusal.code(), refusal.retry_after()), (401, "locked_out", Some(lock)));
            site.service.clock.advance(lock * SECOND);
        }
        assert_eq!(site.application.reached(), failures);
    }
    assert_eq!(site.attempt(&Request::login(BOB, RIGHT_PASSWORD)).await.status, 200);
}

async fn a_success_clears_the_failures(store: StoreKind) {
    let site = Site::start(store, BUILT_IN).await;
    let guess = Request::login(BOB, "guess");
    for round in 1..=2 {
        for _ in 0..6 {
            site.attempt(&guess).await;
        }
        site.service.clock.advance(SECOND);
        assert_eq!(site.attempt(&Request::login(BOB, RIGHT_PASSWORD)).await.status, 200);
        assert_eq!(site.application.reached(), round * 6, "five guesses and the login");
    }
}

async fn an_outage_of_the_application_counts_for_nothing(store: StoreKind) {
    let site = Site::start(store, BUILT_IN).await;
    let guess = Request::login(BOB, "guess");
    for _ in 0..4 {
        site.attempt(&guess).await;
    }
    for _ in 0..10 {
        assert_eq!(site.attempt(&guess.clone().answered_with(503)).await.status, 503);
    }
    site.attempt(&guess).await;
    assert_eq!(site.application.reached(), 15);
    assert_eq!(site.send(&guess).await.retry_after(), Some(1));
}

#[tokio::test]
async fn of_a_hundred_parallel_guesses_over_two_replicas_five_reach_the_application() {
    let site = Site::around(Service::with_policy(POLICY).replicas(2).start().await, EnvoyConfig::default()).await;
    let guess = Request::login(BOB, "guess").answered_after_millis(300);
    let responses = join_all((0..100).map(|_| site.send(&guess))).await;
    assert_eq!(site.application.reached(), 5);
    assert_eq!(responses.iter().filter(|response| response.code() == "locked_out").count(), 95);
    for replica in &site.service.replicas {
        assert!(replica.scrape().await.sum("edgeward_decisions_total", &[("rule", "login")]) > 0);
    }
}

#[tokio::test]
async fn twenty_parallel_correct_logins_all_succeed() {
    let on_redis = Service::with_policy(BUILT_IN).replicas(2);
    for service in [Service::with_policy(BUILT_IN), on_redis] {
        let site = Site::around(service.start().await, EnvoyConfig::default()).await;
        let login = Request::login(BOB, RIGHT_PASSWORD).answered_after_millis(50);
        let responses = join_all((0..20).map(|_| site.send(&login))).await;
        assert!(responses.iter().all(|response| response.status == 200), "{responses:?}");
        site.wait_for_outcomes(20).await;
        assert_eq!(lock_of(&site.service, BOB).await, 0);
    }
}

async fn the_doubling_never_overflows(store: StoreKind) {
    let service = Service::start(store, POLICY).await;
    for failures in 1..=70 {
        service.clock.advance(300 * SECOND);
        fail(&service, 1, BOB).await;
        if failures >= 14 {
            assert_eq!(lock_of(&service, BOB).await, 300, "after {failures} failures");
        }
    }
}

async fn a_refused_attempt_neither_counts_nor_lengthens_the_lock(store: StoreKind) {
    let service = Service::start(store, POLICY).await;
    fail(&service, 5, BOB).await;
    for _ in 0..10 {
        assert_eq!(lock_of(&service, BOB).await, 1);
        service.clock.advance(100);
    }
    fail(&service, 1, BOB).await;
    assert_eq!(lock_of(&service, BOB).await, 2);
    assert_eq!(lock_of(&service, "alice@example.com").await, 0);
}

async fn failures_are_kept_for_the_full_time_after_the_last(store: StoreKind) {
    let service = Service::start(store, POLICY).await;
    for _ in 0..5 {
        service.clock.advance(30 * MINUTE - 1);
        fail(&service, 1, BOB).await;
    }
    assert_eq!(lock_of(&service, BOB).await, 1);
    service.clock.advance(30 * MINUTE);
    fail(&service, 4, BOB).await;
    assert_eq!(lock_of(&service, BOB).await, 0);
}

async fn spellings_of_an_account_share_one_count(store: StoreKind) {
    let service = Service::start(store, POLICY).await;
    for spellings in [
        [BOB, "Bob@Example.com", "BOB@EXAMPLE.COM", "  bob@example.com ", "bob@example.COM"],
        ["Not-An-Email", "not-an-email", " not-an-email ", "ｎot-an-email", "not-an-email\t"],
    ] {
        for spelling in spellings {
            fail(&service, 1, spelling).await;
        }
        for spelling in spellings {
            assert_eq!(lock_of(&service, spelling).await, 1, "{spelling:?}");
        }
        service.clock.advance(SECOND);
        service.attempt(&Check::login(spellings[2]), 200).await;
        fail(&service, 4, spellings[0]).await;
        assert_eq!(lock_of(&service, spellings[0]).await, 0);
    }
}

async fn json_and_forms_share_one_count(store: StoreKind) {
    let site = Site::start(store, BUILT_IN).await;
    let form = Request::post("/auth/login").form("email=bob%40example.com&password=guess");
    let json = Request::login(BOB, "guess");
    for request in [&json, &form, &json, &form, &json] {
        site.attempt(request).await;
    }
    assert_eq!(site.application.reached(), 5);
    assert_eq!(site.send(&form).await.code(), "locked_out");
    assert_eq!(site.send(&json.header("user-agent", b"\xff")).await.code(), "locked_out");
}

async fn a_cut_body_is_refused_and_counts_for_nothing(store: StoreKind) {
    let service = Service::start(store, POLICY).await;
    let cut = Check::login(BOB).header("x-envoy-auth-partial-body", "true");
    let nameless = Check::post("/auth/login").body("application/json", "{}");
    for (check, status) in [(cut, 413), (nameless, 400)] {
        for _ in 0..6 {
            let refusal = service.check(&check).await;
            assert_eq!((refusal.status, &*refusal.code()), (status, "unreadable_request"));
        }
    }
    assert_eq!(lock_of(&service, BOB).await, 0);
}
