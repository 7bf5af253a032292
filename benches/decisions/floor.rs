//! The floor: tonic as it comes, with a handler that does nothing, or nothing but one round trip to Redis.

use std::net::SocketAddr;

use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::Code;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_server::{
    RateLimitService, RateLimitServiceServer,
};
use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tonic::{Request, Response, Status};

/// A command for Redis, as bytes on the wire.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Errand {
    pub redis: SocketAddr,
    pub command: Vec<u8>,
}

struct Floor(Option<(Mutex<TcpStream>, Vec<u8>)>);

#[tonic::async_trait]
impl RateLimitService for Floor {
    async fn should_rate_limit(&self, _: Request<RateLimitRequest>) -> tonic::Result<Response<RateLimitResponse>> {
        if let Some((redis, command)) = &self.0 {
            round_trip(&mut *redis.lock().await, command).await.map_err(|error| Status::internal(error.to_string()))?;
        }
        Ok(Response::new(RateLimitResponse { overall_code: Code::Ok.into(), ..Default::default() }))
    }
}

pub async fn round_trip(redis: &mut TcpStream, command: &[u8]) -> anyhow::Result<()> {
    let mut buffer = [0; 256];
    redis.write_all(command).await?;
    let length = redis.read(&mut buffer).await?;
    let reply = &buffer[..length];
    anyhow::ensure!(!reply.starts_with(b"-") && reply.ends_with(b"\r\n"), "Redis said {}", reply.escape_ascii());
    Ok(())
}

#[tokio::main]
pub async fn serve(address: SocketAddr, errand: Option<Errand>) -> anyhow::Result<()> {
    let mut floor = Floor(None);
    if let Some(Errand { redis, command }) = errand {
        floor.0 = Some((TcpStream::connect(redis).await?.into(), command));
    }
    Ok(tonic::transport::Server::builder().add_service(RateLimitServiceServer::new(floor)).serve(address).await?)
}
