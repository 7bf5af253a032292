//! Decides. It turns a call into one transaction for the store, and the outcomes into an answer.

mod authorize;
mod call;
mod counts;
mod deadline;
mod defences;
mod descriptors;
mod events;
mod gaps;
mod headers;
mod layers;
mod limits;
mod lines;
mod occupancy;
mod proof;
mod refusal;
mod release;
mod settle;
mod stats;
mod ticket;

use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{mem, thread};

use arc_swap::ArcSwap;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

pub use self::authorize::{Authorization, AuthzCall, MAX_WAITING_FOR_ONE_COUNT};
pub use self::call::{Call, CallError, Decision, Descriptor, Standing, Status};
pub use self::counts::{AccountQuery, Cleared, Count, Counting, KeyQuery, Query};
pub use self::deadline::{CHECK_TIMEOUT, Deadline, longest_wait};
use self::descriptors::Descriptors;
pub use self::descriptors::{DescriptorSettings, HitSink, Hits};
use self::events::Events;
pub use self::gaps::{Gap, SeenGap};
use self::gaps::{Gaps, Streak};
pub use self::limits::MAX_DESCRIPTORS;
use self::lines::Lines;
use self::occupancy::Occupancies;
use self::proof::Prover;
pub use self::refusal::{Header, HttpReply};
use self::stats::RuleStats;
pub use self::stats::{Charged, RuleName, Ruling, Sighting, Watcher};
use crate::clock::Clock;
use crate::limit::Period;
use crate::policy::{Notice, Policy, Rule};
use crate::store::{Executed, Group, Key, KeyMaker, KeyParts, Placement, Step, Store};
use crate::telemetry::Metrics;

/// No caller waits for a report, so it may take longer than a decision.
const REPORT_TIME: Duration = Duration::from_secs(2);

// Kinds of key that both the calls and the admin API make. They are part of the stored format.
const LIMIT_KEY: &str = "limit";
const CEILING_KEY: &str = "ceiling";
const SIGNUP_KEY: &str = "signup";

/// The policy in force, and what is kept for each of its rules.
struct Active {
    policy: Policy,
    stats: Box<[OnceLock<Box<RuleStats>>]>,
}

impl Active {
    fn new(policy: Policy, store: &Store) -> Result<Arc<Self>, Notice> {
        match &policy.needs_redis {
            Some(error) if !store.has_redis() => Err(error.clone()),
            _ => Ok(Arc::new(Self { stats: (0..policy.rule_count).map(|_| OnceLock::new()).collect(), policy })),
        }
    }

    fn stats(&self, rule: &Rule) -> &RuleStats {
        self.stats_at(rule.number)
    }

    fn stats_at(&self, number: u32) -> &RuleStats {
        self.stats[number as usize].get_or_init(Box::default)
    }
}

impl Drop for Active {
    /// The last to let go of an old policy is often a call, and a large one takes milliseconds to free.
    fn drop(&mut self) {
        let parts = (mem::take(&mut self.policy), mem::take(&mut self.stats));
        _ = thread::Builder::new().spawn(move || drop(parts));
    }
}

pub struct Engine {
    active: ArcSwap<Active>,
    store: Store,
    keys: KeyMaker,
    prover: Prover,
    descriptors: Descriptors,
    clock: Clock,
    metrics: Metrics,
    gaps: Gaps,
    events: Events,
    occupancies: Occupancies,
    /// Requests with a token, since the last whose caller was verified.
    unverified: Streak,
    lines: Lines,
    /// Tells this process's tickets from another's.
    replica: u32,
    reports: TaskTracker,
    watcher: OnceLock<Arc<dyn Watcher>>,
}

impl Engine {
    pub fn new(
        policy: Policy,
        store: Store,
        secret: Option<&str>,
        clock: Clock,
        metrics: &Metrics,
    ) -> Result<Arc<Self>, Notice> {
        Self::with_descriptors(policy, store, secret, DescriptorSettings::default(), clock, metrics)
    }

    pub fn with_descriptors(
        policy: Policy,
        store: Store,
        secret: Option<&str>,
        descriptors: DescriptorSettings,
        clock: Clock,
        metrics: &Metrics,
    ) -> Result<Arc<Self>, Notice> {
        Ok(Arc::new(Self {
            descriptors: Descriptors::new(descriptors, &store),
            active: ArcSwap::new(Active::new(policy, &store)?),
            store,
            keys: KeyMaker::new(secret),
            prover: Prover::new(secret),
            metrics: metrics.clone(),
            gaps: Gaps::new(metrics, clock.clone()),
            events: Events::default(),
            occupancies: Occupancies::default(),
            clock,
            unverified: Streak::default(),
            lines: Lines::default(),
            replica: rand::random(),
            reports: TaskTracker::new(),
            watcher: OnceLock::new(),
        }))
    }

    /// Calls under way end under the old policy. Counts are in the store, so they stay.
    pub fn set_policy(&self, policy: Policy) -> Result<(), Notice> {
        self.active.store(Active::new(policy, &self.store)?);
        Ok(())
    }

    pub fn with_policy<T>(&self, read: impl FnOnce(&Policy) -> T) -> T {
        read(&self.active.load().policy)
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn seen_gaps(&self) -> Vec<SeenGap> {
        self.gaps.seen()
    }

    /// Waits for the reports that are still being written.
    pub async fn finish(&self) {
        self.reports.close();
        self.reports.wait().await;
    }

    /// The start of every key: no two kinds, domains or rules share one.
    fn key_for(&self, kind: &str, domain: &str, name: &str) -> KeyParts<'_> {
        let mut parts = self.keys.start();
        parts.push(kind).push(domain).push(name);
        parts
    }

    async fn write_report(&self, steps: &[Step]) -> Executed {
        self.store.execute(steps, Instant::now() + REPORT_TIME).await
    }
}

/// Each period of a rule has a count of its own.
fn key_per(parts: &KeyParts<'_>, period: Period) -> Key {
    parts.clone().push(period.code().to_le_bytes()).finish()
}

fn placement_of(rule: &Rule) -> Placement {
    Placement { local: rule.local, on_failure: rule.on_store_failure, fallback: None }
}

fn group_of(rule: &Rule) -> Group {
    if rule.shadow { Group(rule.number + 1) } else { Group::ENFORCED }
}
