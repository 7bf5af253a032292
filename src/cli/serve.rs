//! `edgeward serve`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::logging;
use crate::app::{App, Settings};
use crate::clock::Clock;
use crate::grpc::{ClientIpFrom, GrpcSettings};
use crate::policy::{parse_duration, presets};
use crate::reload::PolicySource;
use crate::store::{DEFAULT_MAX_KEYS, RedisSettings, StoreSettings};

#[derive(clap::Args)]
#[command(
    after_help = "Set EDGEWARD_SECRET, the same on all replicas, to key the hashes in Redis and sign challenges."
)]
pub struct Serve {
    /// A policy file or folder, reloaded when it changes [default: the built-in policy]
    #[arg(long, env = "EDGEWARD_POLICY", value_name = "PATH")]
    policy: Option<PathBuf>,
    /// Where Envoy reaches the gRPC APIs
    #[arg(long, env = "EDGEWARD_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:8081")]
    listen: SocketAddr,
    /// Where /healthz, /readyz and /metrics are served
    #[arg(long, env = "EDGEWARD_HTTP", value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    http: SocketAddr,
    /// Count in this Redis, so that replicas share their counts
    #[arg(long, env = "EDGEWARD_REDIS", value_name = "URL", hide_env_values = true)]
    redis: Option<String>,
    /// How long Redis may take over a command before it counts as down
    #[arg(long, env = "EDGEWARD_REDIS_TIMEOUT", value_name = "TIME", default_value = "250ms", value_parser = duration)]
    redis_timeout: Duration,
    /// The most keys to keep in memory
    #[arg(long, env = "EDGEWARD_MAX_KEYS", value_name = "N", default_value_t = DEFAULT_MAX_KEYS as u32)]
    #[arg(value_parser = clap::value_parser!(u32).range(100..))]
    max_keys: u32,
    /// Where a login check finds the client's address: metadata, peer, or a header's name
    #[arg(long, env = "EDGEWARD_CLIENT_IP_FROM", value_name = "SOURCE", default_value = "metadata")]
    client_ip_from: ClientIpFrom,
    /// How long to go on serving after SIGTERM, while proxies learn that this replica is leaving
    #[arg(long, env = "EDGEWARD_DRAIN_DELAY", value_name = "TIME", default_value = "0s", value_parser = duration_or_zero)]
    drain_delay: Duration,
    #[arg(long, env = "EDGEWARD_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: logging::Format,
    /// error, warn, info or debug
    #[arg(long, env = "EDGEWARD_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
}

fn duration(text: &str) -> Result<Duration, String> {
    parse_duration(text).map(Duration::from_millis)
}

fn duration_or_zero(text: &str) -> Result<Duration, String> {
    if matches!(text, "0" | "0s") { Ok(Duration::ZERO) } else { duration(text) }
}

impl Serve {
    pub fn run(self) -> anyhow::Result<()> {
        logging::start(self.log_format, self.log_level);
        let redis = self.redis.filter(|url| !url.is_empty());
        let redis = redis.map(|url| RedisSettings { timeout: self.redis_timeout, ..RedisSettings::new(url) });
        run_until_signal(Settings {
            policy: self.policy.map_or_else(|| PolicySource::Text(presets::BUILT_IN.into()), PolicySource::Path),
            listen: self.listen,
            http: self.http,
            grpc: GrpcSettings { client_ip_from: self.client_ip_from },
            store: StoreSettings { max_keys: self.max_keys as usize, redis, ..StoreSettings::default() },
            descriptors: Default::default(),
            // Not a flag, since any user of the machine can read a process's arguments.
            secret: std::env::var("EDGEWARD_SECRET").ok().filter(|secret| !secret.is_empty()),
            drain_delay: self.drain_delay,
            clock: Clock::system(),
        })
    }
}

#[tokio::main]
async fn run_until_signal(settings: Settings) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let app = App::start(settings).await?;
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    app.stop().await;
    Ok(())
}
