//! Counts and times `ShouldRateLimit` under the names that envoyproxy/ratelimit uses.

use std::sync::Arc;

use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitResponse;
use tokio::time::Instant;
use tonic::{Request, Response};

use super::rate_limit::RateLimitApi;
use super::wire::ratelimit::RateLimitRequest;
use super::wire::ratelimit::rate_limit_service_server::RateLimitService;
use crate::stats::{Event, Stats};

pub struct Observed {
    pub api: RateLimitApi,
    pub stats: Arc<Stats>,
}

#[tonic::async_trait]
impl RateLimitService for Observed {
    async fn should_rate_limit(
        &self,
        request: Request<RateLimitRequest>,
    ) -> tonic::Result<Response<RateLimitResponse>> {
        let started = Instant::now();
        self.stats.count(Event::Request);
        let reply = self.api.should_rate_limit(request).await;
        if reply.is_err() {
            self.stats.count(Event::ServiceError);
        }
        self.stats.time(started.elapsed());
        reply
    }
}
