//! Ceilings on what is open at once, and the life of a lease.

use futures_util::future::join_all;
use futures_util::{SinkExt, StreamExt};
use tokio::sync::Mutex;

use crate::support::envoy::{Envoy, EnvoyConfig};
use crate::support::http::WebSocket;
use crate::support::*;

const TTL: Millis = 30 * SECOND;

/// Both ends of each socket are in this process, which may have only 1,024 file descriptors.
static MANY_SOCKETS: Mutex<()> = Mutex::const_new(());

fn ceiling(settings: &str) -> String {
    format!("domain: edge\nconcurrency:\n  - {{name: sockets, when: {{labels: [sockets]}}, {settings}}}\n")
}

fn socket() -> Facts {
    Facts::get("/ws").label("sockets")
}

fn quick_heartbeats() -> EnvoyConfig {
    EnvoyConfig::default()
        .edit("access_log_flush_interval: 10s", "access_log_flush_interval: 0.25s")
        .edit("log_name: leases,", "log_name: leases, buffer_flush_interval: 0.05s,")
}

async fn two_replicas(max: usize, config: EnvoyConfig) -> Site {
    let policy = ceiling(&format!("key: all, max: {max}"));
    Site::around(Service::with_policy(&policy).replicas(2).start().await, config).await
}

/// Tries that many handshakes at once, and keeps the sockets that open.
async fn open(site: &Site, tries: usize) -> Vec<WebSocket> {
    let (request, mut sockets) = (Request::get("/ws"), Vec::new());
    // In rounds, to stay within the application's backlog.
    for round in vec![&request; tries].chunks(70) {
        for handshake in join_all(round.iter().map(|request| site.open_websocket(request))).await {
            match handshake {
                Ok(socket) => sockets.push(socket),
                Err(refusal) => assert_eq!(refusal.status, 429),
            }
        }
    }
    sockets
}

/// The leases in Redis that have more than `left` to run.
fn leases(site: &mut Site, left: Millis) -> usize {
    let script = "local count = 0
        for _, key in ipairs(redis.call('KEYS', '*')) do
          if redis.call('TYPE', key).ok == 'zset' then count = count + redis.call('ZCOUNT', key, ARGV[1], '+inf') end
        end
        return count";
    let after = format!("({}", site.service.clock.now() + left);
    site.service.redis().command(&["EVAL", script, "0", &after]).parse().unwrap()
}

/// Moves the clock by one heartbeat period, and waits until `living` leases have been renewed.
async fn heartbeat_period(site: &mut Site, living: usize) {
    site.service.clock.advance(10 * SECOND);
    eventually("the open sockets alone have had a heartbeat", async || leases(site, TTL - 1) == living).await;
}

async fn gaps(service: &Service) -> u64 {
    service.metric("edgeward_gaps_total", &[("kind", "no_heartbeats")]).await
}

#[tokio::test]
async fn the_201st_socket_is_refused_and_closing_one_admits_one() {
    let _alone = MANY_SOCKETS.lock().await;
    let mut site = two_replicas(200, EnvoyConfig::default()).await;
    let mut sockets = open(&site, 210).await;
    assert_eq!(sockets.len(), 200);
    for replica in &site.service.replicas {
        assert!(replica.scrape().await.sum("edgeward_decisions_total", &[("result", "admitted")]) > 0);
    }
    let refusal = site.send(&Request::get("/ws")).await;
    assert_eq!((refusal.status, &*refusal.code(), refusal.retry_after()), (429, "too_many_open", Some(1)));

    sockets.pop();
    eventually("the lease is released", async || leases(&mut site, 0) == 199).await;
    // A replica believes a full ceiling for this long.
    site.service.clock.advance(50);
    assert_eq!(open(&site, 10).await.len(), 1);
}

#[tokio::test]
async fn the_slots_of_a_killed_envoy_are_free_once_its_heartbeats_lapse() {
    let _alone = MANY_SOCKETS.lock().await;
    let mut site = two_replicas(200, EnvoyConfig::default()).await;
    let sockets = open(&site, 200).await;
    assert_eq!(sockets.len(), 200);
    site.envoy.kill();
    drop(sockets);
    site.envoy = Envoy::start(EnvoyConfig::default(), &site.service.grpc_addresses(), site.application.address).await;

    site.service.clock.advance(TTL - 1);
    assert_eq!(open(&site, 2).await.len(), 0);
    site.service.clock.advance(1);
    assert_eq!(open(&site, 210).await.len(), 200);
}

#[tokio::test]
async fn aborted_handshakes_hold_no_slot_once_their_leases_lapse() {
    let _alone = MANY_SOCKETS.lock().await;
    let mut site = two_replicas(200, quick_heartbeats()).await;
    let living = open(&site, 1).await;
    let handshake = Request::get("/ws")
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-version", "13")
        .header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==");
    let unanswered = handshake.clone().held().begin(site.envoy.address()).await;
    eventually("such a handshake reaches the application", async || site.application.reached() == 2).await;
    drop(unanswered);
    for _ in 0..40 {
        let mut streams = join_all((0..50).map(|_| handshake.begin(site.envoy.address()))).await;
        // Some leave before edgeward is asked, some while it decides, and some after.
        while streams.pop().is_some() {
            tokio::task::yield_now().await;
        }
        assert_eq!(site.send(&Request::get("/")).await.status, 200);
    }

    for _ in 0..4 {
        heartbeat_period(&mut site, living.len()).await;
    }
    assert_eq!(open(&site, 210).await.len(), 199);
}

