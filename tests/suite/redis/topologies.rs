//! Single servers, Sentinel and Cluster, on each kind of server.

use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitRequest;

use super::*;
use crate::support::process::Port;
use crate::support::proxy::Proxy;
use crate::support::redis::{Flavour, Launch, Redis};
use crate::support::topology::{Cluster, PRIMARY_NAME, replicate, sentinel};

/// A login takes steps on two keys, which a Cluster keeps apart.
const LOGINS: &str = "
logins:
  - name: login
    when: {paths: [/auth/login]}
    account: {field: email}
    failure: {status: [401]}
    lockout: {after: 2, lock_for: 60s}
    per_ip: {after: 50, within: 1h}";

async fn works_in_every_topology(flavour: Flavour) {
    let (single, primary) = (Launch::new(flavour).start().await, Launch::new(flavour).start().await);
    let watcher = sentinel(Launch::new(flavour), &primary, 1, "").await;
    let cluster = Cluster::start(flavour).await;
    let through_sentinel = format!("redis-sentinel://{}/{PRIMARY_NAME}", watcher.address());
    for url in [single.url(), through_sentinel, cluster.url()] {
        let service = pair_on(&url, &format!("{THREE_AN_HOUR}{LOGINS}")).await;
        for path in 0..30 {
            assert_counts_are_shared(&service, &format!("/{path}")).await;
        }
        let bob = Check::login("bob");
        service.replica(0).attempt(&bob, 401).await;
        service.replica(1).attempt(&bob, 401).await;
        assert_eq!(service.check(&bob).await.code(), "locked_out", "{url}");
        assert_eq!(service.metric("edgeward_redis_errors_total", &[]).await, 0, "{url}");
    }
    assert!(cluster.nodes.iter().chain([&single, &primary]).all(|node| node.counters() > 0));
}

#[tokio::test]
async fn the_systems_redis_works_in_every_topology() {
    works_in_every_topology(Flavour::System).await;
}

#[tokio::test]
async fn the_oldest_redis_works_in_every_topology() {
    works_in_every_topology(Flavour::Oldest).await;
}

#[tokio::test]
async fn valkey_works_in_every_topology() {
    works_in_every_topology(Flavour::Valkey).await;
}

#[tokio::test]
async fn a_promotion_is_followed_while_the_old_primary_still_takes_writes() {
    let stubborn = ["--rename-command", "SLAVEOF", "", "--rename-command", "REPLICAOF", ""].map(String::from);
    let old = Launch { arguments: stubborn.into(), ..Launch::new(Flavour::System) }.start().await;
    let (new, late) = (Redis::start().await, Port::reserve());
    replicate(&new, &old).await;
    let watcher = sentinel(Launch::new(Flavour::System), &old, 1, "").await;
    let url = format!("redis-sentinel://{},{}/{PRIMARY_NAME}", late.address(), watcher.address());
    let service = pair_on(&url, THREE_AN_HOUR).await;
    assert_eq!(service.admitted(1, &Facts::get("/")).await, 1);
    eventually("the count is replicated", async || new.counters() == 1).await;

    eventually("the failover begins", async || watcher.command(&["SENTINEL", "FAILOVER", PRIMARY_NAME]) == "OK").await;
    eventually("both have moved", async || new.command(&["CLIENT", "LIST"]).matches("cmd=eval").count() == 2).await;
    wait_until_degraded_is(&service, 0).await;
    assert_eq!(service.replica(1).admitted(3, &Facts::get("/")).await, 2);

    // A Sentinel with an older epoch does not lead them away again.
    let elsewhere = Redis::start().await;
    let stale = sentinel(Launch { port: late, ..Launch::new(Flavour::System) }, &elsewhere, 1, "").await;
    eventually("both ask it", async || stale.command(&["CLIENT", "LIST"]).matches("cmd=sentinel").count() == 2).await;
    assert_counts_are_shared(&service, "/after").await;
    assert_eq!((old.info("role").as_str(), old.counters(), new.counters()), ("master", 1, 2));
}

#[tokio::test]
async fn a_refusal_on_one_shard_gives_back_what_another_took() {
    let cluster = Cluster::start(Flavour::System).await;
    let policy = "domain: edge
limits: [{name: site, key: all, rate: 10/hour}, {name: user, key: principal, rate: 3/hour}]";
    let service = pair_on(&cluster.url(), policy).await;
    assert_eq!(service.admitted(20, &Facts::get("/").user("a")).await, 3);
    assert_eq!(service.admitted(3, &Facts::get("/").user("b")).await, 3);
    assert_eq!(service.admitted(3, &Facts::get("/").user("c")).await, 3);
    assert_eq!(service.admitted(3, &Facts::get("/").user("d")).await, 1);
}

#[tokio::test]
async fn a_cluster_that_is_absent_at_the_start_is_found_later() {
    let nobody = Port::reserve();
    let seed = Proxy::to(nobody.address()).await;
    let service = pair_on(&format!("redis-cluster://{}", seed.address), THREE_AN_HOUR).await;
    assert_eq!(service.metric("edgeward_store_degraded", &[]).await, 2);
    assert_eq!(service.admitted(5, &Facts::get("/")).await, 3);
    let cluster = Cluster::start(Flavour::System).await;
    seed.set(|conduct| conduct.target = cluster.nodes[0].address());
    wait_until_degraded_is(&service, 0).await;
    assert_counts_are_shared(&service, "/after").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn eight_descriptors_reach_three_shards_before_any_reply_is_read() {
    let (cluster, mut proxies) = (Cluster::start(Flavour::System).await, Vec::new());
    for node in &cluster.nodes {
        let proxy = Proxy::to(node.address()).await;
        assert_eq!(node.command(&["CONFIG", "SET", "cluster-announce-port", &proxy.address.port().to_string()]), "OK");
        proxies.push(proxy);
    }
    let announces_all = |node: &Redis| {
        let slots = node.command(&["CLUSTER", "SLOTS"]);
        proxies.iter().all(|proxy| slots.lines().any(|line| line == proxy.address.port().to_string()))
    };
    eventually("the proxies are announced", async || cluster.nodes.iter().all(announces_all)).await;
    let policy = "domain: edge\ndescriptors: [{key: k, rate_limit: {unit: hour, requests_per_unit: 5}}]";
    let service = Service::with_policy(policy).redis_at(&cluster.url()).start().await;
    // Consecutive values would crowd onto one shard.
    let call = async |values: std::ops::Range<usize>| {
        let descriptors = values.map(|value| Facts::of(&[("k", &(value * 102).to_string())]).descriptor()).collect();
        service.call(RateLimitRequest { domain: "edge".into(), descriptors, hits_addend: 0 }).await.unwrap()
    };
    // Loads the script on every shard.
    assert!(call(100..130).await.passed());

    proxies.iter().for_each(|proxy| proxy.set(|conduct| conduct.holds_replies = true));
    let release = async {
        let counters = || cluster.nodes.iter().map(Redis::counters).sum::<usize>();
        eventually("all eight are counted", async || counters() == 38).await;
        proxies.iter().for_each(|proxy| proxy.set(|conduct| conduct.holds_replies = false));
    };
    let (reply, ()) = tokio::join!(call(0..8), release);
    assert_eq!(reply.statuses.iter().map(|status| status.limit_remaining).collect::<Vec<_>>(), [4; 8]);
    assert_eq!(service.metric("edgeward_store_fallbacks_total", &[]).await, 0);
}
