//! Replicas flooded, restarted and killed, as real binaries under steady load through Envoy.

use std::cell::{Cell, RefCell};
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitRequest;
use futures_util::future::join_all;
use tempfile::TempDir;

use crate::algorithms::limit;
use crate::binary::{Server, policy_file};
use crate::support::application::Application;
use crate::support::balancer::Balancer;
use crate::support::envoy::{Envoy, EnvoyConfig};
use crate::support::grpc::{Client, DOMAIN};
use crate::support::metrics::Scrape;
use crate::support::redis::Redis;
use crate::support::*;

/// One failure locks, and an attempt whose outcome is lost stays open, so the two can be told apart.
const POLICY: &str = "domain: edge
limits:
  - {name: site, when: {paths: [/page]}, key: all, rate: 1000000/366d, algorithm: sliding_window}
  - {name: capped, when: {paths: [/capped]}, key: ip, rate: 1/day, algorithm: token_bucket}
  - {name: flooded, when: {paths: [/flood]}, key: ip, rate: [9/1d, 9/2d, 9/3d, 9/4d, 9/5d, 9/6d, 9/7d, 9/8d]}
logins:
  - name: login
    when: {paths: [/auth/login]}
    account: {field: email}
    failure: {status: [401]}
    pending: 1h
    lockout: {after: 1, lock_for: 2h, max_lock: 2h, forget_after: 3h}";
const KEYS_PER_ADDRESS: u32 = 8;
const ADDRESSES_PER_CALL: u32 = 25;

/// As docs/reliability.md advises for replicas at fixed addresses.
const HEALTH_CHECKS: &str = "  - name: edgeward
    common_lb_config: {healthy_panic_threshold: {value: 0}}
    health_checks:
    - {grpc_health_check: {}, interval: 0.1s, no_traffic_interval: 0.1s, timeout: 20s, unhealthy_threshold: 1, healthy_threshold: 1}
";

fn is_full_size() -> bool {
    std::env::var("CHAOS").is_ok_and(|length| length == "full")
}

/// An Envoy that lets no request pass unasked, so that a lost call shows.
fn strict() -> EnvoyConfig {
    EnvoyConfig::default().edit("failure_mode_deny: false", "failure_mode_deny: true")
}

