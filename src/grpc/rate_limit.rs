//! `ShouldRateLimit`.

use std::sync::Arc;

use envoy_types::pb::envoy::config::core::v3::HeaderValue;
use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitResponse;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::rate_limit::Unit;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::{Code, DescriptorStatus, RateLimit};
use envoy_types::pb::google::protobuf::Duration;
use envoy_types::pb::google::protobuf::value::Kind;

use super::calls::{Answer, CallMetrics, metadata};
use super::echo::echo;
use super::wire::ratelimit::RateLimitRequest;
use crate::clock::SECOND;
use crate::engine::{Call, Deadline, Decision, Descriptor, Engine, Status};
use crate::limit::Period;
use crate::policy::UNITS;
use crate::stats::{Event, Stats};

pub struct RateLimitApi {
    pub engine: Arc<Engine>,
    pub metrics: CallMetrics,
    /// The same again, under the names that envoyproxy/ratelimit uses.
    pub stats: Option<Arc<Stats>>,
}

impl RateLimitApi {
    pub async fn answer(&self, request: &RateLimitRequest, deadline: Deadline) -> tonic::Result<RateLimitResponse> {
        let descriptors = descriptors_of(request);
        let decided =
            self.engine.rate_limit(&Call { domain: &request.domain, descriptors: &descriptors, deadline }).await;
        let answer = match &decided {
            Ok(Decision { is_blocked: true, .. }) => Answer::Blocked,
            Ok(Decision { is_refused: true, .. }) => Answer::Refused,
            Ok(_) => Answer::Admitted,
            Err(_) => Answer::Invalid,
        };
        self.metrics.record(answer, deadline);
        if let Some(stats) = &self.stats {
            stats.count(Event::Request);
            stats.time(deadline.started.elapsed());
            decided.is_err().then(|| stats.count(Event::ServiceError));
        }
        decided.map(|decision| reply(request, decision)).map_err(|error| tonic::Status::unknown(error.to_string()))
    }

    /// Nobody waits for this call's answer any more, so only the reports in it are worth any work.
    pub fn shed(&self, request: &RateLimitRequest, deadline: Deadline) {
        self.engine.take_reports(&descriptors_of(request));
        self.metrics.record(Answer::Shed, deadline);
    }
}

fn descriptors_of(request: &RateLimitRequest) -> Vec<Descriptor<'_>> {
    let descriptors = request.descriptors.iter().map(|descriptor| Descriptor {
        entries: descriptor.entries.iter().map(|entry| (&entry.key[..], &entry.value[..])).collect(),
        hits: descriptor.hits_addend.unwrap_or(request.hits_addend.max(1).into()),
        is_refund: descriptor.is_negative_hits,
        limit: descriptor.limit.as_ref().and_then(|limit| Some((limit.requests_per_unit, period_of(limit.unit())?))),
    });
    descriptors.collect()
}

fn code(is_over: bool) -> i32 {
    if is_over { Code::OverLimit } else { Code::Ok }.into()
}

fn period_of(unit: Unit) -> Option<Period> {
    UNITS.iter().find(|(name, _)| *name == unit.as_str_name()).map(|(_, period)| *period)
}

/// The protocol has no unit for five minutes. The time until the reset is true all the same.
fn unit_of(period: Period) -> Unit {
    let name = UNITS.iter().find(|(_, unit)| unit.length() == period.length()).map(|(name, _)| *name);
    name.and_then(Unit::from_str_name).unwrap_or(Unit::Unknown)
}

fn reply(request: &RateLimitRequest, decision: Decision) -> RateLimitResponse {
    let header =
        |(key, value): crate::engine::Header| HeaderValue { key: key.into_owned(), value, ..HeaderValue::default() };
    let blocked = decision.is_blocked.then(|| metadata("blocked", Kind::BoolValue(true)));
    let lease = decision.lease.map(|lease| metadata("lease", Kind::StringValue(lease)));
    let parts = [blocked, lease, decision.metadata.map(|of_rules| echo(request, of_rules))];
    RateLimitResponse {
        overall_code: code(decision.is_refused),
        statuses: decision.statuses.into_iter().map(descriptor_status).collect(),
        response_headers_to_add: decision.headers.into_iter().map(header).collect(),
        raw_body: decision.body.into_bytes(),
        dynamic_metadata: parts.into_iter().flatten().reduce(|mut all, part| {
            all.fields.extend(part.fields);
            all
        }),
        ..RateLimitResponse::default()
    }
}

fn descriptor_status(status: Status) -> DescriptorStatus {
    let mut reply = DescriptorStatus { code: code(status.is_over), ..DescriptorStatus::default() };
    if status.is_unlimited {
        reply.limit_remaining = u32::MAX;
    }
    if let Some(standing) = status.standing {
        let unit = unit_of(standing.quota.period);
        reply.limit_remaining = standing.remaining.try_into().unwrap_or(u32::MAX);
        reply.duration_until_reset = Some(Duration { seconds: standing.reset.div_ceil(SECOND) as i64, nanos: 0 });
        reply.current_limit =
            Some(RateLimit { name: standing.name, requests_per_unit: standing.quota.limit, unit: unit.into() });
    }
    reply
}
