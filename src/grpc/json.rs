//! `ShouldRateLimit` in proto3 JSON.

use std::sync::Arc;

use anyhow::Context;
use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitResponse;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::Code;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

use super::calls::CallMetrics;
use super::rate_limit::RateLimitApi;

use crate::engine::{Deadline, Engine};
use crate::telemetry::Metrics;

pub struct JsonApi {
    api: RateLimitApi,
    request: MessageDescriptor,
    response: MessageDescriptor,
}

pub struct JsonReply {
    pub is_over: bool,
    pub body: String,
}

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("the body is not a RateLimitRequest in JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Message(#[from] prost::DecodeError),
    #[error("{0}")]
    Call(String),
}

impl JsonApi {
    pub fn new(engine: Arc<Engine>, metrics: &Metrics) -> anyhow::Result<Self> {
        let pool = DescriptorPool::decode(super::wire::REFLECTION)?;
        let message = |name: &'static str| pool.get_message_by_name(name).context(name);
        Ok(Self {
            api: RateLimitApi { engine, metrics: CallMetrics::new("json", metrics), stats: None },
            request: message("envoy.service.ratelimit.v3.RateLimitRequest")?,
            response: message("envoy.service.ratelimit.v3.RateLimitResponse")?,
        })
    }

    pub async fn call(&self, body: &[u8]) -> Result<JsonReply, JsonError> {
        let mut json = serde_json::Deserializer::from_slice(body);
        let request = DynamicMessage::deserialize(self.request.clone(), &mut json)?.encode_to_vec();
        json.end()?;
        let mut reply = Vec::new();
        let answered = self.api.answer(&request, Deadline::after(None), None, &mut reply).await;
        answered.map_err(|status| JsonError::Call(status.message().to_owned()))?;
        let response = RateLimitResponse::decode(&reply[..])?;
        let message = DynamicMessage::decode(self.response.clone(), &reply[..])?;
        Ok(JsonReply { is_over: response.overall_code() == Code::OverLimit, body: serde_json::to_string(&message)? })
    }
}
