//! The log's events: one line when something happens that an operator would be asked about.
//!
//! A line names a count by its key and never by its caller, whose name may be a mistyped password.

use std::time::Duration;

use moka::sync::Cache;

use crate::clock::SECOND;
use crate::limit::Outcome;
use crate::policy::Rule;
use crate::store::Key;
use crate::telemetry::Budget;

const MOST_OF_A_KIND: u32 = 100;
const BUDGET_INTERVAL: Duration = Duration::from_secs(10);
/// A surge or a full ceiling is met by many requests, and told once in this time.
const EPISODE: Duration = Duration::from_secs(60);
const MOST_EPISODES: u64 = 10_000;

pub struct Events {
    locks: Budget,
    unlocks: Budget,
    surges: Budget,
    ceilings: Budget,
    episodes: Cache<Key, (), foldhash::fast::RandomState>,
}

/// `suppressed` counts the events of the kind that went unlogged since the last line.
macro_rules! event {
    ($level:ident, $name:literal, $budget:expr, $rule:expr, $key:expr, $($rest:tt)+) => {
        if let Some(suppressed) = $budget.admit() {
            let (domain, rule, key, shadow) = (&*$rule.domain, &*$rule.name, $key.redis_name(), $rule.shadow);
            tracing::$level!(event = $name, domain, rule, key, shadow, suppressed, $($rest)+);
        }
    };
}

impl Default for Events {
    fn default() -> Self {
        let [locks, unlocks, surges, ceilings] = [(); 4].map(|()| Budget::new(MOST_OF_A_KIND, BUDGET_INTERVAL));
        let episodes = Cache::builder().max_capacity(MOST_EPISODES).time_to_live(EPISODE);
        Self { locks, unlocks, surges, ceilings, episodes: episodes.build_with_hasher(Default::default()) }
    }
}

impl Events {
    /// `kind` is `account` or `address`.
    pub fn lock(&self, rule: &Rule, key: Key, kind: &str, outcome: &Outcome) {
        let (failures, seconds) = (outcome.used, outcome.wait.div_ceil(SECOND));
        event!(info, "lock", self.locks, rule, key, kind, failures, seconds, "a failed login set a lock");
    }

    pub fn unlock(&self, rule: &Rule, key: Key) {
        event!(info, "unlock", self.unlocks, rule, key, by = "unlocked_by", "an account was unlocked");
    }

    pub fn surge(&self, rule: &Rule, key: Key) {
        if self.begins_episode(key) {
            event!(warn, "surge", self.surges, rule, key, "a route is past its surge rate: a proof of work is due");
        }
    }

    pub fn full_ceiling(&self, rule: &Rule, key: Key, max: u32) {
        if self.begins_episode(key) {
            event!(warn, "ceiling_full", self.ceilings, rule, key, max, "a concurrency ceiling is full");
        }
    }

    fn begins_episode(&self, key: Key) -> bool {
        !self.episodes.contains_key(&key) && self.episodes.entry(key).or_default().is_fresh()
    }
}