#[tokio::test]
async fn a_client_who_leaves_while_redis_decides_holds_no_slot() {
    let service = Service::start(StoreKind::Redis, &ceiling("key: all, max: 1")).await;
    let mut site = Site::around(service, EnvoyConfig::default()).await;
    site.service.redis().process.signal("STOP");
    let leaver = Request::get("/ws").begin(site.envoy.address()).await;
    // No rule counts this path, and its call follows the other on Envoy's connection to edgeward.
    assert_eq!(site.send(&Request::get("/")).await.status, 200);
    drop(leaver);
    assert_eq!(site.send(&Request::get("/")).await.status, 200);
    site.service.redis().process.signal("CONT");
    // Too little time passes for a lease to lapse.
    eventually("the slot is free", async || {
        site.service.clock.advance(1);
        open(&site, 1).await.len() == 1
    })
    .await;
}

#[tokio::test]
async fn heartbeats_keep_the_slot_of_an_open_socket() {
    let mut site = two_replicas(1, quick_heartbeats()).await;
    let mut held = open(&site, 1).await.remove(0);
    for _ in 0..12 {
        heartbeat_period(&mut site, 1).await;
        assert_eq!(open(&site, 2).await.len(), 0);
    }
    held.send("still here".into()).await.unwrap();
    assert_eq!(held.next().await.unwrap().unwrap(), "still here".into());

    drop(held);
    eventually("the lease is released", async || leases(&mut site, 0) == 0).await;
    assert_eq!(gaps(&site.service).await, 0);
}

#[tokio::test]
async fn a_socket_that_outlives_its_lease_for_want_of_heartbeats_is_reported() {
    let config = EnvoyConfig::default().edit("access_log_options: {access_log_flush_interval: 10s}", "");
    let site = two_replicas(1, config).await;
    let held = open(&site, 1).await;
    site.service.clock.advance(TTL);
    drop(held);
    eventually("the gap is reported", async || gaps(&site.service).await == 1).await;
}

#[tokio::test]
async fn the_built_in_policy_lets_no_caller_fill_the_ceiling() {
    let _alone = MANY_SOCKETS.lock().await;
    let site = Site::start(StoreKind::Redis, BUILT_IN).await;
    let sockets = open(&site, 105).await;
    assert_eq!(sockets.len(), 100);
    assert!(site.open_websocket(&Request::get("/ws").source(3)).await.is_ok());
}

on_both_stores!(
    a_repeated_or_unknown_release_frees_nothing,
    a_request_that_a_limit_refuses_holds_no_lease,
    a_request_that_a_ceiling_refuses_costs_no_limit,
    a_lease_lasts_for_its_ttl_and_a_late_release_frees_no_other,
    a_shadow_ceiling_reports_but_admits,
);

async fn a_repeated_or_unknown_release_frees_nothing(store: StoreKind) {
    let service = Service::start(store, &ceiling("key: all, max: 2")).await;
    let (first, _second) = (service.ask(&socket()).await, service.ask(&socket()).await);
    for lease in [first.lease(), first.lease(), first.lease(), "1.unknown", &first.lease()[..20]] {
        assert!(service.ask(&Facts::release(lease)).await.passed());
    }
    assert_eq!(service.admitted(3, &socket()).await, 1);
    assert_eq!(service.metric("edgeward_gaps_total", &[("kind", "unreadable_report")]).await, 2);
}

async fn a_request_that_a_limit_refuses_holds_no_lease(store: StoreKind) {
    for placement in ["", ", store: local"] {
        let limit = format!("limits: [{{name: cap, key: principal, rate: 1/hour{placement}}}]");
        let service = Service::start(store, &(ceiling("key: all, max: 2") + &limit)).await;
        assert_eq!(service.admitted(5, &socket().user("ann")).await, 1);
        let refusal = service.ask(&socket().user("ann")).await;
        assert_eq!((&*refusal.code(), refusal.metadata.get("lease")), ("rate_limited", None));
        assert!(service.ask(&socket().user("bob")).await.passed());
        assert_eq!(service.ask(&socket().user("cy")).await.code(), "too_many_open");
    }
}

async fn a_request_that_a_ceiling_refuses_costs_no_limit(store: StoreKind) {
    for placement in ["", ", store: local"] {
        let limit = format!("limits: [{{name: cap, key: all, rate: 10/hour{placement}}}]");
        let service = Service::start(store, &(ceiling("key: all, max: 1") + &limit)).await;
        assert_eq!(service.admitted(20, &socket()).await, 1);
        assert_eq!(service.ask(&Facts::get("/")).await.remaining(), Some(8));
    }
}

async fn a_lease_lasts_for_its_ttl_and_a_late_release_frees_no_other(store: StoreKind) {
    let service = Service::start(store, &ceiling("key: all, max: 1, ttl: 1h")).await;
    let first = service.ask(&socket()).await;
    service.clock.advance(HOUR - 1);
    assert_eq!(service.admitted(2, &socket()).await, 0);
    service.clock.advance(1);
    assert_eq!(service.admitted(2, &socket()).await, 1);
    service.ask(&Facts::release(first.lease())).await;
    assert_eq!(service.admitted(2, &socket()).await, 0);
    assert_eq!(gaps(&service).await, 1);
}

async fn a_shadow_ceiling_reports_but_admits(store: StoreKind) {
    let service = Service::start(store, &ceiling("key: all, max: 1, shadow: true")).await;
    assert_eq!(service.admitted(3, &socket()).await, 3);
    assert_eq!(service.metric("edgeward_decisions_total", &[("result", "shadow_refused")]).await, 2);
}
