//! Operations as data, and the all-or-nothing rule that every store follows.

use smallvec::SmallVec;

use super::Key;
use crate::limit::{OnFailure, Op, Outcome, Quota, TallyAction, TallyOp, Verdict};

pub type Outcomes = SmallVec<[Outcome; 3]>;

/// Steps stand or fall together with their group. A shadow rule has a group of its own, which
/// falls with the enforced one and never pulls it down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Group(pub u32);

impl Group {
    pub const ENFORCED: Self = Self(0);
}

/// Where a step is counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Placement {
    /// In this replica's memory even where there is a Redis.
    pub local: bool,
    pub on_failure: OnFailure,
    /// One replica's quota while Redis is away, in place of its share.
    pub fallback: Option<Quota>,
}

/// One operation on one key. The steps of a transaction that ask for admission have distinct keys.
#[derive(Clone, Debug)]
pub struct Step {
    pub key: Key,
    pub op: Op,
    pub group: Group,
    /// Skipped when the last step before it that lacks this flag found a known source.
    pub strangers_only: bool,
    pub placement: Placement,
    pub foreign: Option<ForeignKey>,
}

/// The name in Redis of a key that envoyproxy/ratelimit counts under too.
#[derive(Clone, Debug)]
pub struct ForeignKey {
    pub name: bytes::Bytes,
    /// It lives in the second Redis, where there is one.
    pub is_per_second: bool,
}

impl Step {
    pub fn new(key: Key, op: Op, placement: Placement) -> Self {
        Self { key, op, group: Group::ENFORCED, strangers_only: false, placement, foreign: None }
    }
}

/// Marks as skipped the steps that a known source need not pass.
pub(super) fn skip_for_known_sources(steps: &[Step], outcomes: &mut [Outcome]) {
    let mut known = false;
    for (step, outcome) in steps.iter().zip(outcomes) {
        if !step.strangers_only {
            known = outcome.known;
        } else if known {
            *outcome = Outcome { applied: outcome.applied, ..Outcome::of(Verdict::Skipped) };
        }
    }
}

/// The groups that some step has refused.
pub(super) struct Refusals(SmallVec<[Group; 4]>);

impl Refusals {
    pub fn among(steps: &[Step], outcomes: &[Outcome]) -> Self {
        let refusing = steps.iter().zip(outcomes).filter(|(_, outcome)| outcome.verdict.refuses());
        Self(refusing.map(|(step, _)| step.group).collect())
    }

    pub fn is_refused(&self) -> bool {
        self.0.contains(&Group::ENFORCED)
    }

    /// Whether the step is to take effect.
    pub fn lets(&self, step: &Step, outcome: &Outcome) -> bool {
        let is_held_back = step.op.asks() && (self.is_refused() || self.0.contains(&step.group));
        match (step.op, outcome.verdict) {
            (Op::Tally(_), Verdict::Wait) | (Op::Tally(TallyOp { action: TallyAction::Add, .. }), Verdict::Pass) => {
                true
            }
            (op, verdict) => op.writes() && verdict == Verdict::Pass && !is_held_back,
        }
    }
}
