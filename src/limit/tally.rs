//! envoyproxy/ratelimit's counting: a plain number for each window, which refused requests raise too.

use super::{Outcome, Verdict};
use crate::clock::Millis;

/// Where a total stops growing.
pub(super) const MAX_TOTAL: u64 = 1 << 52;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TallyAction {
    Add,
    /// Adds unless another step, and not this one, refuses the call.
    AddSparingly,
    Subtract,
    Read,
}

/// The window is part of the key, so the operation needs no clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TallyOp {
    pub action: TallyAction,
    pub cost: u64,
    pub limit: u32,
    /// What is left of the window.
    pub ends_in: Millis,
    /// How long Redis keeps the key.
    pub ttl: Millis,
}

impl TallyOp {
    pub(super) fn adds(&self) -> bool {
        matches!(self.action, TallyAction::Add | TallyAction::AddSparingly)
    }

    pub(super) fn check(&self, total: u64) -> Outcome {
        let is_over = self.adds() && total + self.cost > self.limit.into();
        let (verdict, wait) = if is_over { (Verdict::Wait, self.ends_in) } else { (Verdict::Pass, 0) };
        Outcome { verdict, used: total, reset: self.ends_in, wait, ..Outcome::default() }
    }

    /// An earlier step may have had the same key, so `used` is told afresh.
    pub(super) fn apply(&self, total: u64, outcome: &mut Outcome) -> u64 {
        outcome.used = total;
        self.after(total)
    }

    pub fn after(&self, total: u64) -> u64 {
        match self.action {
            TallyAction::Subtract => total.saturating_sub(self.cost),
            _ => (total + self.cost).min(MAX_TOTAL),
        }
    }
}
