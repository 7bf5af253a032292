//! Proofs of work.

use altcha::{Challenge, Payload, SolveChallengeOptions};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::signups::signup_policy;
use super::*;
use crate::support::envoy::EnvoyConfig;
use crate::support::http::Response;

const ALWAYS: &str = "challenge: {path: /auth/challenge, after: 0, difficulty: 2}";
const AFTER_ONE: &str = "challenge: {path: /auth/challenge, after: 1, difficulty: 2}";

on_both_stores!(
    after_failures_a_login_needs_a_proof_which_is_good_once,
    a_proof_lifts_no_lock_and_is_not_spent_on_one,
    a_form_sent_twice_passes_where_no_proof_is_due,
    a_surge_challenges_strangers_until_it_is_over,
    strangers_bring_no_challenge_on_a_known_source,
    sign_ups_need_a_proof_after_the_first_and_keep_their_rate,
    a_shadow_rule_neither_spends_nor_hardens_the_proof_of_an_enforced_one,
    a_challenge_holds_where_another_rule_of_its_counter_has_none,
);

fn solve(served: &Response) -> String {
    let challenge: Challenge = serde_json::from_slice(&served.body).unwrap();
    let solution = altcha::solve_challenge(SolveChallengeOptions::new(&challenge)).unwrap().unwrap();
    STANDARD.encode(serde_json::to_vec(&Payload { challenge, solution }).unwrap())
}

async fn proof_from(service: &Service) -> String {
    solve(&service.check(&Check::new("GET", "/auth/challenge")).await.response)
}

async fn proved(service: &Service, check: Check) -> Check {
    check.header("x-altcha", &proof_from(service).await)
}

async fn after_failures_a_login_needs_a_proof_which_is_good_once(store: StoreKind) {
    let site = Site::start(store, &login_policy(&[AFTER_ONE])).await;
    let guess = Request::login(BOB, "guess");
    assert_eq!(guesses_left_at(&site, &guess).await, 1);
    let refusal = site.send(&guess).await;
    assert_eq!((refusal.status, &*refusal.code(), refusal.retry_after()), (403, "challenge_required", None));

    let served = site.send(&Request::get("/auth/challenge")).await;
    assert_eq!((served.status, served.header("content-type")), (200, Some(JSON)));
    assert_eq!((served.header("cache-control"), site.application.reached()), (Some("no-store"), 1));
    let proof = solve(&served);
    assert_eq!(guesses_left_at(&site, &guess.clone().header("x-altcha", &proof)).await, 1);

    let in_the_body = |proof: &str| {
        Request::post("/auth/login").json(&json!({"email": BOB, "password": RIGHT_PASSWORD, "altcha": proof}))
    };
    assert_eq!(site.send(&in_the_body(&proof)).await.status, 403);
    assert_eq!(site.attempt(&in_the_body(&proof_from(&site.service).await)).await.status, 200);
    assert_eq!(guesses_left_at(&site, &guess).await, 1);
    for (result, count) in [("issued", 2), ("accepted", 2), ("replayed", 2), ("invalid", 0)] {
        assert_eq!(site.service.metric("edgeward_challenges_total", &[("result", result)]).await, count, "{result}");
    }
}

#[tokio::test]
async fn one_proof_sent_in_parallel_to_two_replicas_passes_once() {
    for store in ["store: shared", "store: local"] {
        let service = Service::with_policy(&login_policy(&[ALWAYS, store])).replicas(2).start().await;
        let site = Site::around(service, EnvoyConfig::default()).await;
        let proof = proof_from(&site.service).await;
        let guesses: Vec<_> = (0..20).map(|n| Request::login(&n.to_string(), "x").header("x-altcha", &proof)).collect();
        join_all(guesses.iter().map(|guess| site.send(guess))).await;
        assert_eq!(site.application.reached(), 1, "{store}");
        let check = proved(&site.service, Check::login(BOB)).await;
        assert!(site.service.replica(1).check(&check).await.passed(), "one replica takes another's challenge");
    }
}

#[tokio::test]
async fn a_proof_that_is_altered_foreign_or_too_easy_is_refused() {
    let hard = ["name: hard", "when: {paths: [/hard]}", "challenge: {path: /hard-challenge, after: 0}"];
    let policy = login_policy(&[ALWAYS]) + &login_rule(&hard);
    let service = Service::start(StoreKind::Memory, &policy).await;
    let proof = proof_from(&service).await;
    let altered = |pointer: &str, value: Value| {
        let mut payload: Value = serde_json::from_slice(&STANDARD.decode(&proof).unwrap()).unwrap();
        *payload.pointer_mut(pointer).unwrap() = value;
        STANDARD.encode(payload.to_string())
    };
    for bad in [
        altered("/solution/derivedKey", "00".repeat(32).into()),
        altered("/solution/derivedKey", "".into()),
        altered("/solution/derivedKey", "aéa".into()),
        altered("/challenge/parameters/nonce", "00".repeat(16).into()),
        altered("/challenge/parameters/expiresAt", u32::MAX.into()),
        altered("/challenge/parameters/cost", u32::MAX.into()),
        altered("/challenge/parameters/keySignature", Value::Null),
        altered("/challenge/signature", Value::Null),
        altered("/challenge/signature", "aéa".into()),
        proof_from(&Service::start(StoreKind::Memory, &policy).await).await,
        "not base64".into(),
    ] {
        assert_eq!(service.check(&Check::login(BOB).header("x-altcha", &bad)).await.code(), "challenge_required");
    }
    let at_the_hard_rule = Check::post("/hard").body(FORM, "email=bob").header("x-altcha", &proof);
    assert_eq!(service.check(&at_the_hard_rule).await.code(), "challenge_required");
    assert!(service.check(&Check::login(BOB).header("x-altcha", &proof)).await.passed());
    let respelled = Check::login(BOB).header("x-altcha", &altered("/solution/counter", 77.into()));
    assert_eq!(service.check(&respelled).await.code(), "challenge_required");
}

