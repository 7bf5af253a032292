//! Known sources, failures by address, unlocking, and rules on trial.

use super::*;

const HOME: &str = "198.51.100.1";
const PER_IP: &str = "per_ip: {after: 4, within: 10m, lock_for: 10s, max_lock: 30s}";
const UNLOCKED_BY: &str = "unlocked_by: {paths: [/auth/reset-password]}";

on_both_stores!(
    strangers_lock_out_only_strangers,
    a_known_source_has_a_lockout_of_its_own_and_lapses,
    a_source_is_known_to_one_account_and_is_a_whole_ipv6_network,
    a_spray_from_one_address_is_stopped_and_no_success_clears_it,
    a_known_source_logs_in_while_its_address_is_locked,
    a_rule_without_an_account_backs_off_by_address_in_a_sliding_window,
    a_password_reset_unlocks_once_in_a_while,
    a_reset_clears_the_count_of_every_source,
    only_a_real_reset_of_that_account_unlocks,
    a_shadow_login_counts_and_reports_but_admits,
    a_shadow_login_leaves_an_enforced_one_as_it_is,
);

fn reset(path: &str, account: &str) -> Check {
    Check::post(path).body(FORM, format!("email={account}&token=t"))
}

async fn strangers_lock_out_only_strangers(store: StoreKind) {
    let site = Site::start(store, &login_policy(&["known_sources: 30d"])).await;
    let (owner, guess) = (Request::login(BOB, RIGHT_PASSWORD).source(2), Request::login(BOB, "guess"));
    site.attempt(&owner).await;
    assert_eq!(guesses_left_at(&site, &guess.clone().source(3)).await, 3);
    for stranger in 4..10 {
        assert_eq!(site.attempt(&owner).await.status, 200);
        let posing = guess.clone().header("x-forwarded-for", "127.0.0.2").header("x-client-ip", "127.0.0.2");
        assert_eq!(site.send(&posing.source(stranger)).await.code(), "locked_out");
    }
}

async fn a_known_source_has_a_lockout_of_its_own_and_lapses(store: StoreKind) {
    let service = Service::start(store, &login_policy(&["known_sources: 30d"])).await;
    let (owner, stranger) = (Check::login(BOB).ip(HOME), Check::login(BOB));
    service.attempt(&owner, 200).await;
    fail(&service, 2, &owner).await;
    service.attempt(&owner, 200).await;
    assert_eq!(guesses_left(&service, &owner).await, 3);
    assert_eq!(guesses_left(&service, &stranger).await, 3);

    service.clock.advance(30 * DAY - SECOND);
    assert_eq!(guesses_left(&service, &stranger).await, 3);
    service.attempt(&owner, 503).await;
    service.clock.advance(SECOND);
    assert_eq!(guesses_left(&service, &owner).await, 0);
}

async fn a_source_is_known_to_one_account_and_is_a_whole_ipv6_network(store: StoreKind) {
    let service = Service::start(store, &login_policy(&["known_sources: 30d"])).await;
    service.attempt(&Check::login(BOB).ip("2001:db8::1"), 200).await;
    service.attempt(&Check::login("eve").ip(HOME), 200).await;
    service.attempt(&Check { ip: None, ..Check::login(BOB) }, 200).await;
    fail(&service, 3, &Check::login(BOB)).await;
    assert_eq!(guesses_left(&service, &Check::login(BOB).ip(HOME)).await, 0);
    assert_eq!(guesses_left(&service, &Check { ip: None, ..Check::login(BOB) }).await, 0);
    assert_eq!(guesses_left(&service, &Check::login(BOB).ip("2001:db8:0:1::1")).await, 0);
    assert_eq!(guesses_left(&service, &Check::login("BOB@x.test").ip("2001:db8::2")).await, 3);
}

async fn a_spray_from_one_address_is_stopped_and_no_success_clears_it(store: StoreKind) {
    let mut site = Site::start(store, &login_policy(&[PER_IP])).await;
    for number in 0..100 {
        let name = if number == 1 { "n".repeat(15_000) } else { format!("user{number}") };
        site.attempt(&Request::login(&name, "guess")).await;
        if number < 3 {
            assert_eq!(site.attempt(&Request::login("eve", RIGHT_PASSWORD)).await.status, 200);
        }
    }
    assert_eq!(site.application.reached(), 4 + 3);
    assert_eq!(site.service.metric("edgeward_lockouts_total", &[("kind", "address")]).await, 1);
    assert_eq!(guesses_left_at(&site, &Request::login("user99", "guess").source(2)).await, 3);

    fail(&site.service, 1, &Check::login(&"n".repeat(60_000))).await;
    if store == StoreKind::Redis {
        let script = "local most = 0 for _, key in ipairs(redis.call('KEYS', '*')) do \
                      most = math.max(most, #key, #redis.call('DUMP', key)) end return most";
        let longest: usize = site.service.redis().command(&["EVAL", script, "0"]).parse().unwrap();
        assert!(longest < 500, "{longest}");
    }
}

async fn a_known_source_logs_in_while_its_address_is_locked(store: StoreKind) {
    let service = Service::start(store, &login_policy(&[PER_IP, "known_sources: 30d"])).await;
    service.attempt(&Check::login(BOB), 200).await;
    fail(&service, 2, &Check::login(BOB)).await;
    for name in ["a", "b", "c", "d"] {
        fail(&service, 1, &Check::login(name)).await;
    }
    for _ in 0..2 {
        assert_eq!(service.check(&Check::login("e")).await.retry_after(), Some(10));
        service.attempt(&Check::login(BOB), 200).await;
    }
}

