//! Accepts gRPC connections, and ends them without losing a call.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::watch;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use super::access_log::AccessLogApi;
use super::authz::{AuthzApi, ClientIpFrom};
use super::calls::CallMetrics;
use super::connection::{ConnectionAge, SHOULD_RATE_LIMIT, Services, serve_connection};
use super::rate_limit::RateLimitApi;
use super::tls::{Tls, TlsSettings};
use super::wire::accesslog::access_log_service_server::{self, AccessLogServiceServer};
use super::wire::auth::authorization_server::{self, AuthorizationServer};
use crate::engine::Engine;
use crate::stats::Stats;
use crate::telemetry::{Metrics, Throttle, Traces};

const CHECK: &str = "envoy.service.auth.v3.Authorization/Check";
/// `ratelimit` is the name under which envoyproxy/ratelimit reports its health.
const HEALTH_NAMES: [&str; 5] = [
    "",
    "ratelimit",
    "envoy.service.ratelimit.v3.RateLimitService",
    authorization_server::SERVICE_NAME,
    access_log_service_server::SERVICE_NAME,
];

pub const DEFAULT_MAX_CONNECTIONS: u32 = 20_000;

#[derive(Clone)]
pub struct GrpcSettings {
    pub client_ip_from: ClientIpFrom,
    /// A Unix socket to listen on, in place of the TCP address.
    pub socket: Option<PathBuf>,
    pub tls: Option<TlsSettings>,
    pub connection_age: ConnectionAge,
    pub max_connections: u32,
}

impl Default for GrpcSettings {
    fn default() -> Self {
        Self {
            client_ip_from: ClientIpFrom::default(),
            socket: None,
            tls: None,
            connection_age: ConnectionAge::default(),
            max_connections: DEFAULT_MAX_CONNECTIONS,
        }
    }
}

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listener {
    async fn accept(&self) -> io::Result<Either<TcpStream, UnixStream>> {
        match self {
            Self::Tcp(listener) => {
                let (stream, _) = listener.accept().await?;
                _ = stream.set_nodelay(true);
                Ok(Either::Left(stream))
            }
            Self::Unix(listener) => Ok(Either::Right(listener.accept().await?.0)),
        }
    }
}

pub struct Server {
    pub settings: GrpcSettings,
    pub tls: Option<Arc<Tls>>,
    pub engine: Arc<Engine>,
    pub metrics: Metrics,
    pub traces: Option<Traces>,
    pub stats: Option<Arc<Stats>>,
    /// What the health service says until `draining`.
    pub healthy: watch::Receiver<bool>,
    pub draining: CancellationToken,
    pub stopping: CancellationToken,
}

impl Server {
    /// Serves until `stopping`, then until every connection has ended.
    pub async fn serve(mut self, listener: Listener) {
        let (health, health_service) = tonic_health::server::health_reporter();
        let services = Arc::new(Services {
            rate_limit: RateLimitApi {
                engine: self.engine.clone(),
                metrics: CallMetrics::new("ratelimit", &self.metrics)
                    .traced(self.traces.clone(), &SHOULD_RATE_LIMIT[1..]),
                stats: self.stats.clone(),
            },
            others: with_reflection(self.routes().add_service(health_service)).prepare(),
            age: self.settings.connection_age,
            stopping: self.stopping.clone(),
        });
        let (connections, crowding) = (TaskTracker::new(), Throttle::once_per(Duration::from_secs(60)));
        let is_healthy = *self.healthy.borrow_and_update();
        set_health(&health, is_healthy).await;
        let mut is_draining = false;
        loop {
            let accepted = tokio::select! {
                biased;
                () = self.stopping.cancelled() => break,
                () = self.draining.cancelled(), if !is_draining => {
                    is_draining = true;
                    set_health(&health, false).await;
                    continue;
                }
                Ok(()) = self.healthy.changed(), if !is_draining => {
                    let is_healthy = *self.healthy.borrow();
                    set_health(&health, is_healthy).await;
                    continue;
                }
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok(_) if connections.len() >= self.settings.max_connections as usize => {
                    if crowding.is_due() {
                        tracing::warn!(
                            "gRPC connections are being turned away: add replicas, or raise EDGEWARD_MAX_CONNECTIONS"
                        );
                    }
                }
                Ok(stream) => {
                    connections.spawn(open_connection(stream, self.tls.clone(), services.clone()));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            }
        }
        drop(listener);
        set_health(&health, false).await;
        connections.close();
        connections.wait().await;
    }

    fn routes(&self) -> Routes {
        let authz = AuthzApi {
            engine: self.engine.clone(),
            client_ip_from: self.settings.client_ip_from.clone(),
            metrics: CallMetrics::new("ext_authz", &self.metrics).traced(self.traces.clone(), CHECK),
        };
        let access_log = AccessLogApi { engine: self.engine.clone(), stopping: self.stopping.clone() };
        Routes::new(AuthorizationServer::new(authz)).add_service(AccessLogServiceServer::new(access_log))
    }
}

async fn set_health(health: &HealthReporter, is_healthy: bool) {
    let status = if is_healthy { ServingStatus::Serving } else { ServingStatus::NotServing };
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

async fn open_connection(stream: Either<TcpStream, UnixStream>, tls: Option<Arc<Tls>>, services: Arc<Services>) {
    let Some(tls) = tls else { return serve_connection(stream, services).await };
    if let Some(Some(stream)) = services.stopping.run_until_cancelled(tls.accept(stream)).await {
        serve_connection(stream, services).await;
    }
}
