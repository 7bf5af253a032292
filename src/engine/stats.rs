//! What is counted for each rule.

use std::sync::OnceLock;

use metrics::Counter;

use super::gaps::Streak;
use super::{Active, Engine};
use crate::policy::Rule;
use crate::telemetry::catalog::{self, Metric};

/// What one rule made of one request.
#[derive(Clone, Copy, PartialEq)]
pub enum Ruling {
    Admitted,
    Refused,
    /// A shadow rule would have refused.
    Shadowed,
    /// A fact of its key was missing.
    Skipped,
}

impl Ruling {
    pub fn refusal_by(rule: &Rule) -> Self {
        if rule.shadow { Self::Shadowed } else { Self::Refused }
    }
}

#[derive(Default)]
pub struct RuleStats {
    rulings: [OnceLock<Counter>; 4],
    pub unchecked: Streak,
    pub unreported: Streak,
    pub neutral: Streak,
}

impl Engine {
    pub(super) fn count(&self, active: &Active, rule: &Rule, ruling: Ruling) {
        self.count_numbered(active, rule.number, [&rule.domain, &rule.name], ruling);
    }

    pub(super) fn count_numbered(&self, active: &Active, number: u32, [domain, rule]: [&str; 2], ruling: Ruling) {
        let result = ["admitted", "refused", "shadow_refused", "skipped"][ruling as usize];
        let register = || self.metrics.counter(&catalog::DECISIONS, &[domain, rule, result]);
        active.stats_at(number).rulings[ruling as usize].get_or_init(register).increment(1);
    }

    /// For events that are rare enough to look their counter up.
    pub(super) fn count_event(&self, metric: &Metric, rule: &Rule, value: &str) {
        self.metrics.counter(metric, &[&rule.domain, &rule.name, value]).increment(1);
    }
}
