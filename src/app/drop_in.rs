//! What `edgeward ratelimit` adds to the service: its endpoints, its statistics and its idea of health.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Background;
use crate::engine::Engine;
use crate::grpc::JsonApi;
use crate::http::ratelimit as endpoints;
use crate::listen;
use crate::stats::{Export, Stats, StatsSettings};
use crate::telemetry::Metrics;

const HEALTH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct DropInSettings {
    pub debug: SocketAddr,
    pub stats: StatsSettings,
    pub health_needs_domain: bool,
    /// Without this, Redis need only have answered once.
    pub health_needs_redis: bool,
}

pub struct DropIn {
    settings: DropInSettings,
    pub stats: Arc<Stats>,
}

impl DropIn {
    pub fn new(settings: DropInSettings, max_series: usize) -> Self {
        Self { stats: Arc::new(Stats::new(settings.stats.clone(), max_series)), settings }
    }

    /// Opens the debug and Prometheus ports. Returns the routes for the HTTP port, and the health.
    pub fn start(
        &self,
        engine: &Arc<Engine>,
        metrics: &Metrics,
        draining: &CancellationToken,
        background: &mut Background,
    ) -> anyhow::Result<(Router, watch::Receiver<bool>)> {
        let stats = self.stats.clone();
        let debug = listen::tcp(self.settings.debug, "DEBUG_HOST and DEBUG_PORT")?;
        background.spawn(crate::http::serve(debug, endpoints::debug(engine.clone(), stats.clone())));
        match &self.settings.stats.export {
            Export::None => {}
            Export::Prometheus(prometheus) => {
                let routes = endpoints::prometheus(prometheus.path.clone(), stats, metrics.clone());
                background.spawn(crate::http::serve(listen::tcp(prometheus.address, "PROMETHEUS_ADDR")?, routes));
            }
            Export::Statsd(statsd) => {
                let interval = statsd.interval;
                background.spawn(async move {
                    loop {
                        tokio::time::sleep(interval).await;
                        stats.flush().await;
                    }
                });
            }
        }
        let healthy = self.watch_health(engine.clone(), background);
        let json = JsonApi::new(engine.clone(), metrics)?;
        Ok((endpoints::service(json, self.stats.clone(), healthy.clone(), draining.clone()), healthy))
    }

    fn watch_health(&self, engine: Arc<Engine>, background: &mut Background) -> watch::Receiver<bool> {
        let DropInSettings { health_needs_domain, health_needs_redis, .. } = self.settings;
        let mut has_redis = false;
        let mut is_healthy = move || {
            has_redis = engine.store().is_redis_up() || (has_redis && !health_needs_redis);
            has_redis && (!health_needs_domain || engine.with_policy(|policy| policy.domains().next().is_some()))
        };
        let (health, healthy) = watch::channel(is_healthy());
        background.spawn(async move {
            loop {
                tokio::time::sleep(HEALTH_INTERVAL).await;
                let now = is_healthy();
                health.send_if_modified(|before| std::mem::replace(before, now) != now);
            }
        });
        healthy
    }
}
