//! Child processes on a core of their own, and what they use.

use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

pub const SERVER_CORE: &str = "0";
pub const DRIVER_CORE: &str = "1";

pub fn pin_self(core: &str) -> Result<()> {
    let pinned = Command::new("taskset").args(["-apc", core, &std::process::id().to_string()]).output();
    ensure!(pinned.context("cannot run taskset")?.status.success(), "the benchmark needs two cores");
    Ok(())
}

pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

pub fn pinned(core: &str, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("taskset");
    // No setting of whoever runs the benchmark may reach a server.
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.args(["-c", core]).arg(program).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

pub struct Process(Child);

impl Process {
    pub async fn listening(command: &mut Command, address: SocketAddr) -> Result<Self> {
        let mut process = Self(command.spawn()?);
        for _ in 0..3_000 {
            if tokio::net::TcpStream::connect(address).await.is_ok() {
                return Ok(process);
            }
            ensure!(process.0.try_wait()?.is_none(), "{command:?} ended at once: run it by hand to see why");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        bail!("{command:?} does not listen on {address}")
    }

    /// User and system time of all threads.
    pub fn cpu_time(&self) -> Result<Duration> {
        let mut nanoseconds = 0;
        for thread in std::fs::read_dir(format!("/proc/{}/task", self.0.id()))? {
            let times = std::fs::read_to_string(thread?.path().join("schedstat"))?;
            nanoseconds += times.split(' ').next().unwrap_or_default().parse::<u64>()?;
        }
        Ok(Duration::from_nanos(nanoseconds))
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        Ok(number_after(&status, "VmRSS:")? * 1_024)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The number that follows `label` at the start of a line.
pub fn number_after(text: &str, label: &str) -> Result<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(label)).with_context(|| format!("no `{label}` line"))?;
    Ok(rest.split_whitespace().next().unwrap_or_default().parse()?)
}
