//! Arguments, output and exit codes.

mod admin;
mod check;
mod chosen;
mod explain;
mod init;
mod logging;
mod proxy;
mod ratelimit;
mod redis;
mod replay;
mod schema;
mod serve;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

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
    /// Print the JSON Schema of policies, for editors
    Schema,
    /// Say which rules a request meets, under which key, and why not the others
    Explain(Box<explain::Explain>),
    /// Run a policy over an access log: whom it would have refused, and what limits would spare them
    Replay(replay::Replay),
    /// Print the Envoy configuration that a policy needs
    Envoy(Box<proxy::Envoy>),
    /// Print the resources that a policy needs on an Istio gateway
    Istio(Box<proxy::Istio>),
    /// Print the resources that a policy needs in Envoy Gateway
    EnvoyGateway(Box<proxy::EnvoyGateway>),
    /// Show the state of a running service, of an account, or of a caller's count
    Status(admin::Status),
    /// List the heaviest and the most refused callers of the last minutes
    Top(admin::Top),
    /// Clear an account's failed logins on every replica
    Unlock(admin::Unlock),
    /// Clear a caller's count under one rule on every replica
    Reset(admin::Reset),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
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
        Command::Schema => schema::run(),
        Command::Explain(explain) => explain.run(),
        Command::Replay(replay) => replay.run(),
        Command::Envoy(envoy) => envoy.run(),
        Command::Istio(istio) => istio.run(),
        Command::EnvoyGateway(gateway) => gateway.run(),
        Command::Status(status) => status.run(),
        Command::Top(top) => top.run(),
        Command::Unlock(unlock) => unlock.run(),
        Command::Reset(reset) => reset.run(),
        Command::Completions { shell } => print_completions(shell),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            _ = writeln!(std::io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The generator panics on a failed write, so it gets a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "edgeward", &mut script);
    print(&String::from_utf8_lossy(&script))
}

/// A reader that has gone away, as `head` does, is no error.
fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn print_report(report: &(impl std::fmt::Display + serde::Serialize), as_json: bool) -> anyhow::Result<()> {
    print(&if as_json { serde_json::to_string_pretty(report)? + "\n" } else { report.to_string() })
}
