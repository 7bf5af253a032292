//! `ShouldRateLimit`, from an encoded request to an encoded reply.

use std::sync::Arc;

use envoy_types::pb::google::protobuf::Struct;
use envoy_types::pb::google::protobuf::value::Kind;
use prost::Message;
use tonic::Status;

use super::calls::{Answer, CallMetrics, metadata};
use super::codec::{read_request, write_reply};
use super::echo::echo;
use crate::engine::{Call, Deadline, Decision, Engine};
use crate::stats::{Event, Stats};
use crate::telemetry::Trace;

pub struct RateLimitApi {
    pub engine: Arc<Engine>,
    pub metrics: CallMetrics,
    /// The same again, under the names that envoyproxy/ratelimit uses.
    pub stats: Option<Arc<Stats>>,
}

impl RateLimitApi {
    /// Appends the reply to `out`.
    pub async fn answer(
        &self,
        request: &[u8],
        deadline: Deadline,
        mut trace: Option<Box<Trace<'_>>>,
        out: &mut Vec<u8>,
    ) -> tonic::Result<()> {
        let Some((domain, descriptors)) = read_request(request) else {
            self.record(Answer::Invalid, deadline, trace);
            return Err(Status::invalid_argument("the message is not a RateLimitRequest"));
        };
        match self.engine.rate_limit(&Call { domain, descriptors: &descriptors, deadline }).await {
            Ok(mut decision) => {
                let metadata = take_metadata(&mut decision, request);
                write_reply(&decision, metadata.as_ref(), out);
                let refusal = if decision.is_blocked { Answer::Blocked } else { Answer::Refused };
                trace.iter_mut().for_each(|trace| note_tightest(&decision, trace));
                self.record(if decision.is_refused { refusal } else { Answer::Admitted }, deadline, trace);
                Ok(())
            }
            Err(error) => {
                self.record(Answer::Invalid, deadline, trace);
                Err(Status::unknown(error.to_string()))
            }
        }
    }

    /// Nobody waits for this call's answer any more, so only the reports in it are worth any work.
    pub fn shed(&self, request: &[u8], deadline: Deadline, trace: Option<Box<Trace<'_>>>) {
        if let Some((_, descriptors)) = read_request(request) {
            self.engine.take_reports(&descriptors);
        }
        self.record(Answer::Shed, deadline, trace);
    }

    fn record(&self, answer: Answer, deadline: Deadline, trace: Option<Box<Trace<'_>>>) {
        self.metrics.record(answer, deadline, trace);
        if let Some(stats) = &self.stats {
            stats.count(Event::Request);
            stats.time(deadline.started.elapsed());
            matches!(answer, Answer::Invalid).then(|| stats.count(Event::ServiceError));
        }
    }
}

fn note_tightest(decision: &Decision, trace: &mut Trace<'_>) {
    let standings = decision.statuses.iter().filter_map(|status| status.standing.as_ref());
    if let Some(standing) = standings.min_by_key(|standing| standing.remaining) {
        trace.note("edgeward.limit", standing.name.clone());
        trace.note("edgeward.remaining", standing.remaining as i64);
    }
}

fn take_metadata(decision: &mut Decision, request: &[u8]) -> Option<Struct> {
    let blocked = decision.is_blocked.then(|| metadata("blocked", Kind::BoolValue(true)));
    let lease = decision.lease.take().map(|lease| metadata("lease", Kind::StringValue(lease)));
    let echoed = decision.metadata.take().and_then(|of_rules| Some(echo(&Message::decode(request).ok()?, of_rules)));
    [blocked, lease, echoed].into_iter().flatten().reduce(|mut all, part| {
        all.fields.extend(part.fields);
        all
    })
}
