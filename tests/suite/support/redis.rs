//! A Redis of the test's own.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::eventually;
use super::process::{Port, Process};

#[derive(Clone, Copy)]
pub enum Flavour {
    /// The `redis-server` on the path.
    System,
    /// Redis 6.2.
    Oldest,
    Valkey,
}

/// A server that is yet to start.
pub struct Launch {
    pub flavour: Flavour,
    pub port: Port,
    pub folder: TempDir,
    pub arguments: Vec<String>,
}

impl Launch {
    pub fn new(flavour: Flavour) -> Self {
        Self { flavour, port: Port::reserve(), folder: TempDir::new().unwrap(), arguments: Vec::new() }
    }

    pub fn with(mut self, arguments: &str) -> Self {
        self.arguments.extend(arguments.split_whitespace().map(String::from));
        self
    }

    pub async fn start(self) -> Redis {
        let mut redis = Redis { process: self.spawn(), launch: self };
        redis.wait_until_ready().await;
        redis
    }

    fn spawn(&self) -> Process {
        let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join(".tools");
        let mut command = Command::new(match self.flavour {
            Flavour::System => "redis-server".into(),
            Flavour::Oldest => tools.join("redis-6.2/bin/redis-server"),
            Flavour::Valkey => tools.join("valkey/bin/valkey-server"),
        });
        command.args(&self.arguments).args(["--bind", "127.0.0.1", "--port", &self.port.number().to_string()]);
        Process::spawn(command.args(["--save", "", "--repl-diskless-sync-delay", "0"]).current_dir(self.folder.path()))
    }
}

pub struct Redis {
    pub process: Process,
    launch: Launch,
}

impl Redis {
    pub async fn start() -> Self {
        Launch::new(Flavour::System).start().await
    }

    pub fn address(&self) -> SocketAddr {
        self.launch.port.address()
    }

    pub fn port(&self) -> String {
        self.address().port().to_string()
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Comes back empty, on the same port.
    pub async fn restart(&mut self) {
        self.kill();
        self.process = self.launch.spawn();
        self.wait_until_ready().await;
    }

    pub fn cli(&self, words: &[&str]) -> Command {
        let mut cli = Command::new("redis-cli");
        cli.args(["-h", "127.0.0.1", "-p", &self.port(), "--raw"]).args(words);
        cli
    }

    /// The reply as `redis-cli` prints it.
    pub fn command(&self, words: &[&str]) -> String {
        let output = self.cli(words).output().expect("cannot run redis-cli: `make test` installs what is missing");
        String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
    }

    /// One field of `INFO`, or nothing.
    pub fn info(&self, field: &str) -> String {
        let info = self.command(&["INFO", "all"]);
        info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap_or_default().to_owned()
    }

    /// How many keys there are beside the roster of replicas.
    pub fn counters(&self) -> usize {
        self.command(&["KEYS", "*"]).lines().filter(|key| !key.starts_with("ew1:replicas")).count()
    }

    /// The milliseconds that each key has left, or -1 for one that never expires.
    pub fn lifetimes(&self) -> Vec<i64> {
        let script = "local left = {}
            for i, key in ipairs(redis.call('KEYS', '*')) do left[i] = redis.call('PTTL', key) end
            return left";
        self.command(&["EVAL", script, "0"]).lines().map(|line| line.parse().unwrap()).collect()
    }

    async fn wait_until_ready(&mut self) {
        self.process.wait_until_listening(self.address()).await;
        eventually("Redis answers", async || self.command(&["PING"]) == "PONG").await;
    }
}
