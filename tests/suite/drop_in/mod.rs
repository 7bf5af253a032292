//! The binary under the name `ratelimit`, set up as envoyproxy/ratelimit is.

mod endpoints;
mod redis;
mod rules;
mod statistics;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::support::grpc::{Client, Reply};
use crate::support::http::Response;
use crate::support::process::{Port, Process};
use crate::support::redis::Redis;
use crate::support::{Facts, Request, eventually};

/// The binary runs on the real clock, so the windows are a year long.
const RULES: &str = "
domain: shop
descriptors:
  - key: PATH
    value: /cart
    rate_limit: {unit: year, requests_per_unit: 2}
  - key: PATH
    rate_limit: {unit: year, requests_per_unit: 5}
  - key: plan
    value: free
    descriptors:
      - key: user
        detailed_metric: true
        rate_limit: {unit: year, requests_per_unit: 1, name: free}
  - key: burst
    rate_limit: {unit: second, requests_per_unit: 100}
  - key: staff
    rate_limit: {unlimited: true}
";

/// What a Deployment gives the container: a command, variables, a mounted ConfigMap, and a Redis.
struct Pod {
    root: TempDir,
    redis: Redis,
    grpc: Port,
    http: Port,
    debug: Port,
    prometheus: Port,
}

impl Pod {
    async fn new() -> Self {
        let [grpc, http, debug, prometheus] = [(); 4].map(|()| Port::reserve());
        let pod = Self { root: TempDir::new().unwrap(), redis: Redis::start().await, grpc, http, debug, prometheus };
        symlink(env!("CARGO_BIN_EXE_edgeward"), pod.root.path().join("ratelimit")).unwrap();
        pod.mount("..first", RULES);
        symlink("..data/config.yaml", pod.config().join("config.yaml")).unwrap();
        pod
    }

    fn path(&self, name: &str) -> String {
        self.root.path().join(name).display().to_string()
    }

    fn config(&self) -> PathBuf {
        self.root.path().join("data/ratelimit/config")
    }

    /// Publishes a version of the ConfigMap as the kubelet does.
    fn mount(&self, version: &str, rules: &str) {
        let config = self.config();
        fs::create_dir_all(config.join(version)).unwrap();
        fs::write(config.join(version).join("config.yaml"), rules).unwrap();
        symlink(version, config.join("..data_tmp")).unwrap();
        fs::rename(config.join("..data_tmp"), config.join("..data")).unwrap();
    }

    /// With the variables of Istio's sample, but on loopback, and then `more`.
    fn spawn(&self, more: &[(&str, &str)]) -> Process {
        let mut command = Command::new(self.path("ratelimit"));
        command.env_clear().envs([
            ("LOG_LEVEL", "debug"),
            ("REDIS_SOCKET_TYPE", "tcp"),
            ("REDIS_URL", &address_of(&self.redis)),
            ("USE_STATSD", "false"),
            ("RUNTIME_ROOT", &self.path("data")),
            ("RUNTIME_SUBDIRECTORY", "ratelimit"),
            ("RUNTIME_WATCH_ROOT", "false"),
            ("RUNTIME_IGNOREDOTFILES", "true"),
            // An IPv6 socket, as with `::`, which the tests' IPv4 reaches only if it is dual-stack.
            ("HOST", loopback()),
            ("GRPC_HOST", loopback()),
            ("DEBUG_HOST", "127.0.0.1"),
            ("PORT", &self.http.number().to_string()),
            ("GRPC_PORT", &self.grpc.number().to_string()),
            ("DEBUG_PORT", &self.debug.number().to_string()),
            ("PROMETHEUS_ADDR", &self.prometheus.address().to_string()),
            ("EDGEWARD_REDIS_TIMEOUT", "30s"),
        ]);
        Process::spawn(command.envs(more.iter().copied()))
    }

    async fn start(&self, more: &[(&str, &str)]) -> Process {
        let mut process = self.spawn(more);
        process.wait_until_listening(self.http.address()).await;
        process
    }

    /// What a start that must fail prints.
    async fn refusal(&self, more: &[(&str, &str)]) -> String {
        let mut process = self.spawn(more);
        assert_eq!(process.exit_status().await.code(), Some(1), "{more:?}");
        process.output()
    }

    fn client(&self) -> Client {
        Client::new(self.grpc.address())
    }

    async fn ask(&self, entries: &[(&str, &str)]) -> Reply {
        self.client().ask_in("shop", &Facts::of(entries)).await
    }

    async fn json(&self, body: &str) -> Response {
        Request::post("/json").body("application/json", body).send(self.http.address()).await
    }

    async fn debug_page(&self, path: &str) -> String {
        Request::get(path).send(self.debug.address()).await.text()
    }

    async fn health(&self) -> (u16, String) {
        let response = Request::get("/healthcheck").send(self.http.address()).await;
        (response.status, response.text())
    }

    async fn wait_for_health(&self, status: u16) {
        eventually("the health changes", async || self.health().await.0 == status).await;
    }
}

fn address_of(redis: &Redis) -> String {
    redis.url().replace("redis://", "")
}

fn loopback() -> &'static str {
    if tokio::net::TcpSocket::new_v6().is_ok() { "::ffff:127.0.0.1" } else { "127.0.0.1" }
}

#[track_caller]
fn assert_has_lines(text: &str, lines: &[&str]) {
    for wanted in lines {
        assert!(text.lines().any(|line| line == *wanted), "no line {wanted:?} in:\n{text}");
    }
}
