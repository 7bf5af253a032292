//! The HTTP endpoints of envoyproxy/ratelimit.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use axum::routing::{any, get};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::engine::Engine;
use crate::grpc::{JsonApi, JsonError};
use crate::policy::Policy;
use crate::stats::{Event, Stats};
use crate::telemetry::Metrics;

const INDEX: &str = "/rlconfig: the limits in force\n/stats: the counters\n";

/// `/json` and `/healthcheck`.
pub fn service(api: JsonApi, stats: Arc<Stats>, healthy: watch::Receiver<bool>, draining: CancellationToken) -> Router {
    let api = Arc::new(api);
    let json = move |body: Bytes| async move {
        match api.call(&body).await {
            Ok(reply) => {
                let status = if reply.is_over { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK };
                (status, [(CONTENT_TYPE, "application/json")], reply.body).into_response()
            }
            Err(error) => {
                if matches!(error, JsonError::Call(_)) {
                    stats.count(Event::ServiceError);
                }
                (StatusCode::BAD_REQUEST, format!("{error}\n")).into_response()
            }
        }
    };
    let health = move || async move {
        let is_healthy = *healthy.borrow() && !draining.is_cancelled();
        if is_healthy { (StatusCode::OK, "OK") } else { (StatusCode::INTERNAL_SERVER_ERROR, "") }
    };
    Router::new().route("/json", any(json)).route("/healthcheck", any(health))
}

pub fn debug(engine: Arc<Engine>, stats: Arc<Stats>) -> Router {
    Router::new()
        .route("/", get(|| async { INDEX }))
        .route("/rlconfig", get(move || async move { engine.with_policy(list_limits) }))
        .route("/stats", get(move || async move { stats.listing() }))
}

/// Both sets of metrics. The path is compared, not routed, since a route gives `{` and `*` a meaning.
pub fn prometheus(path: String, stats: Arc<Stats>, metrics: Metrics) -> Router {
    Router::new().fallback(move |uri: Uri| async move {
        if uri.path() != path {
            return Err(StatusCode::NOT_FOUND);
        }
        // Mapping thousands of names must not hold up calls.
        let text = tokio::task::spawn_blocking(move || stats.render() + &metrics.render()).await;
        Ok(([(CONTENT_TYPE, super::PROMETHEUS_TEXT)], text.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?))
    })
}

fn list_limits(policy: &Policy) -> String {
    let limits = policy.domains().flat_map(|domain| domain.tree.limits());
    let lines = limits.map(|limit| {
        let (unit, count) = (limit.unit_name(), limit.requests_per_unit());
        let modes = format!("shadow_mode: {}, quota_mode: {}", limit.shadow, limit.quota_mode);
        format!("{}: unit={unit} requests_per_unit={count}, {modes}\n", limit.path)
    });
    lines.collect()
}
