//! The command line, and the demo that drives it.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::algorithms::limit;
use crate::support::grpc::Client;
use crate::support::process::{Port, Process, edgeward};
use crate::support::redis::Redis;
use crate::support::*;

const MISSPELT: &str = "domain: edge\nlimits:\n  - name: cap\n    key: ip\n    rate: 1/min\n    shadwo: true\n";

pub struct PolicyFile {
    pub path: String,
    _folder: TempDir,
}

pub fn policy_file(text: &str) -> PolicyFile {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("policy.yaml");
    fs::write(&path, text).unwrap();
    PolicyFile { path: path.to_str().unwrap().to_owned(), _folder: folder }
}

pub struct Server {
    pub process: Process,
    pub grpc: Port,
    pub http: Port,
    command: Command,
}

impl Server {
    pub fn spawn(flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let (grpc, http) = (Port::reserve(), Port::reserve());
        let mut command =
            edgeward(&["serve", "--listen", &grpc.address().to_string(), "--http", &http.address().to_string()]);
        Self { process: Process::spawn(command.args(flags).envs(variables.iter().copied())), grpc, http, command }
    }

    /// Kills it if it still runs, and starts it again on the same ports.
    pub async fn restart(&mut self) -> Client {
        self.process.kill();
        self.process = Process::spawn(&mut self.command);
        self.ready().await
    }

    pub async fn ready(&mut self) -> Client {
        let http = self.http.address();
        self.process.wait_until_listening(http).await;
        eventually("it is ready", async || Request::get("/readyz").send(http).await.status == 200).await;
        Client::new(self.grpc.address())
    }
}

/// The exit code and all output.
async fn finish(mut process: Process) -> (Option<i32>, String) {
    (process.exit_status().await.code(), process.output())
}

async fn check(text: &str) -> (Option<i32>, String) {
    let policy = policy_file(text);
    finish(Process::spawn(&mut edgeward(&["check", &policy.path]))).await
}

#[tokio::test]
async fn check_accepts_what_init_prints() {
    let printed = edgeward(&["init"]).output().unwrap();
    let (code, output) = check(str::from_utf8(&printed.stdout).unwrap()).await;
    assert_eq!(code, Some(0), "{output}");
}

#[test]
fn check_takes_the_policy_flag_and_others_say_when_it_is_missing() {
    let policy = policy_file(BUILT_IN);
    assert!(edgeward(&["check", "--policy", &policy.path]).output().unwrap().status.success());
    for command in [&["explain", "GET", "/"][..], &["replay", &policy.path]] {
        assert!(edgeward(command).output().unwrap().stderr.starts_with(b"note: using the built-in policy"));
    }
}

#[tokio::test]
async fn check_fails_with_the_file_the_line_and_the_fix() {
    let (code, output) = check(MISSPELT).await;
    assert_eq!(code, Some(1));
    assert!(output.contains("policy.yaml:6") && output.contains("shadow"), "{output}");
    assert_eq!(check("").await.0, Some(1));
    assert_eq!(check(&(limit("rate: 1/min") + "exempt: [{paths: ['']}]")).await.0, Some(1));
}

#[tokio::test]
async fn a_faulty_policy_stops_a_start() {
    let policy = policy_file(MISSPELT);
    let (code, output) = finish(Server::spawn(&["--policy", &policy.path], &[]).process).await;
    assert_eq!(code, Some(1));
    assert!(output.contains("policy.yaml:6") && output.contains("shadwo"), "{output}");
}

#[tokio::test]
async fn a_shared_rule_without_redis_stops_a_start() {
    let policy = policy_file(&limit("rate: 1/min, store: shared"));
    let (code, output) = finish(Server::spawn(&["--policy", &policy.path], &[]).process).await;
    assert_eq!(code, Some(1));
    assert!(output.contains("policy.yaml:3") && output.contains("--redis"), "{output}");
}

#[tokio::test]
async fn serve_runs_the_built_in_policy_and_stops_cleanly_on_sigterm() {
    let mut server = Server::spawn(&[], &[]);
    let client = server.ready().await;
    assert_eq!(client.ask(&Facts::get("/").user("alice")).await.number("ratelimit-limit"), Some(300));
    server.process.signal("TERM");
    assert_eq!(server.process.exit_status().await.code(), Some(0));
}

#[tokio::test]
async fn variables_stand_in_for_flags() {
    let (redis, policy) = (Redis::start().await, policy_file(&limit("rate: 7/day, store: shared")));
    let mut server = Server::spawn(&[], &[("EDGEWARD_POLICY", &policy.path), ("EDGEWARD_REDIS", &redis.url())]);
    assert_eq!(server.ready().await.ask(&Facts::get("/")).await.number("ratelimit-limit"), Some(7));
}

#[tokio::test]
async fn json_logs_are_one_object_a_line_and_tell_of_a_faulty_reload() {
    let policy = policy_file(&limit("rate: 1/min"));
    let mut server = Server::spawn(&["--policy", &policy.path, "--log-format", "json"], &[]);
    server.ready().await;
    fs::write(&policy.path, MISSPELT).unwrap();
    eventually("the fault is logged", async || server.process.output().contains("shadwo")).await;
    server.process.signal("TERM");
    for line in finish(server.process).await.1.lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["level"].is_string()), "{line}");
    }
}

#[test]
fn the_demo_stops_its_three_attacks() {
    let mut demo = Command::new("python3");
    demo.args(["-B", "envoy/demo/demo.py", "--edgeward", env!("CARGO_BIN_EXE_edgeward"), "--envoy"]);
    let output = demo.arg(envoy::program()).current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    let shown = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{shown}");
    assert!(shown.contains("rate_limited") && shown.contains("locked_out"), "{shown}");
}
