//! One gauge for all the ways in which a part of Redis can be away.

use std::sync::Arc;
use std::time::Duration;

use fred::error::Error;
use metrics::{Counter, Gauge};
use parking_lot::Mutex;

use crate::telemetry::{Metrics, Throttle, catalog};

pub struct Health {
    outages: Mutex<usize>,
    degraded: Gauge,
    errors: Counter,
}

/// The store counts as degraded while any of these is held.
pub struct Outage(Arc<Health>);

impl Health {
    pub fn new(metrics: &Metrics) -> Arc<Self> {
        let (degraded, errors) = (metrics.gauge(&catalog::DEGRADED, &[]), metrics.counter(&catalog::REDIS_ERRORS, &[]));
        degraded.set(0);
        Arc::new(Self { outages: Mutex::new(0), degraded, errors })
    }

    pub fn is_sound(&self) -> bool {
        *self.outages.lock() == 0
    }

    pub fn outage(self: &Arc<Self>) -> Outage {
        let mut outages = self.outages.lock();
        *outages += 1;
        self.degraded.set(1);
        Outage(self.clone())
    }

    pub fn complaints(&self, message: &'static str) -> Complaints {
        Complaints { message, errors: self.errors.clone(), throttle: Throttle::once_per(Duration::from_secs(60)) }
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        let mut outages = self.0.outages.lock();
        *outages -= 1;
        self.0.degraded.set(u8::from(*outages > 0));
    }
}

/// Counts each fault of one kind, and warns of it once a minute.
pub struct Complaints {
    message: &'static str,
    errors: Counter,
    throttle: Throttle,
}

impl Complaints {
    pub fn add(&self, server: &str, error: &Error) {
        self.errors.increment(1);
        if self.throttle.is_due() {
            tracing::warn!(server, %error, "{}", self.message);
        }
    }
}