async fn a_proof_lifts_no_lock_and_is_not_spent_on_one(store: StoreKind) {
    let service = Service::start(store, &login_policy(&[ALWAYS])).await;
    for _ in 0..3 {
        service.attempt(&proved(&service, Check::login(BOB)).await, 401).await;
    }
    let check = proved(&service, Check::login(BOB)).await;
    assert_eq!(service.check(&check).await.code(), "locked_out");
    assert_eq!(service.check(&Check::login(BOB)).await.code(), "locked_out");
    service.clock.advance(MINUTE);
    assert_eq!(passes_with(&service, &check, 503).await, 1);
}

async fn a_form_sent_twice_passes_where_no_proof_is_due(store: StoreKind) {
    let service = Service::start(store, &login_policy(&[AFTER_ONE])).await;
    assert_eq!(passes_with(&service, &proved(&service, Check::login(BOB)).await, 200).await, UNLIMITED);
    assert!(service.check(&Check::post("/auth/login").body(FORM, "email=bob&altcha=")).await.passed());
}

async fn a_surge_challenges_strangers_until_it_is_over(store: StoreKind) {
    let surge = "challenge: {path: /auth/challenge, surge: 10/min, difficulty: 2}";
    let service = Service::start(store, &login_policy(&[surge, "known_sources: 30d"])).await;
    assert_eq!(passes_with(&service, &Check::login(BOB), 200).await, UNLIMITED);
    let sprayed = |n: u8| Check::login(&format!("user{n}")).ip(&format!("192.0.2.{n}"));
    for n in 0..10 {
        fail(&service, 1, &sprayed(n)).await;
    }
    assert_eq!(service.check(&sprayed(10)).await.code(), "challenge_required");
    service.attempt(&Check::login(BOB), 200).await;
    service.attempt(&proved(&service, sprayed(11)).await, 200).await;
    service.clock.advance(MINUTE);
    assert!(service.check(&sprayed(10)).await.passed());
}

async fn strangers_bring_no_challenge_on_a_known_source(store: StoreKind) {
    let service = Service::start(store, &login_policy(&[AFTER_ONE, "known_sources: 30d"])).await;
    service.attempt(&Check::login(BOB), 200).await;
    assert_eq!(guesses_left(&service, &Check::login(BOB).ip("192.0.2.1")).await, 1);
    assert!(service.check(&Check::login(BOB)).await.passed());
}

async fn sign_ups_need_a_proof_after_the_first_and_keep_their_rate(store: StoreKind) {
    let service = Service::start(store, &signup_policy(&format!("rate: 2/hour, {AFTER_ONE}"))).await;
    let register = || Check::post("/auth/register");
    service.attempt(&register(), 422).await;
    service.attempt(&register(), 201).await;
    assert_eq!(service.check(&register()).await.code(), "challenge_required");
    service.attempt(&proved(&service, register()).await, 201).await;
    assert_eq!(service.check(&proved(&service, register()).await).await.code(), "signup_limit");
}

async fn a_shadow_rule_neither_spends_nor_hardens_the_proof_of_an_enforced_one(store: StoreKind) {
    let trial = login_policy(&["name: trial", "shadow: true", ALWAYS])
        + &login_rule(&["name: harder", "shadow: true", "challenge: {path: /auth/challenge, difficulty: 3}"]);
    let service = Service::start(store, &(trial + &login_rule(&[ALWAYS]))).await;
    let served = service.check(&Check::new("GET", "/auth/challenge")).await;
    assert_eq!(served.json()["parameters"]["data"]["difficulty"], 2);
    assert_eq!(guesses_left(&service, &Check::login(BOB).header("x-altcha", &solve(&served))).await, 1);
}

async fn a_challenge_holds_where_another_rule_of_its_counter_has_none(store: StoreKind) {
    let wide = login_policy(&["name: wide", "when: {paths: [/auth/*]}", "counter: users"]);
    let service = Service::start(store, &(wide + &login_rule(&["counter: users", AFTER_ONE]))).await;
    assert_eq!(guesses_left(&service, &Check::login(BOB)).await, 1);
}

#[tokio::test]
async fn a_challenge_for_every_sign_up_holds_without_an_address() {
    let policy = signup_policy("rate: 2/hour, challenge: {path: /auth/challenge, after: 0}");
    let service = Service::start(StoreKind::Memory, &policy).await;
    let register = || Check { ip: None, ..Check::post("/auth/register") };
    assert_eq!(service.check(&register()).await.code(), "challenge_required");
    assert!(service.check(&proved(&service, register()).await).await.passed());
}

#[test]
fn a_sign_up_key_takes_no_fact_that_a_caller_can_vary() {
    let policy = signup_policy("rate: 2/hour").replace("key: ip", "key: [ip, path]");
    let error = edgeward::policy::Policy::from_text("policy.yaml", &policy).err().unwrap();
    assert!(error.to_string().contains("names `path`"), "{error}");
}
