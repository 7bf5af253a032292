//! What the APIs have in common: deadlines, metrics, traces and dynamic metadata.

use std::time::Duration;

use envoy_types::pb::google::protobuf::value::Kind;
use envoy_types::pb::google::protobuf::{Struct, Value};
use metrics::{Counter, Histogram};

use crate::engine::Deadline;
use crate::telemetry::{Metrics, Trace, Traces, catalog};

/// Reads `grpc-timeout`: up to eight digits and a unit.
pub fn deadline_of(timeout: Option<&[u8]>) -> Deadline {
    let parse = |(unit, digits): (&u8, &[u8])| {
        let number: u32 = std::str::from_utf8(digits).ok()?.parse().ok()?;
        let units = [
            (b'H', 3_600_000_000_000),
            (b'M', 60_000_000_000),
            (b'S', 1_000_000_000),
            (b'm', 1_000_000),
            (b'u', 1_000),
            (b'n', 1),
        ];
        Duration::from_nanos(units.iter().find(|(letter, _)| letter == unit)?.1).checked_mul(number)
    };
    Deadline::after(timeout.and_then(<[u8]>::split_last).and_then(parse))
}

pub fn metadata(name: &str, kind: Kind) -> Struct {
    Struct { fields: [(name.to_owned(), Value { kind: Some(kind) })].into() }
}

#[derive(Clone, Copy)]
pub enum Answer {
    Admitted,
    Refused,
    Blocked,
    Invalid,
    /// Its caller had given up before it was read.
    Shed,
}

const ANSWERS: [&str; 5] = ["admitted", "refused", "blocked", "invalid", "shed"];

pub struct CallMetrics {
    answers: [Counter; 5],
    duration: Histogram,
    /// With the name of the spans.
    traces: Option<(Traces, &'static str)>,
}

impl CallMetrics {
    pub fn new(api: &str, metrics: &Metrics) -> Self {
        let answers = ANSWERS.map(|result| metrics.counter(&catalog::CALLS, &[api, result]));
        Self { answers, duration: metrics.histogram(&catalog::CALL_DURATION, &[api]), traces: None }
    }

    pub fn traced(self, traces: Option<Traces>, method: &'static str) -> Self {
        Self { traces: traces.map(|traces| (traces, method)), ..self }
    }

    pub fn trace<'a>(&self, header: impl Fn(&str) -> Option<&'a str>) -> Option<Box<Trace<'_>>> {
        self.traces.as_ref().and_then(|(traces, method)| traces.join(method, header))
    }

    pub fn record(&self, answer: Answer, deadline: Deadline, trace: Option<Box<Trace<'_>>>) {
        let took = deadline.started.elapsed();
        self.answers[answer as usize].increment(1);
        self.duration.record(took);
        if let Some(mut trace) = trace {
            trace.note("rpc.system", "grpc");
            trace.note("edgeward.result", ANSWERS[answer as usize]);
            trace.end(took);
        }
    }
}
