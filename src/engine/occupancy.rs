//! How full each concurrency rule is, for the gauge of open leases.
//!
//! A lease may end on another replica, or just lapse, so no replica can keep a running total. Each
//! remembers the fullest keys that it has met, and asks the store how they stand.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;
use metrics::Gauge;
use parking_lot::Mutex;

use super::{Active, Engine, RuleName};
use crate::limit::{Outcome, Verdict};
use crate::policy::ConcurrencyRule;
use crate::store::Step;
use crate::telemetry::catalog;

const KEYS_PER_RULE: usize = 8;

pub struct Occupancy {
    fullest: Mutex<Vec<(Step, u64)>>,
    open: Gauge,
}

/// By name, so that they outlive a reload.
#[derive(Default)]
pub struct Occupancies(Mutex<HashMap<RuleName, Arc<Occupancy>>>);

impl Occupancy {
    fn note(&self, step: &Step, open: u64) {
        // A sample is enough, so no call waits here.
        if let Some(mut fullest) = self.fullest.try_lock() {
            keep_if_among(&mut fullest, step, open);
        }
    }
}

fn keep_if_among(fullest: &mut Vec<(Step, u64)>, step: &Step, open: u64) {
    if let Some((_, known)) = fullest.iter_mut().find(|(known, _)| known.key == step.key) {
        *known = open;
    } else if fullest.len() < KEYS_PER_RULE {
        fullest.push((step.clone(), open));
    } else if let Some(least) = fullest.iter_mut().min_by_key(|(_, open)| *open).filter(|least| least.1 < open) {
        *least = (step.clone(), open);
    }
}

impl Engine {
    pub(super) fn note_lease(&self, active: &Active, ceiling: &ConcurrencyRule, step: &Step, outcome: &Outcome) {
        let rule = &ceiling.rule;
        if outcome.verdict == Verdict::Wait {
            self.events.full_ceiling(rule, step.key, ceiling.max);
        }
        let register = || {
            let gauge = |metric| self.metrics.gauge(metric, &[&rule.domain, &rule.name]);
            gauge(&catalog::LEASE_CEILING).set(ceiling.max);
            let new = || Arc::new(Occupancy { fullest: Mutex::default(), open: gauge(&catalog::OPEN_LEASES) });
            self.occupancies.0.lock().entry(RuleName::of(rule)).or_insert_with(new).clone()
        };
        if outcome.verdict != Verdict::Skipped {
            active.stats(rule).occupancy.get_or_init(register).note(step, outcome.used + u64::from(outcome.applied));
        }
    }

    /// Brings the gauges of open leases up to date.
    pub async fn measure_leases(&self) {
        let occupancies: Vec<_> = self.occupancies.0.lock().values().cloned().collect();
        for occupancy in occupancies {
            let steps: Vec<_> = std::mem::take(&mut *occupancy.fullest.lock());
            let counts = join_all(steps.iter().map(|(step, _)| self.store.inspect(step))).await;
            let open = || steps.iter().zip(&counts).map(|((step, _), count)| (step, count.outcome.used));
            occupancy.open.set(open().map(|(_, open)| open).max().unwrap_or(0) as f64);
            // What Redis could not be asked about may well be open still.
            let is_away = !self.store.is_redis_up();
            for (step, open) in open().filter(|(_, open)| *open > 0 || is_away) {
                keep_if_among(&mut occupancy.fullest.lock(), step, open);
            }
        }
        self.occupancies.0.lock().retain(|_, it| Arc::strong_count(it) > 1 || !it.fullest.lock().is_empty());
    }
}
