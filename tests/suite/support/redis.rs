//! A Redis of the test's own.

use std::process::Command;

use tempfile::TempDir;

use super::eventually;
use super::process::{Port, Process};

pub struct Redis {
    pub process: Process,
    port: Port,
    folder: TempDir,
}

impl Redis {
    pub async fn start() -> Self {
        let (port, folder) = (Port::reserve(), TempDir::new().unwrap());
        let mut redis = Self { process: spawn(&port, &folder), port, folder };
        redis.wait_until_ready().await;
        redis
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.port.address())
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Comes back empty, on the same port.
    pub async fn restart(&mut self) {
        self.kill();
        self.process = spawn(&self.port, &self.folder);
        self.wait_until_ready().await;
    }

    /// The reply as `redis-cli` prints it.
    pub fn command(&self, words: &[&str]) -> String {
        let mut cli = Command::new("redis-cli");
        cli.args(["-h", "127.0.0.1", "-p", &self.port.number().to_string(), "--raw"]).args(words);
        let output = cli.output().expect("cannot run redis-cli: `make test` installs what is missing");
        String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
    }

    /// The milliseconds that each key has left, or -1 for one that never expires.
    pub fn lifetimes(&self) -> Vec<i64> {
        let script = "local left = {}
            for i, key in ipairs(redis.call('KEYS', '*')) do left[i] = redis.call('PTTL', key) end
            return left";
        self.command(&["EVAL", script, "0"]).lines().map(|line| line.parse().unwrap()).collect()
    }

    async fn wait_until_ready(&mut self) {
        self.process.wait_until_listening(self.port.address()).await;
        eventually("Redis answers", async || self.command(&["PING"]) == "PONG").await;
    }
}

fn spawn(port: &Port, folder: &TempDir) -> Process {
    let mut command = Command::new("redis-server");
    command.args(["--bind", "127.0.0.1", "--port", &port.number().to_string(), "--save", ""]);
    Process::spawn(command.current_dir(folder.path()))
}
