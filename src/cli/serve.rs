//! `edgeward serve`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::select_all;
use tokio::signal::unix::{SignalKind, signal};

use super::logging;
use super::redis::RedisFlags;
use crate::app::{App, Settings};
use crate::clock::Clock;
use crate::grpc::{ClientIpFrom, ConnectionAge, DEFAULT_MAX_CONNECTIONS, GrpcSettings, TlsSettings};
use crate::policy::parse_duration;
use crate::reload::PolicySource;
use crate::store::{DEFAULT_MAX_KEYS, StateSettings, StoreSettings};
use crate::telemetry::DEFAULT_MAX_SERIES;

#[derive(clap::Args)]
#[command(
    after_help = "Set EDGEWARD_SECRET, the same on all replicas, to key the hashes in Redis and sign challenges.\n\
                  Set EDGEWARD_ADMIN_TOKEN to turn on the admin API and the status page."
)]
pub struct Serve {
    /// A policy file or folder, reloaded when it changes [default: the built-in policy]
    #[arg(long, env = "EDGEWARD_POLICY", value_name = "PATH")]
    policy: Option<PathBuf>,
    /// Where Envoy reaches the gRPC APIs
    #[arg(long, env = "EDGEWARD_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:8081")]
    listen: SocketAddr,
    /// Where /healthz, /readyz, /metrics, the admin API and /ui are served
    #[arg(long, env = "EDGEWARD_HTTP", value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    http: SocketAddr,
    /// Serve gRPC over TLS with this PEM certificate, reloaded when it changes
    #[arg(long, env = "EDGEWARD_TLS_CERT", value_name = "PATH", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, env = "EDGEWARD_TLS_KEY", value_name = "PATH", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Admit only clients with a certificate from this authority
    #[arg(long, env = "EDGEWARD_TLS_CLIENT_CA", value_name = "PATH", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
    /// Admit only clients whose certificate has this DNS name, IP address or URI
    #[arg(long, env = "EDGEWARD_TLS_CLIENT_SAN", value_name = "NAME", requires = "tls_client_ca")]
    tls_client_san: Option<String>,
    /// The most keys to keep in memory
    #[arg(long, env = "EDGEWARD_MAX_KEYS", value_name = "N", default_value_t = DEFAULT_MAX_KEYS as u32)]
    #[arg(value_parser = clap::value_parser!(u32).range(100..))]
    max_keys: u32,
    /// The most sets of rule and domain names in metrics; the rest are counted as _overflow
    #[arg(long, env = "EDGEWARD_MAX_SERIES", value_name = "N", default_value_t = DEFAULT_MAX_SERIES)]
    max_series: usize,
    /// Keep the locks and counts that are in memory in this file, so that they outlive a restart
    #[arg(long, env = "EDGEWARD_STATE", value_name = "FILE")]
    state: Option<PathBuf>,
    /// How often to write that file, which is how much a crash can lose
    #[arg(long, env = "EDGEWARD_STATE_INTERVAL", value_name = "TIME", default_value = "10s", value_parser = duration)]
    state_interval: Duration,
    /// Where a login check finds the client's address: metadata, peer, or a header's name
    #[arg(long, env = "EDGEWARD_CLIENT_IP_FROM", value_name = "SOURCE", default_value = "metadata")]
    client_ip_from: ClientIpFrom,
    /// How long to go on serving after SIGTERM, while proxies learn that this replica is leaving
    #[arg(long, env = "EDGEWARD_DRAIN_DELAY", value_name = "TIME", default_value = "0s", value_parser = duration_or_zero)]
    drain_delay: Duration,
    /// Ask Envoy to reconnect after this long, so that new replicas get calls; 0 for never
    #[arg(long, env = "EDGEWARD_MAX_CONNECTION_AGE", value_name = "TIME", default_value = "5m", value_parser = duration_or_zero)]
    max_connection_age: Duration,
    /// The most gRPC connections; further ones are closed at once
    #[arg(long, env = "EDGEWARD_MAX_CONNECTIONS", value_name = "N", default_value_t = DEFAULT_MAX_CONNECTIONS)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_connections: u32,
    /// Add a span to each trace that Envoy samples, and send it to this collector by OTLP over gRPC
    #[arg(long, env = "EDGEWARD_OTLP", value_name = "URL")]
    otlp: Option<String>,
    #[arg(long, env = "EDGEWARD_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: logging::Format,
    /// error, warn, info or debug
    #[arg(long, env = "EDGEWARD_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
    #[command(flatten)]
    redis: RedisFlags,
}

pub(super) const ADMIN_TOKEN: &str = "EDGEWARD_ADMIN_TOKEN";

/// Secrets have no flags, since any user of the machine can read a process's arguments.
pub(super) fn secret_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|secret| !secret.is_empty())
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    parse_duration(text).map(Duration::from_millis)
}

fn duration_or_zero(text: &str) -> Result<Duration, String> {
    if matches!(text, "0" | "0s") { Ok(Duration::ZERO) } else { duration(text) }
}

impl Serve {
    pub fn run(self) -> anyhow::Result<()> {
        logging::start(self.log_format, self.log_level);
        let redis = self.redis.settings();
        let (client_ca, client_san) = (self.tls_client_ca, self.tls_client_san);
        let tls = self.tls_cert.zip(self.tls_key).map(|(cert, key)| TlsSettings { cert, key, client_ca, client_san });
        let max = Some(self.max_connection_age).filter(|age| !age.is_zero());
        let connection_age = ConnectionAge { max, ..ConnectionAge::default() };
        let settings = Settings {
            policy: PolicySource::path_or_built_in(self.policy),
            listen: self.listen,
            http: self.http,
            grpc: GrpcSettings {
                client_ip_from: self.client_ip_from,
                socket: None,
                tls,
                connection_age,
                max_connections: self.max_connections,
            },
            store: StoreSettings {
                max_keys: self.max_keys as usize,
                redis,
                state: self.state.map(|path| StateSettings { path, interval: self.state_interval }),
                ..StoreSettings::default()
            },
            descriptors: Default::default(),
            secret: secret_variable("EDGEWARD_SECRET"),
            admin_token: secret_variable(ADMIN_TOKEN).map(|token| token.parse()).transpose()?,
            otlp: self.otlp.filter(|url| !url.is_empty()),
            drain_delay: self.drain_delay,
            max_series: self.max_series,
            drop_in: None,
            clock: Clock::system(),
        };
        run_until_signal(settings, &[SignalKind::terminate(), SignalKind::interrupt()])
    }
}

#[tokio::main]
pub async fn run_until_signal(settings: Settings, signals: &[SignalKind]) -> anyhow::Result<()> {
    let mut signals = signals.iter().map(|&kind| signal(kind)).collect::<Result<Vec<_>, _>>()?;
    let mut signalled = select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv())));
    // The start may wait for an xDS server for any length of time.
    let app = tokio::select! {
        app = App::start(settings) => app?,
        _ = &mut signalled => return Ok(()),
    };
    signalled.await;
    tracing::info!("stopping");
    app.stop().await;
    Ok(())
}