/// Repeats `round` from several callers until `fault` has ended, and gives the number of rounds.
async fn under_load(callers: usize, round: impl AsyncFn(u64), fault: impl Future<Output = ()>) -> u64 {
    let (is_over, rounds) = (Cell::new(false), Cell::new(0));
    let caller = async |_| {
        while !is_over.get() {
            round(rounds.replace(rounds.get() + 1)).await;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::join!(join_all((0..callers).map(caller)), async {
        fault.await;
        is_over.set(true);
    });
    rounds.get()
}

async fn metric(server: &Server, name: &str) -> u64 {
    Scrape::of(server.http.address()).await.sum(name, &[])
}

async fn guess(envoy: SocketAddr, account: &str) {
    let response = Request::login(account, "guess").answered_after_millis(20).send(envoy).await;
    assert_eq!((response.status, &*response.text()), (401, "from the application"));
}

async fn is_locked(client: &Client, account: &str) -> bool {
    client.check(&Check::login(account)).await.code() == "locked_out"
}

#[tokio::test]
async fn a_flood_of_keys_frees_neither_a_locked_account_nor_a_refused_caller() {
    let (keys, max_keys): (u32, u32) = if is_full_size() { (5_000_000, 100_000) } else { (50_000, 1_000) };
    let policy = policy_file(POLICY);
    let mut server = Server::spawn(&["--policy", &policy.path, "--max-keys", &max_keys.to_string()], &[]);
    let (client, application) = (server.ready().await, Application::start().await);
    let proxy = Envoy::start(strict(), &[server.grpc.address()], application.address).await;
    let envoy = proxy.address();
    // Two of each: one who keeps knocking, and one who keeps still until the flood is over.
    for (account, source) in [("restless", 2), ("patient", 3)] {
        guess(envoy, account).await;
        assert!(is_locked(&client, account).await);
        for status in [200, 429] {
            assert_eq!(Request::get("/capped").source(source).send(envoy).await.status, status);
        }
    }
    let assert_held = async |account: &str, source: u8| {
        assert_eq!(Request::login(account, RIGHT_PASSWORD).send(envoy).await.code(), "locked_out");
        assert_eq!(Request::get("/capped").source(source).send(envoy).await.status, 429);
    };

    let (started, resident) = (Instant::now(), RefCell::new(Vec::new()));
    let calls = keys / KEYS_PER_ADDRESS / ADDRESSES_PER_CALL;
    let flood = async {
        for call in 0..calls {
            let address = |n| Ipv4Addr::from_bits(0x0a00_0000 + call * ADDRESSES_PER_CALL + n).to_string();
            let descriptors = (0..ADDRESSES_PER_CALL).map(|n| Facts::get("/flood").ip(&address(n)).descriptor());
            let request =
                RateLimitRequest { domain: DOMAIN.into(), descriptors: descriptors.collect(), hits_addend: 0 };
            assert!(client.call(request).await.unwrap().passed());
            // Logins have a table of their own, which these overfill twice.
            for n in 0..2 {
                assert!(client.check(&Check::login(&format!("flood-{call}-{n}"))).await.passed());
            }
            if (call + 1) % (calls / 5) == 0 {
                resident.borrow_mut().push(server.process.resident_kib() / 1_024);
            }
        }
    };
    let round = async |number| {
        assert_eq!(Request::get("/page").send(envoy).await.status, 200);
        guess(envoy, &format!("visitor-{number}")).await;
        assert_held("restless", 2).await;
    };
    let rounds = under_load(1, round, flood).await;
    let resident = resident.into_inner();
    println!(
        "flood: {keys} keys in {:.1?}, {rounds} rounds of load; MiB at each fifth: {resident:?}",
        started.elapsed()
    );

    assert_held("patient", 3).await;
    assert!(metric(&server, "edgeward_memory_keys").await <= max_keys.into());
    assert!(metric(&server, "edgeward_memory_evictions_total").await >= (keys - max_keys).into());
    assert!(resident[4] <= resident[2] + 8, "memory grew after both tables were full: {resident:?}");
}

#[tokio::test]
async fn a_rolling_restart_fails_no_request_and_loses_no_outcome() {
    let (policy, redis, application) = (policy_file(POLICY), Redis::start().await, Application::start().await);
    let flags = ["--policy", &policy.path, "--redis", &redis.url(), "--redis-timeout", "20s", "--drain-delay", "2s"];
    let mut servers = [(); 3].map(|()| Server::spawn(&flags, &[]));
    for server in &mut servers {
        server.ready().await;
    }
    let addresses = servers.each_ref().map(|server| server.grpc.address());
    let proxy =
        Envoy::start(strict().edit("  - name: edgeward\n", HEALTH_CHECKS), &addresses, application.address).await;
    let envoy = proxy.address();

    let round = async |number| {
        assert_eq!(Request::get("/page").send(envoy).await.status, 200);
        guess(envoy, &format!("user-{number}")).await;
    };
    let restarts = async {
        for server in &mut servers {
            eventually("it has traffic", async || metric(server, "edgeward_calls_total").await >= 20).await;
            let started = Instant::now();
            server.process.signal("TERM");
            assert_eq!(server.process.exit_status().await.code(), Some(0));
            let stopped = started.elapsed();
            server.restart().await;
            eventually("it has traffic again", async || metric(server, "edgeward_calls_total").await >= 20).await;
            println!("rolling restart: gone after {stopped:.1?}, in service again after {:.1?}", started.elapsed());
        }
    };
    let rounds = under_load(4, round, restarts).await;
    println!("rolling restart: {rounds} pages and as many logins");

    let client = servers[0].ready().await;
    assert_eq!(client.ask(&Facts::get("/page")).await.remaining(), Some(1_000_000 - rounds - 1));
    for number in 0..rounds {
        assert!(is_locked(&client, &format!("user-{number}")).await, "outcome {number} of {rounds} was lost");
    }
}

#[tokio::test]
async fn sigkill_keeps_the_locks_that_are_older_than_the_last_interval() {
    let (policy, folder, application) = (policy_file(POLICY), TempDir::new().unwrap(), Application::start().await);
    let state = folder.path().join("state");
    let flags = ["--policy", &policy.path, "--state", state.to_str().unwrap(), "--state-interval", "50ms"];
    let mut server = Server::spawn(&flags, &[]);
    server.ready().await;
    let proxy = Envoy::start(EnvoyConfig::default(), &[server.grpc.address()], application.address).await;
    let envoy = proxy.address();

    // Logins fail closed while the only replica is away. Pages do not.
    let round = async |number| {
        assert_eq!(Request::get("/page").send(envoy).await.status, 200);
        Request::login(&format!("visitor-{number}"), "guess").send(envoy).await;
    };
    let kills = async {
        for life in 0..3 {
            let (client, account) = (server.ready().await, format!("victim-{life}"));
            let is_answered = async || Request::get("/page").send(envoy).await.remaining().is_some();
            eventually("Envoy has reconnected", is_answered).await;
            guess(envoy, &account).await;
            assert!(is_locked(&client, &account).await);
            // The first save to end may have begun before the lock.
            let saves = metric(&server, "edgeward_state_saves_total").await;
            eventually("it has saved", async || metric(&server, "edgeward_state_saves_total").await >= saves + 2).await;
            let started = Instant::now();
            let client = server.restart().await;
            let size = fs::metadata(&state).unwrap().len();
            println!("SIGKILL: ready again after {:.1?}, with a file of {size} bytes", started.elapsed());
            for earlier in 0..=life {
                assert!(is_locked(&client, &format!("victim-{earlier}")).await);
            }
        }
    };
    under_load(2, round, kills).await;
}

#[tokio::test]
async fn a_new_replica_behind_a_tcp_balancer_gets_traffic_and_no_call_fails() {
    let (policy, application) = (policy_file(POLICY), Application::start().await);
    let age = if is_full_size() { "5s" } else { "1s" };
    let [mut old, mut new] =
        [(); 2].map(|()| Server::spawn(&["--policy", &policy.path, "--max-connection-age", age], &[]));
    old.ready().await;
    new.ready().await;
    let balancer = Balancer::start(old.grpc.address()).await;
    let proxy = Envoy::start(strict(), &[balancer.address], application.address).await;

    let round = async |_| assert_eq!(Request::get("/page").send(proxy.address()).await.status, 200);
    let scale_up = async {
        eventually("the first has traffic", async || metric(&old, "edgeward_calls_total").await > 0).await;
        balancer.add(new.grpc.address());
        let started = Instant::now();
        eventually("the new one has traffic", async || metric(&new, "edgeward_calls_total").await > 0).await;
        println!("connection age {age}: a new replica has traffic after {:.1?}", started.elapsed());
    };
    let rounds = under_load(4, round, scale_up).await;
    assert_eq!(metric(&old, "edgeward_calls_total").await + metric(&new, "edgeward_calls_total").await, rounds);
}

#[tokio::test]
async fn calls_in_flight_outlive_the_age_of_their_connection() {
    // Callers wait in this queue, so each connection grows old with calls on it.
    let policy = policy_file(&limit("rate: 10/s, algorithm: token_bucket, burst: 1, queue: 10"));
    let mut server = Server::spawn(&["--policy", &policy.path, "--max-connection-age", "1s"], &[]);
    server.ready().await;
    let (balancer, application) = (Balancer::start(server.grpc.address()).await, Application::start().await);
    let proxy = Envoy::start(strict(), &[balancer.address], application.address).await;

    let round = async |_| assert_eq!(Request::get("/page").send(proxy.address()).await.status, 200);
    let rounds =
        under_load(4, round, eventually("five connections have ended", async || balancer.sent_away() >= 5)).await;
    assert_eq!(metric(&server, "edgeward_calls_total").await, rounds);
    assert!(!server.process.output().contains("panicked"));
}
