//! How the time that Envoy allows a call is spent.

use std::time::Duration;

use tokio::time::Instant;

use crate::clock::{Millis, SECOND};

/// What the generated configuration allows ext_authz.
pub const CHECK_TIMEOUT: Millis = 2 * SECOND;
/// For a caller that states none.
const DEFAULT: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(3_600);
const WAITING_TENTHS: u32 = 8;

/// How long a call with this timeout may wait for its turn.
pub const fn longest_wait(timeout: Millis) -> Millis {
    timeout * WAITING_TENTHS as Millis / 10
}

#[derive(Clone, Copy)]
pub struct Deadline {
    pub started: Instant,
    budget: Duration,
}

impl Deadline {
    pub fn after(timeout: Option<Duration>) -> Self {
        Self { started: Instant::now(), budget: timeout.unwrap_or(DEFAULT).min(LONGEST) }
    }

    pub fn has_passed(self) -> bool {
        self.started.elapsed() >= self.budget
    }

    /// Leaves time to answer from memory within 80%.
    pub fn for_store(self) -> Instant {
        self.started + self.budget * 7 / 10
    }

    pub fn for_waiting(self) -> Instant {
        self.started + self.budget * WAITING_TENTHS / 10
    }

    /// A try after the longest wait still needs time for Redis, or it would fall back and pass.
    pub fn for_retry(self) -> Instant {
        self.started + self.budget * 19 / 20
    }
}
