//! Whatever keeps Redis from counting, the answer is that of an outage, and recovery needs no help.

use std::time::Duration;

use super::*;
use crate::algorithms::limit;
use crate::support::process::Port;
use crate::support::proxy::Proxy;
use crate::support::redis::{Flavour, Launch, Redis};
use crate::support::topology::replicate;

/// Starts a pair for each `on_store_failure`, and holds each to it between `fault` and `cure`.
async fn follows_on_store_failure(redis: &Redis, fault: impl AsyncFnOnce(), cure: impl AsyncFnOnce()) {
    let mut services = Vec::new();
    for (choice, admitted) in [("fallback", 1), ("allow", 5), ("deny", 0)] {
        services.push((pair_on(&redis.url(), &format!("{THREE_AN_HOUR}\non_store_failure: {choice}")).await, admitted));
    }
    for (service, _) in &services {
        eventually("all have met", async || service.metric("edgeward_replicas", &[]).await == 12).await;
    }
    fault().await;
    for (service, admitted) in &services {
        assert_eq!(service.admitted(5, &Facts::get("/during")).await, *admitted);
        wait_until_degraded_is(service, 2).await;
    }
    cure().await;
    for (service, admitted) in &services {
        wait_until_degraded_is(service, 0).await;
        assert_counts_are_shared(service, &format!("/after/{admitted}")).await;
    }
}

#[tokio::test]
async fn a_redis_that_is_out_of_memory_is_an_outage() {
    let redis = Redis::start().await;
    let set = |bytes| assert_eq!(redis.command(&["CONFIG", "SET", "maxmemory", bytes]), "OK");
    follows_on_store_failure(&redis, async || set("1"), async || set("0")).await;
}

#[tokio::test]
async fn a_redis_that_is_read_only_is_an_outage() {
    let (redis, nobody) = (Redis::start().await, Port::reserve());
    let follow = |host, port: &str| assert_eq!(redis.command(&["REPLICAOF", host, port]), "OK");
    let demote = async || follow("127.0.0.1", &nobody.number().to_string());
    follows_on_store_failure(&redis, demote, async || follow("NO", "ONE")).await;
}

#[tokio::test]
async fn a_redis_that_is_loading_is_an_outage() {
    let slowly = "--enable-debug-command yes --loading-process-events-interval-bytes 1024 --rdbcompression no";
    let redis = Launch::new(Flavour::Valkey).with(slowly).start().await;
    assert_eq!(redis.command(&["DEBUG", "POPULATE", "6000", "filler", "1100"]), "OK");
    let delay = |micros| assert_eq!(redis.command(&["CONFIG", "SET", "key-load-delay", micros]), "OK");
    let mut reload = None;
    let load = async || {
        delay("10000");
        reload = Some(process::Process::spawn(&mut redis.cli(&["DEBUG", "RELOAD"])));
        eventually("Redis is loading", async || redis.info("loading") == "1").await;
    };
    follows_on_store_failure(&redis, load, async || delay("0")).await;
    assert!(!redis.info("errorstat_LOADING").is_empty());
}

#[tokio::test]
async fn a_flushed_script_is_sent_again_and_nothing_is_lost() {
    let mut service = Service::start(StoreKind::Redis, THREE_AN_HOUR).await;
    assert_eq!(service.admitted(1, &Facts::get("/")).await, 1);
    assert_eq!(service.redis().command(&["SCRIPT", "FLUSH"]), "OK");
    assert_eq!(service.admitted(3, &Facts::get("/")).await, 2);
    assert_eq!(service.metric("edgeward_redis_errors_total", &[]).await, 0);
}

#[tokio::test]
async fn connections_to_a_demoted_primary_are_given_up() {
    let (old, new) = (Redis::start().await, Redis::start().await);
    replicate(&new, &old).await;
    let proxy = Proxy::to(old.address()).await;
    let service = pair_on(&proxy.url(), THREE_AN_HOUR).await;
    assert_eq!(service.admitted(1, &Facts::get("/")).await, 1);
    eventually("the count is replicated", async || new.counters() == 1).await;

    proxy.set(|conduct| conduct.target = new.address());
    assert_eq!(new.command(&["REPLICAOF", "NO", "ONE"]), "OK");
    replicate(&old, &new).await;
    eventually("both have reconnected", async || proxy.conduct.borrow().connections >= 4).await;
    wait_until_degraded_is(&service, 0).await;
    assert_eq!(service.replica(1).admitted(3, &Facts::get("/")).await, 2);
    assert_counts_are_shared(&service, "/after").await;
}

#[tokio::test]
async fn a_half_open_connection_is_replaced_even_when_idle() {
    let redis = Redis::start().await;
    let proxy = Proxy::to(redis.address()).await;
    let service = Service::with_policy(THREE_AN_HOUR)
        .redis_at(&proxy.url())
        .adjust(|_, settings| settings.store.redis.as_mut().unwrap().timeout = Duration::from_secs(2))
        .start()
        .await;
    for (stranded, is_busy) in [(1, false), (2, true)] {
        proxy.set(|conduct| conduct.stranded = stranded);
        if is_busy {
            assert!(service.ask(&Facts::get("/during")).await.passed());
        }
        eventually("it has reconnected", async || proxy.conduct.borrow().connections > stranded).await;
        wait_until_degraded_is(&service, 0).await;
        let before = redis.counters();
        assert_eq!(service.admitted(5, &Facts::get(&format!("/after/{stranded}"))).await, 3);
        assert_eq!(redis.counters(), before + 1);
    }
}

#[tokio::test]
async fn the_rate_is_shared_over_the_replicas_last_seen() {
    let mut service = Service::with_policy(&limit("rate: 12/hour")).replicas(3).start().await;
    eventually("all have met", async || service.metric("edgeward_replicas", &[]).await == 9).await;
    service.redis().kill();
    for replica in &service.replicas {
        assert_eq!(replica.admitted(12, &Facts::get("/")).await, 4);
    }
}
