//! Fixed windows, sliding windows and token buckets.

use serde::{Deserialize, Serialize};

use super::{Outcome, Period, Verdict};
use crate::clock::Millis;

/// More than any limit holds. Larger costs are cut to this, which keeps every sum exact in Lua.
pub const MAX_COST: u64 = 1 << 32;
/// Where a count stops growing, however much is charged after the fact.
pub(super) const MAX_USED: u64 = 1 << 35;
/// Over a century.
const MAX_WAIT: Millis = 1 << 42;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Algorithm {
    FixedWindow,
    SlidingWindow { segments: u8 },
    TokenBucket { burst: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Quota {
    pub limit: u32,
    pub period: Period,
    pub algorithm: Algorithm,
}

impl Quota {
    /// One admission, and the next only `period` later.
    pub fn once_per(period: Millis) -> Self {
        Self { limit: 1, period: Period::Every(period), algorithm: Algorithm::TokenBucket { burst: 1 } }
    }

    /// The most that can be taken at one instant.
    pub fn capacity(&self) -> u64 {
        match self.algorithm {
            Algorithm::TokenBucket { burst } if self.limit > 0 => burst.into(),
            _ => self.limit.into(),
        }
    }

    pub fn can_hold(&self, cost: u64) -> bool {
        cost.max(1) <= self.capacity()
    }

    /// One replica's part, rounded up so that no limit becomes 0.
    pub fn shared_by(mut self, replicas: u32) -> Self {
        self.limit = self.limit.div_ceil(replicas.max(1));
        if let Algorithm::TokenBucket { burst } = &mut self.algorithm {
            *burst = burst.div_ceil(replicas.max(1));
        }
        self
    }
}

/// Costs are at most [`MAX_COST`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RateOp {
    Take(u64),
    /// Passes while anything is left, and takes nothing.
    NeedBalance,
    /// Takes even what is not there.
    Charge(u64),
    /// Gives back what was taken at `at`, if that still counts; without `at`, the latest units.
    Refund {
        cost: u64,
        at: Option<Millis>,
    },
}

impl RateOp {
    pub(super) fn need(&self) -> Option<u64> {
        match *self {
            Self::Take(cost) => Some(cost),
            Self::NeedBalance => Some(1),
            Self::Charge(_) | Self::Refund { .. } => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Meter {
    Fixed {
        window: u64,
        used: u64,
    },
    /// `counts` ends with the count of segment number `newest`.
    Sliding {
        newest: u64,
        counts: Box<[u64]>,
    },
    /// `debt` whole tokens are missing, and `progress` / period of the next has come back.
    Bucket {
        debt: u64,
        progress: u64,
        at: Millis,
    },
}

fn segment_at(now: Millis, period: Period, segments: usize) -> u64 {
    now * segments as u64 / period.length()
}

impl Meter {
    pub(super) fn new(quota: &Quota, used: u64, now: Millis) -> Self {
        match quota.algorithm {
            Algorithm::FixedWindow => Self::Fixed { window: quota.period.window_at(now), used },
            Algorithm::SlidingWindow { segments } => {
                let mut counts = vec![0; usize::from(segments.max(1)) - 1];
                counts.push(used);
                Self::Sliding { newest: segment_at(now, quota.period, counts.len()), counts: counts.into() }
            }
            Algorithm::TokenBucket { .. } => Self::Bucket { debt: used, progress: 0, at: now },
        }
    }

    pub(super) fn used(&self) -> u64 {
        match self {
            Self::Fixed { used, .. } | Self::Bucket { debt: used, .. } => *used,
            Self::Sliding { counts, .. } => counts.iter().sum(),
        }
    }

    pub(super) fn check(&mut self, quota: &Quota, op: &RateOp, now: Millis) -> Outcome {
        self.age(quota, now);
        if !self.is_kept_by(quota.algorithm) {
            // A reload changed the algorithm. The count carries over.
            *self = Self::new(quota, self.used(), now);
        }
        let used = self.used();
        let (verdict, wait) = match op.need() {
            Some(need) if !quota.can_hold(need) => (Verdict::Never, 0),
            Some(need) if used + need > quota.capacity() => {
                (Verdict::Wait, self.time_to_free(used + need - quota.capacity(), quota, now))
            }
            _ => (Verdict::Pass, 0),
        };
        Outcome { verdict, used, wait, reset: self.time_to_free(used, quota, now), ..Outcome::default() }
    }

    pub(super) fn apply(&mut self, quota: &Quota, op: &RateOp, now: Millis, outcome: &mut Outcome) {
        match *op {
            RateOp::Take(cost) | RateOp::Charge(cost) => self.add(cost.min(MAX_USED.saturating_sub(self.used()))),
            RateOp::Refund { cost, at } => self.give_back(cost, at, quota),
            RateOp::NeedBalance => {}
        }
        outcome.reset = self.time_to_free(self.used(), quota, now);
    }

    fn is_kept_by(&self, algorithm: Algorithm) -> bool {
        match (self, algorithm) {
            (Self::Sliding { counts, .. }, Algorithm::SlidingWindow { segments }) => {
                counts.len() == usize::from(segments)
            }
            (Self::Fixed { .. }, Algorithm::FixedWindow) | (Self::Bucket { .. }, Algorithm::TokenBucket { .. }) => true,
            _ => false,
        }
    }

    /// Lets time act. A clock that steps back a little frees nothing.
    fn age(&mut self, quota: &Quota, now: Millis) {
        match self {
            Self::Fixed { window, used } => {
                let current = quota.period.window_at(now);
                if *window != current && *window != current + 1 {
                    (*window, *used) = (current, 0);
                }
            }
            Self::Sliding { newest, counts } => {
                let current = segment_at(now, quota.period, counts.len()).max(*newest);
                let gone = (current - *newest).min(counts.len() as u64) as usize;
                counts[..gone].fill(0);
                counts.rotate_left(gone);
                *newest = current;
            }
            Self::Bucket { debt, progress, at } => {
                let period = u128::from(quota.period.length());
                let earned = u128::from(now.saturating_sub(*at)) * u128::from(quota.limit) + u128::from(*progress);
                (*debt, *progress) = match u64::try_from(earned / period) {
                    Ok(tokens) if tokens < *debt => (*debt - tokens, (earned % period) as u64),
                    _ => (0, 0),
                };
                *at = now.max(*at);
            }
        }
    }

    fn add(&mut self, cost: u64) {
        match self {
            Self::Fixed { used, .. } | Self::Bucket { debt: used, .. } => *used += cost,
            Self::Sliding { counts, .. } => counts.iter_mut().rev().take(1).for_each(|count| *count += cost),
        }
    }

    fn give_back(&mut self, mut cost: u64, at: Option<Millis>, quota: &Quota) {
        match self {
            Self::Fixed { window, used } => {
                if at.is_none_or(|at| quota.period.window_at(at) == *window) {
                    *used = used.saturating_sub(cost);
                }
            }
            Self::Sliding { newest, counts } => {
                let taken_in = at.map(|at| segment_at(at, quota.period, counts.len()));
                for (age, count) in (0..).zip(counts.iter_mut().rev()) {
                    if taken_in.is_none_or(|segment| segment + age == *newest) {
                        let back = cost.min(*count);
                        *count -= back;
                        cost -= back;
                    }
                }
            }
            Self::Bucket { debt, progress, .. } => {
                *debt = debt.saturating_sub(cost);
                if *debt == 0 {
                    *progress = 0;
                }
            }
        }
    }

    /// How long until `units` of those in use are free again. A fixed window always tells its end.
    fn time_to_free(&self, units: u64, quota: &Quota, now: Millis) -> Millis {
        match self {
            Self::Fixed { window, .. } => quota.period.start_of(window + 1).saturating_sub(now),
            _ if units == 0 => 0,
            Self::Sliding { newest, counts } => {
                let mut freed = 0;
                let too_few = counts.iter().take_while(|&&count| {
                    freed += count;
                    freed < units
                });
                let segment = newest + 1 + too_few.count() as u64;
                (segment * quota.period.length()).div_ceil(counts.len() as u64).saturating_sub(now)
            }
            Self::Bucket { progress, at, .. } => {
                let owed = (u128::from(units) * u128::from(quota.period.length())).saturating_sub((*progress).into());
                let refill = owed.div_ceil(quota.limit.max(1).into());
                refill.min(MAX_WAIT.into()) as Millis + at.saturating_sub(now)
            }
        }
    }
}
