//! Two processes of the binary behind Envoy, under steady load, for the fault tests.
//!
//! `make chaos` sets `CHAOS=full`: faults then last their full length under a deadline of 250 ms.
//! Otherwise faults are short, and deadlines so long that a busy machine cannot miss them.

use std::net::SocketAddr;
use std::time::Duration;
use std::{env, fs};

use tempfile::TempDir;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::application::Application;
use super::envoy::{Envoy, EnvoyConfig};
use super::grpc::Client;
use super::metrics::Scrape;
use super::process::{Port, Process, edgeward};
use super::{Facts, PATIENCE, Request, eventually};

pub const CAP: usize = 12;
pub const CALLERS: usize = 5;
const STEADY_PATHS: usize = 32;
const STEADY_LIMIT: u64 = 1_000_000;
/// Sliding windows, so that midnight changes nothing.
const POLICY: &str = "domain: edge
limits:
  - {name: steady, when: {paths: [/steady/**]}, key: path, rate: 1000000/day, algorithm: sliding_window}
  - {name: cap, when: {paths: [/cap/**]}, key: path, rate: 12/day, algorithm: sliding_window}";

pub fn is_full_length() -> bool {
    env::var("CHAOS").is_ok_and(|length| length == "full")
}

pub fn seconds(short: u64, full: u64) -> Duration {
    Duration::from_secs(if is_full_length() { full } else { short })
}

pub struct Instance {
    pub process: Process,
    pub client: Client,
    grpc: Port,
    http: Port,
}

pub struct Rig {
    pub replicas: Vec<Instance>,
    envoy: Envoy,
    _application: Application,
    _folder: TempDir,
}

impl Rig {
    /// `short_timeout` is `--redis-timeout` in the short form.
    pub async fn start(url: &str, short_timeout: &str) -> Self {
        let (folder, mut replicas) = (TempDir::new().unwrap(), Vec::new());
        fs::write(folder.path().join("policy.yaml"), POLICY).unwrap();
        for _ in 0..2 {
            let (grpc, http) = (Port::reserve(), Port::reserve());
            let mut command = edgeward(&["serve", "--policy", "policy.yaml", "--replicas", "2", "--redis", url]);
            command.args(["--listen", &grpc.address().to_string(), "--http", &http.address().to_string()]);
            if !is_full_length() {
                command.args(["--redis-timeout", short_timeout]);
            }
            let mut process = Process::spawn(command.current_dir(folder.path()));
            process.wait_until_listening(http.address()).await;
            replicas.push(Instance { process, client: Client::new(grpc.address()), grpc, http });
        }
        // Failing closed turns each late or failed answer into an error that the client sees.
        let mut config = EnvoyConfig::default().edit("failure_mode_deny: false", "failure_mode_deny: true");
        if is_full_length() {
            config = config.edit("20s\n              failure_mode_deny", "0.25s\n              failure_mode_deny");
        }
        let (application, addresses) = (Application::start().await, [0, 1].map(|i| replicas[i].grpc.address()));
        let envoy = Envoy::start(config, &addresses, application.address).await;
        Self { replicas, envoy, _application: application, _folder: folder }
    }

    pub fn load(&self) -> Load {
        let (stop, mut callers) = (CancellationToken::new(), JoinSet::new());
        let deadline = if is_full_length() { Duration::from_millis(250) } else { PATIENCE };
        for number in 0..CALLERS {
            let direct = (number == 0).then(|| self.replicas[0].client.with_deadline(deadline));
            callers.spawn(call_steadily(self.envoy.address(), direct, stop.clone()));
        }
        Load { stop, callers }
    }

    /// Of five times the cap, sent through Envoy on a path of its own.
    pub async fn admitted(&self, name: &str) -> usize {
        // Envoy takes turns over all callers, so only many requests are sure to fill both shares.
        let (request, mut admitted) = (Request::get(format!("/cap/{name}")), 0);
        for _ in 0..5 * CAP {
            let status = request.send(self.envoy.address()).await.status;
            assert!(matches!(status, 200 | 429), "status {status}");
            admitted += usize::from(status == 200);
        }
        admitted
    }

    /// Whether one replica alone admits the whole cap, as it does only while it counts in Redis.
    pub async fn counts_in_redis(&self, name: &str) -> bool {
        let facts = Facts::get(&format!("/cap/{name}"));
        self.replicas[0].client.admitted(CAP, &facts).await == CAP
            && !self.replicas[1].client.ask(&facts).await.passed()
    }

    /// What the store holds of the steady load. Ask once, after the load has stopped.
    pub async fn counted(&self) -> u64 {
        let mut counted = 0;
        for path in 0..STEADY_PATHS {
            let reply = self.replicas[0].client.ask(&Facts::get(&format!("/steady/{path}"))).await;
            counted += STEADY_LIMIT - 1 - reply.remaining().unwrap();
        }
        counted
    }

    pub async fn metric(&self, name: &str) -> u64 {
        let mut sum = 0;
        for replica in &self.replicas {
            sum += Scrape::of(replica.http.address()).await.sum(name, &[]);
        }
        sum
    }

    /// Tells how long it took until that many replicas were degraded.
    pub async fn wait_until_degraded_is(&self, replicas: u64) -> Duration {
        let started = Instant::now();
        eventually("the replicas have noticed", async || self.metric("edgeward_store_degraded").await == replicas)
            .await;
        started.elapsed()
    }

    /// The resident memory of the first replica.
    pub fn kibibytes(&self) -> u64 {
        self.replicas[0].process.resident_kib()
    }
}

pub struct Load {
    stop: CancellationToken,
    /// Whether the caller went straight to a replica, and how long each answer took.
    callers: JoinSet<(bool, Vec<Duration>)>,
}

impl Load {
    /// Fails if any request was not admitted. Prints the times, and tells how many were sent.
    pub async fn finish(self, fault: &str) -> u64 {
        self.stop.cancel();
        let callers = self.callers.join_all().await;
        for (way, direct) in [("straight to a replica", true), ("through Envoy", false)] {
            let mut times: Vec<_> =
                callers.iter().filter(|caller| caller.0 == direct).flat_map(|caller| &caller.1).collect();
            times.sort_unstable();
            let (count, median, worst) = (times.len(), times[times.len() / 2], times[times.len() - 1]);
            println!("{fault}: {count} answers {way}, median {median:.2?}, worst {worst:.1?}");
        }
        callers.iter().map(|(_, times)| times.len() as u64).sum()
    }
}

async fn call_steadily(envoy: SocketAddr, direct: Option<Client>, stop: CancellationToken) -> (bool, Vec<Duration>) {
    let mut ticks = tokio::time::interval(Duration::from_millis(if is_full_length() { 10 } else { 40 }));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    // Out of step with the other callers.
    tokio::time::sleep(Duration::from_millis(if direct.is_some() { 5 } else { 0 })).await;
    ticks.reset();
    let mut times = Vec::new();
    while times.is_empty() || !stop.is_cancelled() {
        ticks.tick().await;
        let (path, started) = (format!("/steady/{}", times.len() % STEADY_PATHS), Instant::now());
        let status = match &direct {
            Some(client) => client.ask(&Facts::get(&path)).await.status,
            None => Request::get(path).send(envoy).await.status,
        };
        assert_eq!(status, 200, "a steady request failed");
        times.push(started.elapsed());
    }
    (direct.is_some(), times)
}
