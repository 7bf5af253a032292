//! What is counted for each rule, and who else is told of it.

use std::sync::{Arc, OnceLock};

use metrics::Counter;
use serde::{Deserialize, Serialize};

use super::gaps::Streak;
use super::occupancy::Occupancy;
use super::{Active, Engine};
use crate::policy::{CallerName, Rule};
use crate::store::Key;
use crate::telemetry::OVERFLOW;
use crate::telemetry::catalog::{self, Metric};

/// Route labels that one rule's metrics tell apart.
const LABELS_PER_RULE: usize = 32;
const MAX_LABEL_BYTES: usize = 100;

/// What one rule made of one request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ruling {
    Admitted,
    Refused,
    /// A shadow rule would have refused.
    Shadowed,
    /// A fact of its key was missing.
    Skipped,
    /// It would have admitted the request, but another rule refused. No metric counts this.
    Overruled,
}

impl Ruling {
    pub fn refusal_by(rule: &Rule) -> Self {
        if rule.shadow { Self::Shadowed } else { Self::Refused }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RuleName {
    pub domain: String,
    pub rule: String,
}

impl RuleName {
    pub fn of(rule: &Rule) -> Self {
        Self { domain: rule.domain.to_string(), rule: rule.name.clone() }
    }
}

/// Whom a rule counted a request against.
#[derive(Clone, Copy)]
pub struct Charged<'a> {
    /// The same for all of one caller's requests under one rule.
    pub key: Key,
    pub cost: u64,
    /// Slow: call it only for a caller who is to be shown.
    pub name: &'a dyn Fn() -> CallerName,
}

pub struct Sighting<'a> {
    /// The rule's number within the policy in force.
    pub number: u32,
    pub rule: &'a Arc<RuleName>,
    pub ruling: Ruling,
    /// Nothing where the request has no key under the rule.
    pub charged: Option<Charged<'a>>,
}

/// Sees every ruling, on the path of the call.
pub trait Watcher: Send + Sync {
    fn saw(&self, sighting: &Sighting<'_>);
}

/// One counter for each ruling that has a metric.
type Counters = [OnceLock<Counter>; 4];
type Labelled = [OnceLock<Box<(Box<[u8]>, Counters)>>; LABELS_PER_RULE];

#[derive(Default)]
pub struct RuleStats {
    name: OnceLock<Arc<RuleName>>,
    unlabelled: Counters,
    labelled: OnceLock<Box<(Labelled, Counters)>>,
    pub occupancy: OnceLock<Arc<Occupancy>>,
    pub unchecked: Streak,
    pub unreported: Streak,
    pub neutral: Streak,
    pub unjudged_redirects: Streak,
}

impl RuleStats {
    /// Takes no lock once a label has been seen.
    fn counters<'a>(&self, label: Option<&'a [u8]>) -> (&'a [u8], &Counters) {
        let Some(label) = label else { return (b"", &self.unlabelled) };
        let label = &label[..label.len().min(MAX_LABEL_BYTES)];
        let (seen, overflow) = &**self.labelled.get_or_init(Box::default);
        let mut seen = seen.iter().map(|slot| slot.get_or_init(|| Box::new((label.into(), Counters::default()))));
        seen.find(|slot| *slot.0 == *label).map_or((OVERFLOW.as_bytes(), overflow), |slot| (label, &slot.1))
    }
}

/// A rule of any kind, on the route where it met a request.
#[derive(Clone, Copy)]
pub struct Met<'a> {
    pub number: u32,
    pub domain: &'a str,
    pub name: &'a str,
    pub label: Option<&'a [u8]>,
}

impl<'a> Met<'a> {
    pub fn by(rule: &'a Rule, label: Option<&'a [u8]>) -> Self {
        Self { number: rule.number, domain: &rule.domain, name: &rule.name, label }
    }
}

impl Engine {
    /// There can be one watcher, and the first stays.
    pub fn watch(&self, watcher: Arc<dyn Watcher>) {
        _ = self.watcher.set(watcher);
    }

    /// `charged` runs only if there is a watcher.
    pub(super) fn count<'a>(
        &self,
        active: &Active,
        met: Met<'_>,
        ruling: Ruling,
        charged: impl FnOnce() -> Option<Charged<'a>>,
    ) {
        let stats = active.stats_at(met.number);
        if let Some(result) = ["admitted", "refused", "shadow_refused", "skipped"].get(ruling as usize) {
            let (label, counters) = stats.counters(met.label);
            let register = || {
                let values = [met.domain, met.name, &String::from_utf8_lossy(label), result];
                self.metrics.counter(&catalog::DECISIONS, &values)
            };
            counters[ruling as usize].get_or_init(register).increment(1);
        }
        if let Some(watcher) = self.watcher.get() {
            let rule = stats.name.get_or_init(|| RuleName { domain: met.domain.into(), rule: met.name.into() }.into());
            watcher.saw(&Sighting { number: met.number, rule, ruling, charged: charged() });
        }
    }

    /// For events that are rare enough to look their counter up.
    pub(super) fn count_event(&self, metric: &Metric, rule: &Rule, value: &str) {
        self.metrics.counter(metric, &[&rule.domain, &rule.name, value]).increment(1);
    }
}