async fn a_rule_without_an_account_backs_off_by_address_in_a_sliding_window(store: StoreKind) {
    let policy = format!(
        "domain: edge\nlogins:\n  - {{name: callback, when: {{methods: [GET], paths: [/cb]}}, \
         failure: {{status: [401]}}, {PER_IP}}}"
    );
    let service = Service::start(store, &policy).await;
    let from = |host: u32| Check::new("GET", "/cb?code=1").ip(&format!("2001:db8::{host}"));
    fail(&service, 3, &from(1)).await;
    service.clock.advance(5 * MINUTE);
    for (host, lock) in [(2, 10), (3, 20), (4, 30)] {
        fail(&service, 1, &from(host)).await;
        assert_eq!(service.check(&from(9)).await.retry_after(), Some(lock));
        service.clock.advance(lock * SECOND);
    }
    assert_eq!(guesses_left(&service, &from(1).ip(HOME)).await, 4);
    service.clock.advance(4 * MINUTE);
    fail(&service, 1, &from(1)).await;
    assert_eq!(service.check(&from(1)).await.retry_after(), Some(10), "the first three have left the window");
}

async fn a_password_reset_unlocks_once_in_a_while(store: StoreKind) {
    let site = Site::start(store, &login_policy(&[UNLOCKED_BY])).await;
    let (service, bob) = (&site.service, Check::login(BOB));
    fail(service, 3, &bob).await;
    assert_eq!(site.send(&Request::post("/auth/reset-password").form("email=Bob@X.test")).await.status, 200);
    eventually("Bob is let in", async || {
        site.attempt(&Request::login(BOB, "x").answered_with(503)).await.status == 503
    })
    .await;
    assert_eq!(guesses_left(service, &bob).await, 3);

    service.attempt(&reset("/auth/reset-password", BOB), 200).await;
    assert_eq!(guesses_left(service, &bob).await, 0);
    service.clock.advance(30 * MINUTE);
    fail(service, 3, &bob).await;
    service.attempt(&reset("/auth/reset-password", BOB), 200).await;
    assert_eq!(guesses_left(service, &bob).await, 3);
}

async fn a_reset_clears_the_count_of_every_source(store: StoreKind) {
    let service = Service::start(store, &login_policy(&[UNLOCKED_BY, "known_sources: 30d"])).await;
    let (owner, stranger) = (Check::login(BOB).ip(HOME), Check::login(BOB));
    service.attempt(&owner, 200).await;
    for _ in 0..2 {
        assert_eq!(guesses_left(&service, &owner).await, 3);
        assert_eq!(guesses_left(&service, &stranger).await, 3);
        service.attempt(&reset("/auth/reset-password", BOB).ip("192.0.2.1"), 204).await;
        service.clock.advance(SECOND);
    }
}

async fn only_a_real_reset_of_that_account_unlocks(store: StoreKind) {
    let service = Service::start(store, &login_policy(&[UNLOCKED_BY])).await;
    fail(&service, 3, &Check::login("ross")).await;
    for (check, status) in [
        (reset("/auth/reset-password", "ross"), 400),
        (reset("/auth/reset-password", "ross"), 302),
        (reset("/auth/reset-password.css", "ross"), 200),
        (reset("/auth/reset-password", "roß"), 200),
        (reset("/auth/reset-password", "eve&email=ross"), 200),
        (reset("/auth/reset-password", "ross&_method=GET"), 200),
        (Check::new("GET", "/auth/reset-password?email=ross"), 200),
        (Check::post("/auth/reset-password").body(JSON, r#"{"token":"t"}"#), 200),
    ] {
        assert_eq!(passes_with(&service, &check, status).await, UNLIMITED);
        assert_eq!(guesses_left(&service, &Check::login("ross")).await, 0, "{:?}", check.http);
    }
    service.attempt(&reset("/auth/reset-password", "ross"), 200).await;
    assert_eq!(guesses_left(&service, &Check::login("ross")).await, 3);
}

async fn a_shadow_login_counts_and_reports_but_admits(store: StoreKind) {
    let always = "challenge: {path: /auth/challenge, after: 0}";
    let surge = "challenge: {path: /auth/challenge, surge: 1/min}";
    let by_address = "per_ip: {after: 2}";
    for (setting, enforced) in [("known_sources: 30d", 3), (by_address, 2), (surge, 1), (always, 0)] {
        let service = Service::start(store, &login_policy(&["shadow: true", setting])).await;
        assert_eq!(guesses_left(&service, &Check::login(BOB)).await, UNLIMITED);
        assert!(service.check(&Check::post("/auth/login").body("text/plain", "unreadable")).await.passed());
        let decisions = async |result| service.metric("edgeward_decisions_total", &[("result", result)]).await;
        let found = (decisions("admitted").await, decisions("shadow_refused").await, decisions("refused").await);
        assert_eq!(found, (enforced, UNLIMITED as u64 + 1 - enforced, 0), "{setting}");
    }
}

async fn a_shadow_login_leaves_an_enforced_one_as_it_is(store: StoreKind) {
    let trial = login_policy(&["name: trial", "shadow: true", "lockout: {after: 1}", UNLOCKED_BY]);
    let service = Service::start(store, &(trial + &login_rule(&[]))).await;
    assert_eq!(guesses_left(&service, &Check::login(BOB)).await, 3);
    service.attempt(&reset("/auth/reset-password", BOB), 200).await;
    assert_eq!(guesses_left(&service, &Check::login(BOB)).await, 0);
}
