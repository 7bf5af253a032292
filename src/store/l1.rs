//! Remembers what Redis has just refused, so that a flood from a refused caller stays here.
//!
//! It never admits. It forgets within a second, which is how a refund, reset or unlock reaches
//! every replica without a message.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use moka::sync::Cache;

use super::{Key, Step};
use crate::clock::Millis;
use crate::limit::{AttemptOp, LeaseOp, Op, Outcome, RateOp, Tag, Verdict};

pub const LIFETIME: Millis = 750;
/// Slots come free at any moment, so a full ceiling is believed only briefly.
const LEASE_LIFETIME: Millis = 50;
const CAPACITY: u64 = 100_000;

#[derive(Clone)]
struct Refusal {
    op: Op,
    outcome: Outcome,
    asked_at: Millis,
    until: Millis,
}

pub struct RefusalCache {
    refusals: Cache<(Key, Tag), Refusal, foldhash::fast::RandomState>,
    /// Spares the look-up while nobody is being refused.
    empty_from: AtomicU64,
}

impl RefusalCache {
    pub fn new() -> Self {
        let builder = Cache::builder().max_capacity(CAPACITY).time_to_live(Duration::from_millis(LIFETIME));
        Self { refusals: builder.build_with_hasher(Default::default()), empty_from: AtomicU64::new(0) }
    }

    pub fn recall(&self, step: &Step, now: Millis) -> Option<Outcome> {
        // Only Redis knows whether a step for strangers applies.
        if now >= self.empty_from.load(Ordering::Relaxed) || step.strangers_only {
            return None;
        }
        let Refusal { op, outcome, asked_at, until } = self.refusals.get(&slot_of(step))?;
        let age = now.checked_sub(asked_at).filter(|_| now < until && also_refuses(&op, &step.op))?;
        Some(Outcome { wait: outcome.wait - age, reset: outcome.reset.saturating_sub(age), ..outcome })
    }

    /// `asked_at` is from before the call to Redis, so a refusal never outlasts its wait.
    pub fn note(&self, step: &Step, outcome: &Outcome, asked_at: Millis) {
        if outcome.verdict == Verdict::Wait && !step.strangers_only && !matches!(step.op, Op::Tally(_)) {
            let lifetime = if matches!(step.op, Op::Lease(_)) { LEASE_LIFETIME } else { LIFETIME };
            let until = asked_at + outcome.wait.min(lifetime);
            self.empty_from.fetch_max(until, Ordering::Relaxed);
            self.refusals.insert(slot_of(step), Refusal { op: step.op, outcome: *outcome, asked_at, until });
        } else if !step.op.asks() && asked_at < self.empty_from.load(Ordering::Relaxed) {
            self.refusals.invalidate(&slot_of(step));
        }
    }
}

fn slot_of(step: &Step) -> (Key, Tag) {
    match step.op {
        Op::Attempt(lockout, caller, _) if lockout.known_for > 0 => (step.key, caller.source),
        _ => (step.key, 0),
    }
}

/// Compares the rules too, so that a reload takes effect at once.
fn also_refuses(refused: &Op, asked: &Op) -> bool {
    match (refused, asked) {
        (Op::Rate(_, RateOp::Take(_) | RateOp::NeedBalance), _) => refused == asked,
        (Op::Lease(LeaseOp::Acquire { max: was, .. }), Op::Lease(LeaseOp::Acquire { max, .. })) => was == max,
        (Op::Attempt(was, ..), Op::Attempt(lockout, _, AttemptOp::Reserve { .. })) => was == lockout,
        _ => false,
    }
}
