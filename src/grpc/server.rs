//! Accepts gRPC connections, and ends them without losing a call.

use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use super::access_log::AccessLogApi;
use super::authz::{AuthzApi, ClientIpFrom};
use super::calls::CallMetrics;
use super::rate_limit::RateLimitApi;
use super::wire::accesslog::access_log_service_server::{self, AccessLogServiceServer};
use super::wire::auth::authorization_server::{self, AuthorizationServer};
use super::wire::ratelimit::rate_limit_service_server::{self, RateLimitServiceServer};
use crate::engine::Engine;
use crate::telemetry::Metrics;

const MAX_STREAMS: u32 = 4_096;
/// How long calls under way may take once their connection is to end.
const GRACE: Duration = Duration::from_secs(10);
const KEEP_ALIVE: Duration = Duration::from_secs(60);
/// `ratelimit` is the name under which envoyproxy/ratelimit reports its health.
const HEALTH_NAMES: [&str; 5] = [
    "",
    "ratelimit",
    rate_limit_service_server::SERVICE_NAME,
    authorization_server::SERVICE_NAME,
    access_log_service_server::SERVICE_NAME,
];

#[derive(Clone, Default)]
pub struct GrpcSettings {
    pub client_ip_from: ClientIpFrom,
}

/// Serves until `stopping`, then until every connection has ended.
pub async fn serve(
    listener: TcpListener,
    settings: GrpcSettings,
    engine: Arc<Engine>,
    metrics: Metrics,
    stopping: CancellationToken,
) {
    let (health, health_service) = tonic_health::server::health_reporter();
    set_health(&health, ServingStatus::Serving).await;
    let rate_limit = RateLimitApi { engine: engine.clone(), metrics: CallMetrics::new("ratelimit", &metrics) };
    let authz = AuthzApi {
        engine: engine.clone(),
        client_ip_from: settings.client_ip_from,
        metrics: CallMetrics::new("ext_authz", &metrics),
    };
    let routes = Routes::new(RateLimitServiceServer::new(rate_limit))
        .add_service(AuthorizationServer::new(authz))
        .add_service(AccessLogServiceServer::new(AccessLogApi { engine, stopping: stopping.clone() }))
        .add_service(health_service);
    let routes = with_reflection(routes).prepare();

    let connections = TaskTracker::new();
    while let Some(accepted) = stopping.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) => drop(connections.spawn(serve_connection(stream, routes.clone(), stopping.clone()))),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }
    drop(listener);
    set_health(&health, ServingStatus::NotServing).await;
    connections.close();
    connections.wait().await;
}

async fn set_health(health: &HealthReporter, status: ServingStatus) {
    for name in HEALTH_NAMES {
        health.set_service_status(name, status).await;
    }
}

fn with_reflection(routes: Routes) -> Routes {
    let builder = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(super::wire::REFLECTION)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    match (builder().build_v1(), builder().build_v1alpha()) {
        (Ok(current), Ok(older)) => routes.add_service(current).add_service(older),
        (Err(error), _) | (_, Err(error)) => {
            tracing::error!(%error, "gRPC reflection is off");
            routes
        }
    }
}

async fn serve_connection(stream: TcpStream, routes: Routes, stopping: CancellationToken) {
    _ = stream.set_nodelay(true);
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.timer(TokioTimer::new()).keep_alive_interval(KEEP_ALIVE).max_concurrent_streams(MAX_STREAMS);
    // Envoy resets each call that times out, which is no attack.
    builder.max_pending_accept_reset_streams(MAX_STREAMS as usize);
    let mut connection =
        std::pin::pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)));
    if stopping.run_until_cancelled(&mut connection).await.is_none() {
        connection.as_mut().graceful_shutdown();
        _ = tokio::time::timeout(GRACE, connection).await;
    }
}
