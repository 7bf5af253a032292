//! The algorithms, pure: (state, operation, now) -> outcome.
//!
//! Each has a twin under `store/redis/lua`, and a property test holds the two equal. Lua counts in
//! doubles, so every number here stays below 2^53.

mod bounds;
mod lease;
mod lockout;
mod period;
mod rate;
mod tally;

use serde::{Deserialize, Serialize};

pub use bounds::{MAX_AFTER, MAX_DURATION, MAX_SEGMENTS, is_tag};
pub use lease::{LeaseOp, Leases};
pub use lockout::{AttemptOp, Attempts, Caller, Forget, Lockout, Settlement};
pub use period::Period;
pub use rate::{Algorithm, MAX_COST, Meter, Quota, RateOp};
pub use tally::{TallyAction, TallyOp};

use crate::clock::Millis;

/// Names an attempt, a lease, a source or a spelling. Never 0, and exact in a double.
pub type Tag = u64;

pub fn tag_from(bits: u64) -> Tag {
    (bits >> 12).max(1)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Rate(Quota, RateOp),
    Lease(LeaseOp),
    Attempt(Lockout, Caller, AttemptOp),
    Tally(TallyOp),
}

/// What an operation meets when the shared store does not answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnFailure {
    /// This replica's memory.
    #[default]
    Fallback,
    Allow,
    Deny,
}

impl OnFailure {
    pub const NAMES: [(&str, Self); 3] = [("fallback", Self::Fallback), ("allow", Self::Allow), ("deny", Self::Deny)];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    #[default]
    Pass,
    /// Refused until `Outcome::wait` has gone by.
    Wait,
    /// Refused, and waiting cannot help.
    Never,
    /// Refused until an open attempt ends.
    Busy,
    /// Refused without a proof of work.
    Challenge,
    /// The lease or attempt to end is not there: it lapsed, or ended before.
    Unknown,
    /// Not looked at, so neither a refusal nor counted.
    Skipped,
    /// Refused because nothing could count it.
    Unavailable,
}

impl Verdict {
    pub fn refuses(self) -> bool {
        !matches!(self, Self::Pass | Self::Unknown | Self::Skipped)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub verdict: Verdict,
    /// The operation changed the state.
    pub applied: bool,
    /// The caller is a known source of the account.
    pub known: bool,
    /// Units or leases in use before the operation; for attempts, the failures after it.
    pub used: u64,
    /// How long until nothing of the state is left.
    pub reset: Millis,
    /// How long a refusal or a lock lasts.
    pub wait: Millis,
}

impl Outcome {
    pub fn of(verdict: Verdict) -> Self {
        Self { verdict, ..Self::default() }
    }
}

/// What a store keeps under one key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum State {
    #[default]
    Empty,
    Meter(Meter),
    Leases(Box<Leases>),
    Attempts(Box<Attempts>),
    Tally(u64),
}

impl State {
    /// How much would be lost with this state, for choosing what to evict.
    pub fn weight(&self) -> u64 {
        match self {
            Self::Empty => 0,
            Self::Meter(meter) => meter.used(),
            Self::Leases(leases) => leases.weight(),
            Self::Attempts(attempts) => attempts.weight(),
            Self::Tally(total) => *total,
        }
    }

    fn meter(&mut self, quota: &Quota, now: Millis) -> &mut Meter {
        match self {
            Self::Meter(meter) => meter,
            _ => {
                *self = Self::Meter(Meter::new(quota, 0, now));
                self.meter(quota, now)
            }
        }
    }

    fn total(&self) -> u64 {
        if let Self::Tally(total) = self { *total } else { 0 }
    }

    fn leases(&mut self) -> &mut Leases {
        match self {
            Self::Leases(leases) => leases,
            _ => {
                *self = Self::Leases(Box::default());
                self.leases()
            }
        }
    }

    pub fn attempts(&mut self) -> &mut Attempts {
        match self {
            Self::Attempts(attempts) => attempts,
            _ => {
                *self = Self::Attempts(Box::default());
                self.attempts()
            }
        }
    }
}

