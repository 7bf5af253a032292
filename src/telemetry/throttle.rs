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
