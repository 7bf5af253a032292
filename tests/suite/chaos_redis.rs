//! Redis is broken under steady load through Envoy. `make chaos` shows the times.

use std::time::Duration;

use tokio::time::sleep;

use crate::support::load::{CALLERS, CAP, Rig, is_full_length, seconds};
use crate::support::process::Port;
use crate::support::proxy::{Cut, Proxy};
use crate::support::redis::{Flavour, Launch, Redis};
use crate::support::topology::{Cluster, PRIMARY_NAME, hosts, replicate, sentinel};
use crate::support::*;

const FALLBACKS: &str = "edgeward_store_fallbacks_total";
const NEVER_TIMES_OUT: &str = "15s";

#[tokio::test(flavor = "multi_thread")]
async fn a_paused_redis_fails_no_request_and_meets_no_flood_afterwards() {
    let mut redis = Redis::start().await;
    let rig = Rig::start(&redis.url(), "2s").await;
    let warm_up = rig.load();
    sleep(seconds(1, 5)).await;
    let mut sent = warm_up.finish("healthy").await;

    let (load, before) = (rig.load(), rig.kibibytes());
    redis.process.signal("STOP");
    sleep(seconds(3, 30)).await;
    rig.wait_until_degraded_is(2).await;
    let (unanswered, after) = (rig.metric(FALLBACKS).await, rig.kibibytes());
    assert_eq!(rig.admitted("during").await, CAP);
    redis.process.signal("CONT");
    let recovery = rig.wait_until_degraded_is(0).await;
    assert!(rig.counts_in_redis("after").await);
    sent += load.finish("paused").await;
    println!("paused: back after {recovery:.1?}; memory {before} KiB before, {after} KiB at the end");

    assert!(after < before + 4096, "memory grew from {before} to {after} KiB");
    // Only what was already on the wire may still arrive: two batches for each replica.
    let on_the_wire = 4 * CALLERS as u64;
    assert!(unanswered > on_the_wire && rig.counted().await <= sent - unanswered + on_the_wire);
}

