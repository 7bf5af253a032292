//! A real Envoy on one of the shipped configurations.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use super::process::{Port, Process, edgeward};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[derive(Clone)]
pub struct EnvoyConfig(String);

impl Default for EnvoyConfig {
    fn default() -> Self {
        Self::shipped("envoy.yaml")
    }
}

impl EnvoyConfig {
    /// A file of `envoy/`, with deadlines so long that a busy machine cannot make Envoy fail open.
    pub fn shipped(name: &str) -> Self {
        Self::written(fs::read_to_string(Path::new(ROOT).join("envoy").join(name)).unwrap())
    }

    /// What `edgeward envoy` prints, with the same deadlines.
    pub fn generated(policy: &str, flags: &[&str]) -> Self {
        Self::written(generate("envoy", policy, flags))
    }

    pub fn written(text: String) -> Self {
        Self(with_long_deadlines(text))
    }

    /// It must use the same three ports as the shipped ones.
    pub fn from_text(text: &str) -> Self {
        Self(text.into())
    }

    /// Replaces every `old`, of which there must be one.
    pub fn edit(self, old: &str, new: &str) -> Self {
        assert!(self.0.contains(old), "the Envoy configuration has no {old:?}");
        Self(self.0.replace(old, new))
    }

    fn wired(self, listener: u16, replicas: &[SocketAddr], application: SocketAddr) -> String {
        let endpoint = |port: u16| {
            format!("{{endpoint: {{address: {{socket_address: {{address: 127.0.0.1, port_value: {port}}}}}}}}}")
        };
        let replicas: Vec<_> = replicas.iter().map(|replica| endpoint(replica.port())).collect();
        self.edit("port_value: 10000}", &format!("port_value: {listener}}}"))
            .edit(&endpoint(8081), &replicas.join(", "))
            .edit("port_value: 3000}", &format!("port_value: {}}}", application.port()))
            .0
    }
}

pub fn with_long_deadlines(text: String) -> String {
    let short = [" timeout: 0.25s", " timeout: 1.5s", " timeout: 2s", " connect_timeout: 1s"];
    short
        .iter()
        .fold(text, |text, setting| text.replace(setting, &format!("{}: 20s", setting.split_once(':').unwrap().0)))
}

/// The output of `edgeward envoy`, `istio` or `envoy-gateway`.
pub fn generate(command: &str, policy: &str, flags: &[&str]) -> String {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("policy.yaml");
    fs::write(&path, policy).unwrap();
    let output = edgeward(&[command, "--policy"]).arg(path).args(flags).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub struct Envoy {
    pub process: Process,
    port: Port,
    _folder: TempDir,
}

impl Envoy {
    /// Envoy takes the replicas in turn.
    pub async fn start(config: EnvoyConfig, replicas: &[SocketAddr], application: SocketAddr) -> Self {
        let (port, folder) = (Port::reserve(), TempDir::new().unwrap());
        let path = folder.path().join("envoy.yaml");
        fs::write(&path, config.wired(port.number(), replicas, application)).unwrap();
        let mut command = Command::new(program());
        command.args(["--concurrency", "1", "--disable-hot-restart", "--log-level", "error"]);
        let mut process = Process::spawn(command.arg("--config-path").arg(path));
        process.wait_until_listening(port.address()).await;
        Self { process, port, _folder: folder }
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }
}

pub fn program() -> PathBuf {
    let installed = Some(Path::new(ROOT).join(".tools/bin/envoy")).filter(|path| path.exists());
    env::var_os("ENVOY_BIN").map(PathBuf::from).or(installed).unwrap_or_else(|| "envoy".into())
}
