//! Arguments, output and exit codes.

mod check;
mod init;
mod logging;
mod proxy;
mod ratelimit;
mod redis;
mod serve;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Rate limits and login defence for Envoy and Istio.
#[derive(Parser)]
#[command(name = "edgeward", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Answer Envoy's rate limit and authorization calls
    Serve(Box<serve::Serve>),
    /// Stand in for envoyproxy/ratelimit, with its environment variables, ports and metrics
    Ratelimit,
    /// Check a policy: exit 0, or 1 with file, line and fix
    Check(check::Check),
    /// Print a commented policy to start from
    Init(init::Init),
    /// Print the Envoy configuration that a policy needs
    Envoy(Box<proxy::Envoy>),
    /// Print the resources that a policy needs on an Istio gateway
    Istio(Box<proxy::Istio>),
    /// Print the resources that a policy needs in Envoy Gateway
    EnvoyGateway(Box<proxy::EnvoyGateway>),
}

pub fn run() -> ExitCode {
    // Deployments of envoyproxy/ratelimit name the command `/bin/ratelimit`.
    let is_drop_in = std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with("ratelimit"));
    let command = if is_drop_in { Command::Ratelimit } else { Arguments::parse().command };
    let result = match command {
        Command::Ratelimit => ratelimit::run(),
        Command::Serve(serve) => serve.run(),
        Command::Check(check) => check.run(),
        Command::Init(init) => init.run(),
        Command::Envoy(envoy) => envoy.run(),
        Command::Istio(istio) => istio.run(),
        Command::EnvoyGateway(gateway) => gateway.run(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            _ = writeln!(std::io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// A reader that has gone away, as `head` does, is no error.
fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
