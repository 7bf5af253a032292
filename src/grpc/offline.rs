//! Answers encoded calls without a connection, for the fuzz target.

use std::sync::Arc;

use prost::Message;
use tonic::Request;

use super::authz::{AuthzApi, ClientIpFrom};
use super::calls::CallMetrics;
use super::rate_limit::RateLimitApi;
use super::wire::auth::authorization_server::Authorization;
use crate::engine::{Deadline, Engine};
use crate::telemetry::Metrics;

/// Each method gives the encoded reply, or nothing where the caller would get an error.
pub struct Offline {
    rate_limit: RateLimitApi,
    authz: AuthzApi,
}

impl Offline {
    pub fn new(engine: Arc<Engine>, metrics: &Metrics) -> Self {
        Self {
            rate_limit: RateLimitApi {
                engine: engine.clone(),
                metrics: CallMetrics::new("ratelimit", metrics),
                stats: None,
            },
            authz: AuthzApi {
                engine,
                client_ip_from: ClientIpFrom::Peer,
                metrics: CallMetrics::new("ext_authz", metrics),
            },
        }
    }

    pub async fn rate_limit(&self, message: &[u8]) -> Option<Vec<u8>> {
        let mut reply = Vec::new();
        self.rate_limit.answer(message, Deadline::after(None), None, &mut reply).await.ok().map(|()| reply)
    }

    pub async fn check(&self, message: &[u8]) -> Option<Vec<u8>> {
        let reply = self.authz.check(Request::new(Message::decode(message).ok()?)).await;
        Some(reply.ok()?.get_ref().encode_to_vec())
    }
}
