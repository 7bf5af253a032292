//! The admin API under `/v1`, and the status page that shows it. docs/admin.md is the manual.

mod api;
mod monitor;
mod page;
mod rules;
mod talkers;
mod token;
pub mod views;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;

pub use self::monitor::Monitor;
pub use self::token::AdminToken;
use crate::clock::{Clock, Millis};
use crate::engine::Engine;
use crate::reload::Reloader;
use crate::telemetry::{Metrics, Throttle};

const COLLECT_INTERVAL: Duration = Duration::from_secs(1);

pub struct Admin {
    token: AdminToken,
    engine: Arc<Engine>,
    reloader: Arc<Reloader>,
    monitor: Arc<Monitor>,
    metrics: Metrics,
    clock: Clock,
    replica: String,
    started_at: Millis,
    wrong_tokens: Throttle,
}

impl Admin {
    /// Begins to watch the engine's rulings, which costs nothing in a service without a token.
    pub fn new(
        token: AdminToken,
        engine: Arc<Engine>,
        reloader: Arc<Reloader>,
        metrics: Metrics,
        clock: Clock,
        port: u16,
    ) -> Arc<Self> {
        let monitor = Arc::new(Monitor::new(clock.clone()));
        engine.watch(monitor.clone());
        // In Kubernetes the host's name is the pod's. The port tells replicas on one machine apart.
        let replica = format!("{}:{port}", gethostname::gethostname().to_string_lossy());
        let (started_at, wrong_tokens) = (clock.now(), Throttle::once_per(Duration::from_secs(60)));
        Arc::new(Self { token, engine, reloader, monitor, metrics, clock, replica, started_at, wrong_tokens })
    }

    /// Never returns.
    pub async fn keep_collecting(self: Arc<Self>) {
        loop {
            tokio::time::sleep(COLLECT_INTERVAL).await;
            self.monitor.collect();
        }
    }
}

/// Without an `admin`, the API and the page say how to turn them on.
pub fn router(admin: Option<Arc<Admin>>) -> Router {
    page::router().nest("/v1", admin.map_or_else(api::turned_off, api::router))
}