impl Op {
    /// Says what `apply` would meet. It lets time act on the state and changes nothing else.
    pub fn check(&self, state: &mut State, now: Millis) -> Outcome {
        match self {
            Self::Rate(quota, op) => state.meter(quota, now).check(quota, op, now),
            Self::Lease(op) => state.leases().check(op, now),
            Self::Attempt(lockout, caller, op) => state.attempts().check(lockout, caller, op, now),
            Self::Tally(op) => op.check(state.total()),
        }
    }

    /// Carries out an operation that `check` has seen at the same `now`, and brings its outcome up to date.
    pub fn apply(&self, state: &mut State, now: Millis, outcome: &mut Outcome) {
        outcome.applied = true;
        match self {
            Self::Rate(quota, op) => state.meter(quota, now).apply(quota, op, now, outcome),
            Self::Lease(op) => state.leases().apply(op, now, outcome),
            Self::Attempt(lockout, caller, op) => state.attempts().apply(lockout, caller, op, now, outcome),
            Self::Tally(op) => *state = State::Tally(op.apply(state.total(), outcome)),
        }
    }

    /// Whether this asks for admission. Any other operation reports what has already happened.
    pub fn asks(&self) -> bool {
        matches!(
            self,
            Self::Rate(_, RateOp::Take(_) | RateOp::NeedBalance)
                | Self::Lease(LeaseOp::Acquire { .. })
                | Self::Attempt(_, _, AttemptOp::Reserve { .. })
        ) || matches!(self, Self::Tally(op) if op.adds())
    }

    /// Whether a pass leaves something to store.
    pub fn writes(&self) -> bool {
        !matches!(
            self,
            Self::Rate(_, RateOp::NeedBalance | RateOp::Take(0))
                | Self::Attempt(_, _, AttemptOp::Inspect)
                | Self::Tally(TallyOp { action: TallyAction::Read, .. })
        )
    }

    /// The operation that reads this one's count and changes nothing.
    pub fn inspecting(self) -> Self {
        match self {
            Self::Rate(quota, _) => Self::Rate(quota, RateOp::NeedBalance),
            // No lease has this id.
            Self::Lease(_) => Self::Lease(LeaseOp::Release { id: 0 }),
            Self::Attempt(lockout, caller, _) => Self::Attempt(lockout, caller, AttemptOp::Inspect),
            Self::Tally(op) => Self::Tally(TallyOp { action: TallyAction::Read, cost: 0, ..op }),
        }
    }

    /// The operation that empties this one's count.
    pub fn clearing(self) -> Self {
        match self {
            Self::Rate(quota, _) => Self::Rate(quota, RateOp::Refund { cost: rate::MAX_USED, at: None }),
            Self::Lease(_) => Self::Lease(LeaseOp::Clear),
            Self::Attempt(lockout, caller, _) => Self::Attempt(lockout, caller, AttemptOp::Clear),
            Self::Tally(op) => Self::Tally(TallyOp { action: TallyAction::Subtract, cost: tally::MAX_TOTAL, ..op }),
        }
    }

    /// The operation that takes back an admission granted at `at`.
    pub fn undo(&self, at: Millis) -> Option<Self> {
        match *self {
            Self::Rate(quota, RateOp::Take(cost)) => Some(Self::Rate(quota, RateOp::Refund { cost, at: Some(at) })),
            Self::Tally(op) if self.asks() => Some(Self::Tally(TallyOp { action: TallyAction::Subtract, ..op })),
            Self::Lease(LeaseOp::Acquire { id, .. }) => Some(Self::Lease(LeaseOp::Release { id })),
            Self::Attempt(lockout, caller, AttemptOp::Reserve { id, .. }) => {
                Some(Self::Attempt(lockout, caller, AttemptOp::Settle { id, how: Settlement::Neutral }))
            }
            _ => None,
        }
    }

    /// Whether this is refused whatever the state, so that no store need be asked.
    pub fn never_fits(&self) -> bool {
        match self {
            Self::Rate(quota, op) => op.need().is_some_and(|need| !quota.can_hold(need)),
            Self::Lease(LeaseOp::Acquire { max, .. }) => *max == 0,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests;
