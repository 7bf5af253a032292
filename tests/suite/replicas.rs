//! Replicas that share one Redis.

use edgeward::clock::ManualClock;
use futures_util::future::join_all;

use crate::algorithms::{ALGORITHMS, limit};
use crate::support::envoy::EnvoyConfig;
use crate::support::service::START;
use crate::support::*;

async fn admitted_at_once(service: &Service, calls: usize, facts: &Facts) -> usize {
    let replies = join_all((0..calls).map(|turn| service.replica(turn).ask(facts))).await;
    replies.iter().filter(|reply| reply.passed()).count()
}

fn script_calls(service: &mut Service) -> usize {
    let statistics = service.redis().command(&["INFO", "commandstats"]);
    let scripts = statistics.lines().filter(|line| line.starts_with("cmdstat_eval"));
    scripts.map(|line| line.split(['=', ',']).nth(1).unwrap().parse::<usize>().unwrap()).sum()
}

#[tokio::test(flavor = "multi_thread")]
async fn three_replicas_admit_exactly_the_limit_of_192_calls_in_flight() {
    for algorithm in ALGORITHMS {
        let policy = limit(&format!("rate: 30/min, algorithm: {algorithm}"));
        let service = Service::with_policy(&policy).replicas(3).start().await;
        assert_eq!(admitted_at_once(&service, 192, &Facts::get("/")).await, 30, "{algorithm}");

        service.clock.advance(HOUR);
        let site = Site::around(service, EnvoyConfig::default()).await;
        let request = Request::get("/");
        let responses = join_all((0..192).map(|_| site.send(&request))).await;
        assert_eq!(responses.iter().filter(|response| response.status == 429).count(), 162, "{algorithm}");
        assert_eq!(site.application.reached(), 30, "{algorithm}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_calls_charge_both_rates_or_neither() {
    let policy = "domain: edge
limits:
  - {name: hourly, when: {methods: [POST]}, key: all, rate: 10/hour}
  - {name: daily, key: all, rate: 100/day}";
    let service = Service::with_policy(policy).replicas(2).start().await;
    assert_eq!(admitted_at_once(&service, 50, &Facts::post("/")).await, 10);
    assert_eq!(admitted_at_once(&service, 20, &Facts::get("/")).await, 20);
    assert_eq!(service.ask(&Facts::get("/")).await.remaining(), Some(69));
}

#[tokio::test]
async fn replicas_whose_clocks_disagree_count_by_that_of_redis() {
    let service = Service::with_policy(&limit("rate: 10/day, algorithm: token_bucket"))
        .replicas(2)
        .real_clock()
        .adjust(|index, settings| settings.clock = ManualClock::at(START + index as u64 * DAY).clock())
        .start()
        .await;
    let mut passed = 0;
    for turn in 0..40 {
        passed += service.replica(turn).admitted(1, &Facts::get("/")).await;
    }
    assert_eq!(passed, 10);
}

#[tokio::test]
async fn a_flood_from_a_refused_caller_hardly_reaches_redis() {
    let mut service = Service::start(StoreKind::Redis, &limit("rate: 1/min")).await;
    assert_eq!(service.admitted(2, &Facts::get("/")).await, 1);
    let before = script_calls(&mut service);
    assert_eq!(service.admitted(300, &Facts::get("/")).await, 0);
    assert!(script_calls(&mut service) - before < 100);
    assert!(service.metric("edgeward_l1_hits_total", &[]).await > 200);
}

#[tokio::test]
async fn a_remembered_refusal_is_checked_again_within_a_second() {
    let mut service = Service::start(StoreKind::Redis, &limit("rate: 1/hour")).await;
    assert_eq!(service.admitted(3, &Facts::get("/")).await, 1);
    service.redis().command(&["FLUSHALL"]);
    service.clock.advance(SECOND);
    assert!(service.ask(&Facts::get("/")).await.passed());
}

#[tokio::test]
async fn a_cost_that_can_never_fit_is_refused_without_redis() {
    let mut service = Service::start(StoreKind::Redis, &limit("rate: 5/min, cost: {fact: tokens}")).await;
    let refusal = service.ask(&Facts::get("/").with("tokens", "6")).await;
    assert_eq!((refusal.status, refusal.retry_after()), (429, None));
    assert_eq!(service.redis().command(&["KEYS", "*"]), "ew1:replicas");
    assert!(service.ask(&Facts::get("/").with("tokens", "5")).await.passed());
}

#[tokio::test]
async fn every_key_expires_is_short_and_names_nobody() {
    let mut service = Service::start(StoreKind::Redis, BUILT_IN).await;
    let name = "alice".repeat(20);
    service.ask(&Facts::get("/ws").user(&name).label("sockets")).await.lease();
    service.attempt(&Check::login(&name), 401).await;

    let lifetimes = service.redis().lifetimes();
    assert!(lifetimes.len() >= 4 && lifetimes.iter().all(|&left| left > 0), "{lifetimes:?}");
    for key in service.redis().command(&["KEYS", "*"]).lines() {
        assert!(key.starts_with("ew1:") && key.len() < 40 && !key.contains("alice"), "{key}");
    }
}

#[tokio::test]
async fn later_requests_do_not_prolong_the_key_of_a_window() {
    let mut service = Service::start(StoreKind::Redis, &limit("rate: 5/hour")).await;
    service.ask(&Facts::get("/")).await;
    let keys = service.redis().command(&["KEYS", "*"]);
    let key = keys.lines().find(|key| *key != "ew1:replicas").unwrap();
    let lifetime = |service: &mut Service| service.redis().command(&["PTTL", key]).parse::<u64>().unwrap();
    let first = lifetime(&mut service);
    assert!((50 * MINUTE..2 * HOUR).contains(&first), "{first}");

    service.clock.advance(10 * MINUTE);
    service.ask(&Facts::get("/")).await;
    assert!(lifetime(&mut service) <= first);
}

#[tokio::test]
async fn counting_goes_on_when_redis_forgets_its_scripts() {
    let mut service = Service::start(StoreKind::Redis, &limit("rate: 3/hour")).await;
    assert!(service.ask(&Facts::get("/")).await.passed());
    service.redis().command(&["SCRIPT", "FLUSH"]);
    assert_eq!(service.admitted(3, &Facts::get("/")).await, 2);
    assert_eq!(service.metric("edgeward_store_fallbacks_total", &[]).await, 0);
}
