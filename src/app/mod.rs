//! Wires the parts together, and stops them in order. The binary and the tests both start here.

mod drop_in;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::drop_in::DropIn;
pub use self::drop_in::DropInSettings;
use crate::admin::{self, Admin, AdminToken};
use crate::clock::Clock;
use crate::engine::{DescriptorSettings, Engine};
use crate::grpc::{self, GrpcSettings, Listener, Tls};
use crate::listen;
use crate::reload::{PolicySource, Reloader};
use crate::stats::Stats;
use crate::store::{StateFile, Store, StoreSettings};
use crate::telemetry::{DEFAULT_MAX_SERIES, Metrics, Traces};

const METRICS_UPKEEP: Duration = Duration::from_secs(1);
const LEASE_GAUGE_INTERVAL: Duration = Duration::from_secs(2);

/// Tasks that end with the service.
type Background = JoinSet<()>;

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
    /// Turns the admin API on.
    pub admin_token: Option<AdminToken>,
    /// The URL of an OpenTelemetry collector.
    pub otlp: Option<String>,
    /// How long to go on serving after `/readyz` has begun to fail, while the proxies find out.
    pub drain_delay: Duration,
    /// How many sets of names may appear in the labels of metrics.
    pub max_series: usize,
    /// Set to stand in for envoyproxy/ratelimit.
    pub drop_in: Option<DropInSettings>,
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
            admin_token: None,
            otlp: None,
            drain_delay: Duration::ZERO,
            max_series: DEFAULT_MAX_SERIES,
            drop_in: None,
            clock: Clock::system(),
        }
    }
}

/// A running service. Dropping it ends it without waiting.
pub struct App {
    grpc_address: SocketAddr,
    http_address: SocketAddr,
    engine: Arc<Engine>,
    state: Option<StateFile>,
    stats: Option<Arc<Stats>>,
    traces: Option<Traces>,
    drain_delay: Duration,
    draining: CancellationToken,
    stopping: CancellationToken,
    grpc: AbortOnDropHandle<()>,
    _background: Background,
}

impl App {
    pub async fn start(mut settings: Settings) -> anyhow::Result<Self> {
        let (policy, files) = settings.policy.first()?;
        let mut background = Background::new();
        let mut tls = None;
        if let Some(files) = settings.grpc.tls.clone() {
            background.spawn(tls.insert(Tls::load(files).await?).clone().follow_files());
        }
        let traces = settings.otlp.as_deref().map(Traces::export_to).transpose()?;
        let metrics = Metrics::new(settings.max_series);
        let drop_in = settings.drop_in.map(|drop_in| DropIn::new(drop_in, settings.max_series));
        let stats = drop_in.as_ref().map(|drop_in| drop_in.stats.clone());
        if let Some(stats) = &stats {
            settings.descriptors.sink = Some(stats.clone());
        }
        let clock = settings.clock;
        let store = Store::open(settings.store.clone(), clock.clone(), &metrics).await?;
        let secret = settings.secret.as_deref();
        let state = match settings.store.state {
            Some(state) => Some(StateFile::open(state, &store, secret, &metrics).await?),
            None => None,
        };
        let engine = Engine::with_descriptors(policy, store, secret, settings.descriptors, clock.clone(), &metrics)?;

        let (policy_name, (waiting, has_policy)) = (settings.policy.name(), oneshot::channel());
        let reloader = Reloader::new(settings.policy, engine.clone(), &metrics, stats.clone(), clock.clone());
        background.spawn(reloader.clone().run(files, waiting));
        _ = has_policy.await;

        let [grpc_setting, http_setting] =
            if drop_in.is_some() { ["GRPC_HOST and GRPC_PORT", "HOST and PORT"] } else { ["--listen", "--http"] };
        let (grpc_address, grpc_listener) = match &settings.grpc.socket {
            Some(path) => (settings.listen, Listener::Unix(listen::unix(path, "GRPC_UDS").await?)),
            None => {
                let listener = listen::tcp(settings.listen, grpc_setting)?;
                (listener.local_addr()?, Listener::Tcp(listener))
            }
        };
        let http_listener = listen::tcp(settings.http, http_setting)?;
        let http_address = http_listener.local_addr()?;
        let (draining, stopping) = (CancellationToken::new(), CancellationToken::new());
        let (routes, healthy) = match &drop_in {
            Some(drop_in) => drop_in.start(&engine, &metrics, &draining, &mut background)?,
            None => (Router::new(), watch::channel(true).1),
        };
        let admin = (settings.admin_token)
            .map(|token| Admin::new(token, engine.clone(), reloader, metrics.clone(), clock, http_address.port()));
        admin.iter().for_each(|admin| _ = background.spawn(admin.clone().keep_collecting()));
        let routes = routes.merge(crate::http::router(metrics.clone(), draining.clone())).merge(admin::router(admin));
        background.spawn(crate::http::serve(http_listener, routes));
        let shown = settings.grpc.socket.as_ref().map_or(grpc_address.to_string(), |path| path.display().to_string());
        tracing::info!(grpc = %shown, http = %http_address, policy = policy_name, "serving");

        let grpc = grpc::Server {
            settings: settings.grpc,
            tls,
            engine: engine.clone(),
            metrics: metrics.clone(),
            traces: traces.clone(),
            stats: stats.clone(),
            healthy,
            draining: draining.clone(),
            stopping: stopping.clone(),
        };
        background.spawn(keep_folding(metrics));
        background.spawn(keep_measuring(engine.clone()));
        Ok(Self {
            grpc_address,
            http_address,
            engine,
            state,
            stats,
            traces,
            drain_delay: settings.drain_delay,
            draining,
            stopping,
            grpc: AbortOnDropHandle::new(tokio::spawn(grpc.serve(grpc_listener))),
            _background: background,
        })
    }

    /// On a Unix socket, this is the address that was not used.
    pub fn grpc_address(&self) -> SocketAddr {
        self.grpc_address
    }

    pub fn http_address(&self) -> SocketAddr {
        self.http_address
    }

    /// Fails the probes, answers the calls under way, and writes their reports and then the state.
    pub async fn stop(mut self) {
        self.draining.cancel();
        tokio::time::sleep(self.drain_delay).await;
        self.stopping.cancel();
        _ = (&mut self.grpc).await;
        self.engine.finish().await;
        if let Some(state) = self.state.take() {
            state.close().await;
        }
        if let Some(stats) = &self.stats {
            stats.flush().await;
        }
        if let Some(traces) = self.traces.take() {
            traces.close().await;
        }
    }
}

async fn keep_folding(metrics: Metrics) {
    loop {
        tokio::time::sleep(METRICS_UPKEEP).await;
        metrics.upkeep();
    }
}

async fn keep_measuring(engine: Arc<Engine>) {
    loop {
        tokio::time::sleep(LEASE_GAUGE_INTERVAL).await;
        engine.measure_leases().await;
    }
}

impl Drop for App {
    fn drop(&mut self) {
        self.stopping.cancel();
    }
}
