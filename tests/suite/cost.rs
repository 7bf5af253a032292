//! Requests of unequal cost, known before the request or only after the response.

use crate::support::envoy::EnvoyConfig;
use crate::support::*;

const ALGORITHMS: [&str; 3] = ["fixed_window", "sliding_window", "token_bucket"];
const NOT_COSTS: [&str; 7] = ["-5", "-0", "NaN", "inf", "many", "0x10", ""];
const HUGE_COSTS: [&str; 4] = ["4294967296", "18446744073709551615", "18446744073709551616", "1e999"];

fn budget(settings: &str) -> String {
    format!("domain: edge\nlimits:\n  - {{name: budget, key: principal, rate: 1000/day, {settings}}}\n")
}

fn charged_after(algorithm: &str) -> String {
    budget(&format!("cost: {{fact: tokens}}, charge: after, algorithm: {algorithm}"))
        + "facts: {tokens: {response_header: x-tokens-used}}"
}

fn costing(tokens: &str) -> Facts {
    Facts::get("/").with("tokens", tokens)
}

/// Where the rule charges afterwards, asking takes nothing.
async fn balance(service: &Service, caller: &Facts) -> Option<u64> {
    service.ask(caller).await.remaining()
}

async fn spend(service: &Service, caller: &Facts, tokens: &str) {
    let admitted = service.ask(caller).await;
    service.ask(&Facts::release(admitted.lease()).with("tokens", tokens)).await;
}

#[tokio::test]
async fn a_budget_charged_from_the_response_refuses_the_request_after_the_one_that_spends_it() {
    let service = Service::with_policy(&charged_after("fixed_window")).replicas(2).start().await;
    let site = Site::around(service, EnvoyConfig::default()).await;
    let using = |tokens| Request::post("/chat").answered_with_header("x-tokens-used", tokens);
    let caller = Facts::get("/").ip("127.0.0.1");
    for (tokens, before, after) in [("400", 1000, 600), ("599", 600, 1), ("250", 1, 0)] {
        // The caller's own header of that name counts for nothing.
        let response = site.send(&using(tokens).header("x-tokens-used", "0")).await;
        assert_eq!((response.status, response.remaining()), (200, Some(before)));
        eventually("the response is charged", async || balance(&site.service, &caller).await == Some(after)).await;
    }
    let refusal = site.send(&using("1")).await;
    assert_eq!((refusal.status, &*refusal.code(), refusal.retry_after()), (429, "rate_limited", Some(86_400)));
    assert_eq!(site.send(&using("1").source(3)).await.status, 200);

    site.service.clock.advance(DAY);
    assert_eq!(site.send(&using("1")).await.status, 200);
}

#[tokio::test]
async fn a_response_that_names_no_cost_is_charged_one() {
    let site = Site::start(StoreKind::Redis, &charged_after("fixed_window")).await;
    assert_eq!(site.send(&Request::get("/")).await.status, 200);
    let caller = Facts::get("/").ip("127.0.0.1");
    eventually("the response is charged", async || balance(&site.service, &caller).await == Some(999)).await;
}

on_both_stores!(
    a_fixed_cost_is_taken_whole_or_not_at_all,
    a_cost_may_come_from_a_fact,
    a_cost_that_could_never_fit_is_refused_with_no_time_to_retry,
    a_cost_that_is_no_positive_number_is_one,
    a_charge_that_is_no_cost_refunds_nothing,
    huge_charges_do_not_wrap_around,
    a_repeated_release_charges_once,
    a_bucket_pays_off_an_overdraft_before_it_admits,
);

async fn a_fixed_cost_is_taken_whole_or_not_at_all(store: StoreKind) {
    for algorithm in ALGORITHMS {
        let service = Service::start(store, &budget(&format!("cost: 300, algorithm: {algorithm}"))).await;
        assert_eq!(service.admitted(5, &Facts::get("/")).await, 3, "{algorithm}");
        assert_eq!(service.ask(&Facts::get("/")).await.remaining(), Some(100), "{algorithm}");
    }
}

async fn a_cost_may_come_from_a_fact(store: StoreKind) {
    let service = Service::start(store, &budget("cost: {fact: tokens}")).await;
    for (tokens, status, left) in [("700", 200, 300), ("301", 429, 300), (" 99.2 ", 200, 200), ("200", 200, 0)] {
        let reply = service.ask(&costing(tokens)).await;
        assert_eq!((reply.status, reply.remaining()), (status, Some(left)), "{tokens}");
    }
}

async fn a_cost_that_could_never_fit_is_refused_with_no_time_to_retry(store: StoreKind) {
    for algorithm in ALGORITHMS {
        let service = Service::start(store, &budget(&format!("cost: {{fact: tokens}}, algorithm: {algorithm}"))).await;
        for tokens in HUGE_COSTS.into_iter().chain(["1001"]) {
            let refusal = service.ask(&costing(tokens)).await;
            assert_eq!((refusal.status, refusal.retry_after()), (429, None), "{algorithm}, {tokens}");
        }
        assert!(service.ask(&costing("1000")).await.passed(), "{algorithm}");
    }
}

async fn a_cost_that_is_no_positive_number_is_one(store: StoreKind) {
    let service = Service::start(store, &budget("cost: {fact: tokens}")).await;
    for (spent, tokens) in (1..).zip(NOT_COSTS.into_iter().chain(["0"])) {
        assert_eq!(service.ask(&costing(tokens)).await.remaining(), Some(1000 - spent), "{tokens}");
    }
}

async fn a_charge_that_is_no_cost_refunds_nothing(store: StoreKind) {
    let (service, caller) = (Service::start(store, &charged_after("fixed_window")).await, Facts::get("/"));
    // The application, unlike a caller, may say that a response was free.
    spend(&service, &caller, "0").await;
    for (spent, tokens) in (1..).zip(NOT_COSTS) {
        spend(&service, &caller, tokens).await;
        assert_eq!(balance(&service, &caller).await, Some(1000 - spent), "{tokens}");
    }
}

async fn huge_charges_do_not_wrap_around(store: StoreKind) {
    for algorithm in ALGORITHMS {
        let (service, mut admitted) = (Service::start(store, &charged_after(algorithm)).await, Vec::new());
        for _ in 0..20 {
            admitted.push(service.ask(&Facts::get("/")).await);
        }
        for (reply, tokens) in admitted.iter().zip(HUGE_COSTS.into_iter().cycle()) {
            service.ask(&Facts::release(reply.lease()).with("tokens", tokens)).await;
            let refusal = service.ask(&Facts::get("/")).await;
            assert_eq!((refusal.status, refusal.remaining()), (429, Some(0)), "{algorithm}, {tokens}");
        }
        assert_eq!(service.metric("edgeward_redis_errors_total", &[]).await, 0);
    }
}

async fn a_repeated_release_charges_once(store: StoreKind) {
    let (service, caller) = (Service::start(store, &charged_after("fixed_window")).await, Facts::get("/"));
    let release = Facts::release(service.ask(&caller).await.lease()).with("tokens", "300");
    service.admitted(3, &release).await;
    assert_eq!(balance(&service, &caller).await, Some(700));
}

async fn a_bucket_pays_off_an_overdraft_before_it_admits(store: StoreKind) {
    let (service, caller) = (Service::start(store, &charged_after("token_bucket")).await, Facts::get("/"));
    spend(&service, &caller, "1999").await;
    assert_eq!(service.ask(&caller).await.retry_after(), Some(86_400));
    service.clock.advance(DAY - 1);
    assert!(!service.ask(&caller).await.passed());
    service.clock.advance(1);
    assert!(service.ask(&caller).await.passed());
}
