//! Lets a repeated warning through only now and then.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub struct Throttle {
    interval: Duration,
    last: Mutex<Option<Instant>>,
}

impl Throttle {
    pub fn once_per(interval: Duration) -> Self {
        Self { interval, last: Mutex::new(None) }
    }

    pub fn is_due(&self) -> bool {
        // Whoever holds the lock is about to warn, or has just done so.
        let Some(mut last) = self.last.try_lock() else { return false };
        let is_due = last.is_none_or(|last| last.elapsed() >= self.interval);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }
}

/// Lets `most` events through in each interval, and counts the others.
pub struct Budget {
    most: u32,
    refill: Throttle,
    /// Let through in this interval, and held back since the last that was.
    tally: Mutex<(u32, u64)>,
}

impl Budget {
    pub fn new(most: u32, interval: Duration) -> Self {
        Self { most, refill: Throttle::once_per(interval), tally: Mutex::default() }
    }

    /// If this event may be logged: how many before it were not.
    pub fn admit(&self) -> Option<u64> {
        let (spent, held_back) = &mut *self.tally.lock();
        if self.refill.is_due() {
            *spent = 0;
        }
        if *spent == self.most {
            *held_back += 1;
            return None;
        }
        *spent += 1;
        Some(std::mem::take(held_back))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_budget_tells_how_many_it_held_back() {
        let budget = Budget::new(2, Duration::from_secs(10));
        assert_eq!([(); 5].map(|()| budget.admit()), [Some(0), Some(0), None, None, None]);
        tokio::time::advance(Duration::from_secs(10)).await;
        assert_eq!([(); 3].map(|()| budget.admit()), [Some(3), Some(0), None]);
    }
}
