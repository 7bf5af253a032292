//! Wires the parts together, and stops them in order. The binary and the tests both start here.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::clock::Clock;
use crate::engine::{DescriptorSettings, Engine};
use crate::grpc::{self, GrpcSettings};
use crate::reload::{self, PolicySource};
use crate::store::{Store, StoreSettings};
use crate::telemetry::Metrics;

const METRICS_UPKEEP: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Settings {
    pub policy: PolicySource,
    pub listen: SocketAddr,
    pub http: SocketAddr,
    pub grpc: GrpcSettings,
    pub store: StoreSettings,
    pub descriptors: DescriptorSettings,
    /// Keys the hashes and signs the challenges. All replicas need the same.
    pub secret: Option<String>,
    /// How long to go on serving after `/readyz` has begun to fail, while the proxies find out.
    pub drain_delay: Duration,
    pub clock: Clock,
}

impl Settings {
    /// On free ports, counting in memory.
    pub fn on_loopback(policy: PolicySource) -> Self {
        let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        Self {
            policy,
            listen: any_port,
            http: any_port,
            grpc: GrpcSettings::default(),
            store: StoreSettings::default(),
            descriptors: DescriptorSettings::default(),
            secret: None,
            drain_delay: Duration::ZERO,
            clock: Clock::system(),
        }
    }
}

/// A running service. Dropping it ends it without waiting.
pub struct App {
    grpc_address: SocketAddr,
    http_address: SocketAddr,
    engine: Arc<Engine>,
    drain_delay: Duration,
    draining: CancellationToken,
    stopping: CancellationToken,
    grpc: AbortOnDropHandle<()>,
    _background: JoinSet<()>,
}

impl App {
    pub async fn start(settings: Settings) -> anyhow::Result<Self> {
        let files = settings.policy.read()?;
        let policy = settings.policy.load(&files)?;
        reload::log_remarks(&policy);
        let metrics = Metrics::default();
        let store = Store::open(settings.store, settings.clock.clone(), &metrics).await?;
        let engine = Engine::with_descriptors(
            policy,
            store,
            settings.secret.as_deref(),
            settings.descriptors,
            settings.clock,
            &metrics,
        )?;
        let (grpc_listener, http_listener) =
            (bind(settings.listen, "--listen").await?, bind(settings.http, "--http").await?);
        let (grpc_address, http_address) = (grpc_listener.local_addr()?, http_listener.local_addr()?);
        tracing::info!(grpc = %grpc_address, http = %http_address, policy = settings.policy.name(), "serving");

        let (draining, stopping) = (CancellationToken::new(), CancellationToken::new());
        let grpc = grpc::serve(grpc_listener, settings.grpc, engine.clone(), metrics.clone(), stopping.clone());
        let http = axum::serve(http_listener, crate::http::router(metrics.clone(), draining.clone()));
        let mut background = JoinSet::new();
        background.spawn(async move { _ = http.await });
        background.spawn(reload::watch(settings.policy, files, engine.clone(), metrics.clone()));
        background.spawn(async move {
            loop {
                tokio::time::sleep(METRICS_UPKEEP).await;
                metrics.upkeep();
            }
        });
        Ok(Self {
            grpc_address,
            http_address,
            engine,
            drain_delay: settings.drain_delay,
            draining,
            stopping,
            grpc: AbortOnDropHandle::new(tokio::spawn(grpc)),
            _background: background,
        })
    }

    pub fn grpc_address(&self) -> SocketAddr {
        self.grpc_address
    }

    pub fn http_address(&self) -> SocketAddr {
        self.http_address
    }

    /// Fails the readiness probe, answers the calls under way, and writes their reports.
    pub async fn stop(mut self) {
        self.draining.cancel();
        tokio::time::sleep(self.drain_delay).await;
        self.stopping.cancel();
        _ = (&mut self.grpc).await;
        self.engine.finish().await;
    }
}

impl Drop for App {
    fn drop(&mut self) {
        self.stopping.cancel();
    }
}

async fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address} (choose another address with {flag})"))
}
