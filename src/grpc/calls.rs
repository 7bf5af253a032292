//! What the APIs have in common: deadlines, metrics and dynamic metadata.

use std::time::Duration;

use envoy_types::pb::google::protobuf::value::Kind;
use envoy_types::pb::google::protobuf::{Struct, Value};
use metrics::{Counter, Histogram};

use crate::engine::Deadline;
use crate::telemetry::{Metrics, catalog};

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

pub struct CallMetrics {
    answers: [Counter; 5],
    duration: Histogram,
}

impl CallMetrics {
    pub fn new(api: &str, metrics: &Metrics) -> Self {
        let answers = ["admitted", "refused", "blocked", "invalid", "shed"]
            .map(|result| metrics.counter(&catalog::CALLS, &[api, result]));
        Self { answers, duration: metrics.histogram(&catalog::CALL_DURATION, &[api]) }
    }

    pub fn record(&self, answer: Answer, deadline: Deadline) {
        self.answers[answer as usize].increment(1);
        self.duration.record(deadline.started.elapsed());
    }
}