#[tokio::test(flavor = "multi_thread")]
async fn limits_hold_while_redis_is_killed_and_return_to_it_when_it_restarts_empty() {
    let mut redis = Redis::start().await;
    let rig = Rig::start(&redis.url(), NEVER_TIMES_OUT).await;
    let load = rig.load();
    assert!(rig.counts_in_redis("before").await);
    redis.kill();
    assert_eq!(rig.admitted("during").await, CAP);
    sleep(seconds(1, 10)).await;
    redis.restart().await;
    let recovery = rig.wait_until_degraded_is(0).await;
    assert!(rig.counts_in_redis("after").await);
    load.finish("killed").await;
    println!("killed: back {recovery:.1?} after the restart");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_start_without_redis_serves_from_memory_and_says_so() {
    let port = Port::reserve();
    let rig = Rig::start(&format!("redis://{}", port.address()), NEVER_TIMES_OUT).await;
    let load = rig.load();
    assert_eq!(rig.metric("edgeward_store_degraded").await, 2);
    assert_eq!(rig.admitted("during").await, CAP);
    sleep(seconds(1, 10)).await;
    assert_eq!(rig.replicas[0].process.output().matches("Redis is not answering").count(), 1);
    let _redis = Launch { port, ..Launch::new(Flavour::System) }.start().await;
    let recovery = rig.wait_until_degraded_is(0).await;
    assert!(rig.counts_in_redis("after").await);
    load.finish("absent at start").await;
    println!("absent at start: counting {recovery:.1?} after Redis started");
}

#[tokio::test(flavor = "multi_thread")]
async fn counting_resumes_after_a_sentinel_failover() {
    let (mut primary, replica, mut sentinels) = (Redis::start().await, Redis::start().await, Vec::new());
    replicate(&replica, &primary).await;
    // A split vote is tried again after twice the failover's timeout.
    let settings = format!("sentinel failover-timeout {PRIMARY_NAME} 3000");
    for _ in 0..3 {
        sentinels.push(sentinel(Launch::new(Flavour::System), &primary, 2, &settings).await);
    }
    let is_ready = |sentinel: &Redis| sentinel.info("master0").ends_with("slaves=1,sentinels=3");
    eventually("the Sentinels have met", async || sentinels.iter().all(is_ready)).await;
    let rig = Rig::start(&format!("redis-sentinel://{}/{PRIMARY_NAME}", hosts(&sentinels)), NEVER_TIMES_OUT).await;
    let load = rig.load();
    assert!(rig.counts_in_redis("before").await);
    let written: u64 = primary.info("master_repl_offset").parse().unwrap();
    eventually("it is replicated", async || replica.info("slave_repl_offset").parse::<u64>().unwrap() >= written).await;

    primary.kill();
    assert_eq!(rig.admitted("during").await, CAP);
    for sentinel in &sentinels {
        assert_eq!(sentinel.command(&["SENTINEL", "SET", PRIMARY_NAME, "down-after-milliseconds", "2000"]), "OK");
    }
    eventually("the replica is promoted", async || replica.info("role") == "master").await;
    let recovery = rig.wait_until_degraded_is(0).await;
    assert!(rig.counts_in_redis("after").await);
    assert_eq!(rig.admitted("before").await, 0);
    load.finish("Sentinel failover").await;
    println!("Sentinel failover: counting {recovery:.1?} after the promotion");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_primary_of_a_cluster_degrades_only_its_own_shard_until_it_is_replaced() {
    let mut cluster = Cluster::start(Flavour::System).await;
    let heir = cluster.add_replica_of(0).await;
    let rig = Rig::start(&cluster.url(), NEVER_TIMES_OUT).await;
    let load = rig.load();
    let mut is_on_first_shard = Vec::new();
    eventually("the steady load has all its keys", async || {
        cluster.nodes[..3].iter().map(Redis::counters).sum::<usize>() == 32
    })
    .await;
    for name in 0..16 {
        let before = cluster.nodes[0].counters();
        rig.replicas[0].client.ask(&Facts::get(&format!("/cap/{name}"))).await;
        is_on_first_shard.push(cluster.nodes[0].counters() > before);
    }
    assert!(is_on_first_shard.contains(&true) && is_on_first_shard.contains(&false));

    cluster.nodes[0].kill();
    rig.wait_until_degraded_is(2).await;
    for (name, is_lost) in is_on_first_shard.into_iter().enumerate() {
        let admitted = rig.replicas[1].client.admitted(CAP, &Facts::get(&format!("/cap/{name}"))).await;
        assert_eq!(admitted, if is_lost { CAP / 2 } else { CAP - 1 });
    }
    assert_eq!(rig.metric("edgeward_store_degraded").await, 2);
    for node in &cluster.nodes[1..] {
        assert_eq!(node.command(&["CONFIG", "SET", "cluster-node-timeout", "3000"]), "OK");
    }
    eventually("the replica is promoted", async || cluster.nodes[heir].info("role") == "master").await;
    let recovery = rig.wait_until_degraded_is(0).await;
    for name in 0..16 {
        assert!(rig.counts_in_redis(&format!("after-{name}")).await);
    }
    load.finish("Cluster primary lost").await;
    println!("Cluster primary lost: counting {recovery:.1?} after the promotion");
}

#[tokio::test(flavor = "multi_thread")]
async fn resharding_onto_a_new_node_counts_every_request_once() {
    let mut cluster = Cluster::start(Flavour::System).await;
    let new = cluster.add_node().await;
    let (from, to, from_id, to_id) = (&cluster.nodes[0], &cluster.nodes[new], cluster.id(0), cluster.id(new));
    let rig = Rig::start(&cluster.url(), NEVER_TIMES_OUT).await;
    let load = rig.load();
    eventually("the shard has keys", async || from.counters() >= 5).await;

    let keys = from.command(&["KEYS", "*"]);
    let slots: Vec<_> = keys.lines().map(|key| from.command(&["CLUSTER", "KEYSLOT", key])).collect();
    for (key, slot) in keys.lines().zip(&slots) {
        assert_eq!(to.command(&["CLUSTER", "SETSLOT", slot, "IMPORTING", &from_id]), "OK");
        assert_eq!(from.command(&["CLUSTER", "SETSLOT", slot, "MIGRATING", &to_id]), "OK");
        assert_eq!(from.command(&["MIGRATE", "127.0.0.1", &to.port(), key, "0", "20000"]), "OK");
    }
    sleep(seconds(2, 10)).await;
    eventually("calls have been redirected", async || !to.info("cmdstat_eval").is_empty()).await;
    for slot in &slots {
        assert_eq!(to.command(&["CLUSTER", "SETSLOT", slot, "NODE", &to_id]), "OK");
        assert_eq!(from.command(&["CLUSTER", "SETSLOT", slot, "NODE", &to_id]), "OK");
    }
    sleep(seconds(2, 5)).await;
    let sent = load.finish("resharding").await;
    assert!(!from.info("errorstat_ASK").is_empty());
    assert_eq!((rig.metric(FALLBACKS).await, rig.metric("edgeward_redis_errors_total").await), (0, 0));
    assert_eq!(rig.counted().await, sent);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cut_connection_counts_nothing_twice_and_leaves_no_key_without_expiry() {
    let redis = Redis::start().await;
    let proxy = Proxy::to(redis.address()).await;
    let rig = Rig::start(&proxy.url(), NEVER_TIMES_OUT).await;
    let (cuts, client) = (if is_full_length() { 40 } else { 8 }, &rig.replicas[0].client);
    assert!(rig.counts_in_redis("before").await);
    // One call at a time first, so that each cut is known to hit it.
    for (name, cut, counted) in [("lost-reply", Cut::BeforeReply, 1), ("lost-command", Cut::WithinCommand, 0)] {
        let (facts, connections) = (Facts::get(&format!("/cap/{name}")), proxy.conduct.borrow().connections);
        proxy.set(|conduct| conduct.cut = Some(cut));
        assert!(client.ask(&facts).await.passed());
        eventually("it has reconnected", async || proxy.conduct.borrow().connections > connections).await;
        rig.wait_until_degraded_is(0).await;
        assert_eq!(client.admitted(CAP, &facts).await, CAP - counted, "{name}");
    }

    let (load, before) = (rig.load(), rig.metric(FALLBACKS).await);
    for cut in [Cut::BeforeReply, Cut::WithinCommand].into_iter().cycle().take(cuts) {
        proxy.set(|conduct| conduct.cut = Some(cut));
        eventually("the cut is made", async || proxy.conduct.borrow().cut.is_none()).await;
        sleep(Duration::from_millis(300)).await;
    }
    let sent = load.finish("connection cut").await;
    rig.wait_until_degraded_is(0).await;
    let (unanswered, counted) = (rig.metric(FALLBACKS).await - before, rig.counted().await);
    println!("connection cut: {cuts} cuts, {sent} sent, {counted} counted in Redis, {unanswered} in memory");
    assert!(unanswered >= cuts as u64 && (sent - unanswered..=sent).contains(&counted));
    assert!(redis.lifetimes().iter().all(|&left| left > 0));
}
