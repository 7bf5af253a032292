//! The HTTP port: probes and metrics.

pub mod ratelimit;
mod server;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tokio_util::sync::CancellationToken;

pub use self::server::serve;
use crate::telemetry::Metrics;

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4";

/// The port opens once the service can answer, so it is ready until `draining`, whatever Redis does.
pub fn router(metrics: Metrics, draining: CancellationToken) -> Router {
    let ready = move || async move {
        if draining.is_cancelled() { (StatusCode::SERVICE_UNAVAILABLE, "draining\n") } else { (StatusCode::OK, "ok\n") }
    };
    let scrape = move || async move { ([(CONTENT_TYPE, PROMETHEUS_TEXT)], metrics.render()) };
    Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
}
