//! The floor: tonic as it comes, with a handler that does nothing.

use std::net::SocketAddr;

use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::Code;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_server::{
    RateLimitService, RateLimitServiceServer,
};
use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use tonic::{Request, Response};

struct Floor;

#[tonic::async_trait]
impl RateLimitService for Floor {
    async fn should_rate_limit(&self, _: Request<RateLimitRequest>) -> tonic::Result<Response<RateLimitResponse>> {
        Ok(Response::new(RateLimitResponse { overall_code: Code::Ok.into(), ..Default::default() }))
    }
}

#[tokio::main]
pub async fn serve(address: SocketAddr) -> anyhow::Result<()> {
    Ok(tonic::transport::Server::builder().add_service(RateLimitServiceServer::new(Floor)).serve(address).await?)
}
