//! What stands in for a shared step while Redis is away.

use super::Step;
use crate::clock::{Millis, SECOND};
use crate::limit::{AttemptOp, LeaseOp, Lockout, OnFailure, Op, Outcome, RateOp, TallyOp, Verdict};

/// The report may go to another replica, so a reservation must not stand in the way for long.
const MAX_PENDING: Millis = 5 * SECOND;

pub enum StandIn {
    /// Run this in memory.
    Step(Step),
    Answer(Outcome),
}

pub fn stand_in(step: &Step, replicas: u32) -> StandIn {
    match step.placement.on_failure {
        OnFailure::Fallback => StandIn::Step(Step { op: local_share(step, replicas), ..step.clone() }),
        OnFailure::Deny if step.op.asks() => StandIn::Answer(Outcome::of(Verdict::Unavailable)),
        OnFailure::Deny | OnFailure::Allow => StandIn::Answer(Outcome::of(Verdict::Skipped)),
    }
}

fn local_share(step: &Step, replicas: u32) -> Op {
    match step.op {
        Op::Rate(quota, op) => {
            let share = step.placement.fallback.unwrap_or_else(|| quota.shared_by(replicas));
            match op {
                // A request that fits the whole limit must not be refused for ever by a part of it.
                RateOp::Take(cost) => Op::Rate(share, RateOp::Take(cost.min(share.capacity()))),
                _ => Op::Rate(share, op),
            }
        }
        Op::Lease(LeaseOp::Acquire { id, max, ttl }) => {
            Op::Lease(LeaseOp::Acquire { id, max: max.div_ceil(replicas.max(1)), ttl })
        }
        Op::Lease(_) => step.op,
        // Each replica counts as if the others saw the same.
        Op::Tally(op) => Op::Tally(TallyOp { cost: op.cost * u64::from(replicas), ..op }),
        Op::Attempt(lockout, caller, op) => {
            let op = match op {
                AttemptOp::Reserve { id, pending, challenge_after } => {
                    AttemptOp::Reserve { id, pending: pending.min(MAX_PENDING), challenge_after }
                }
                AttemptOp::Settle { id, how } => AttemptOp::Settle { id, how: how.anywhere() },
                _ => op,
            };
            Op::Attempt(Lockout { unreported_fails: false, ..lockout }, caller, op)
        }
    }
}
