//! Child processes that end with the test, and ports for them.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::NamedTempFile;
use tokio::net::{TcpSocket, TcpStream};

use super::eventually;

/// A loopback port that stays ours while its server is down or not yet up.
///
/// The socket is bound and never listens. Linux then hands the port to nobody who asks for a free
/// one, yet lets a server with `SO_REUSEADDR` bind it by number.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        Self(socket)
    }

    /// Nothing if it is in use or reserved.
    pub fn reserve_number(number: u16) -> Option<Self> {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, number).into()).ok()?;
        socket.set_reuseaddr(true).unwrap();
        Some(Self(socket))
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub fn number(&self) -> u16 {
        self.address().port()
    }
}

pub struct Process {
    child: Child,
    output: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let file = output.reopen().unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        let child = command.spawn().unwrap_or_else(|error| {
            panic!("cannot run {:?} ({error}): `make test` installs what is missing", command.get_program())
        });
        Self { child, output }
    }

    /// Standard output and standard error so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path()).unwrap()).into_owned()
    }

    pub fn resident_kib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let size = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        size.trim_end_matches("kB").trim().parse().unwrap()
    }

    pub async fn wait_until_listening(&mut self, address: SocketAddr) {
        eventually("the server listens", async || {
            if let Some(status) = self.child.try_wait().unwrap() {
                panic!("the server ended with {status}:\n{}", self.output());
            }
            TcpStream::connect(address).await.is_ok()
        })
        .await;
    }

    pub async fn exit_status(&mut self) -> ExitStatus {
        eventually("the process ends", async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap()
    }

    /// `name` is as `kill` takes it, such as `TERM` or `STOP`.
    pub fn signal(&mut self, name: &str) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the process has ended:\n{}", self.output());
        let script = format!("kill -s {name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("{}", self.output());
        }
    }
}

/// The binary, deaf to any `EDGEWARD_*` variable of whoever runs the tests.
pub fn edgeward(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_edgeward"));
    command.args(arguments).env_clear();
    command
}
