//! Signs that a control is missing or wired wrongly, which nothing else would show.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use metrics::Counter;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Engine;
use crate::clock::{Clock, MINUTE, Millis, SECOND};
use crate::limit::{Algorithm, Op, Period, Quota, RateOp, Verdict};
use crate::policy::Rule;
use crate::store::{Placement, Step};
use crate::telemetry::{Metrics, Throttle, catalog};

/// A streak is suspect at this length and age. The age allows for a burst whose second calls are on their way.
const SUSPECT_LENGTH: u32 = 20;
const SUSPECT_AGE: Millis = 10 * SECOND;
/// Replicas tell each other that the wiring works by a count in this window.
const SIGN_OF_LIFE: Quota =
    Quota { limit: 1, period: Period::Every(10 * MINUTE), algorithm: Algorithm::SlidingWindow { segments: 2 } };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    LoginUnchecked,
    NoOutcomes,
    NeverFails,
    NeverSucceeds,
    UnlistedSuccess,
    NoHeartbeats,
    UnknownDomain,
    UnknownLabel,
    UnverifiedBearer,
    NoClientAddress,
    ForeignReport,
    UnreadableReport,
}

/// By variant: the metric's label, and the warning.
const GAPS: [(&str, &str); 12] = [
    ("login_unchecked", "requests to a defended path never reach ext_authz: enable that filter on the route"),
    ("no_outcomes", "checks are not followed by outcomes, so each counts as a failure: add the `outcome` descriptor"),
    ("never_fails", "a login has many neutral answers and no failures: make `failure` match a wrong password"),
    (
        "never_succeeds",
        "a login redirects, but never as a success: set `success`, and generate Envoy's configuration again",
    ),
    (
        "unlisted_success",
        "a login succeeded on a spelling of its path that the policy does not list: list it if it is real",
    ),
    ("no_heartbeats", "a stream outlived its lease: wire Envoy's access log service for heartbeats, or raise `ttl`"),
    ("unknown_domain", "Envoy sent a domain that no policy has, so nothing is limited: make the two agree"),
    ("unknown_label", "a route has a label that the policy does not name: check its spelling"),
    ("unverified_bearer", "tokens arrive but no caller is verified: put the JWT filter before the rate limit filter"),
    ("no_client_address", "a check has no client address: send the gRPC metadata x-client-ip, or set --client-ip-from"),
    (
        "foreign_report",
        "a report came from another replica or from before a restart: more than one replica needs --redis",
    ),
    (
        "unreadable_report",
        "a descriptor's `edgeward`, `attempt` or `lease` entry is not understood: check Envoy's actions",
    ),
];

#[derive(Debug, Serialize, Deserialize)]
pub struct SeenGap {
    pub kind: String,
    pub message: String,
    /// Of the latest warning.
    pub subject: String,
    pub count: u64,
    pub last_seen: Millis,
}

struct Record {
    metric: Counter,
    throttle: Throttle,
    subject: Mutex<String>,
    count: AtomicU64,
    last_seen: AtomicU64,
}

pub struct Gaps {
    records: [Record; GAPS.len()],
    clock: Clock,
}

impl Gaps {
    pub fn new(metrics: &Metrics, clock: Clock) -> Self {
        let records = GAPS.map(|(kind, _)| Record {
            metric: metrics.counter(&catalog::GAPS, &[kind]),
            throttle: Throttle::once_per(Duration::from_millis(MINUTE)),
            subject: Mutex::default(),
            count: AtomicU64::new(0),
            last_seen: AtomicU64::new(0),
        });
        Self { records, clock }
    }

    /// `subject` may come from a caller, so it is cut and escaped.
    pub fn report(&self, gap: Gap, subject: &[u8]) {
        let ((kind, message), record) = (GAPS[gap as usize], &self.records[gap as usize]);
        record.metric.increment(1);
        record.count.fetch_add(1, Relaxed);
        record.last_seen.store(self.clock.now(), Relaxed);
        if record.throttle.is_due() {
            let subject = subject[..subject.len().min(100)].escape_ascii().to_string();
            tracing::warn!(gap = kind, %subject, "{message}");
            *record.subject.lock() = subject;
        }
    }

    pub fn seen(&self) -> Vec<SeenGap> {
        let describe = |(&(kind, message), record): (&(&str, &str), &Record)| SeenGap {
            kind: kind.into(),
            message: message.into(),
            subject: record.subject.lock().clone(),
            count: record.count.load(Relaxed),
            last_seen: record.last_seen.load(Relaxed),
        };
        GAPS.iter().zip(&self.records).map(describe).filter(|gap| gap.count > 0).collect()
    }
}

/// Events in a row without the one that should follow them.
#[derive(Default)]
pub struct Streak {
    length: AtomicU32,
    since: AtomicU64,
    told_others_at: AtomicU64,
}

impl Streak {
    /// Whether the streak has become suspect. It then begins again.
    pub fn extend(&self, now: Millis) -> bool {
        let length = self.length.fetch_add(1, Relaxed).saturating_add(1);
        if length == 1 {
            self.since.store(now, Relaxed);
        }
        let is_suspect = length >= SUSPECT_LENGTH && now >= self.since.load(Relaxed) + SUSPECT_AGE;
        if is_suspect {
            self.end();
        }
        is_suspect
    }

    pub fn end(&self) {
        if self.length.load(Relaxed) != 0 {
            self.length.store(0, Relaxed);
        }
    }
}

impl Engine {
    /// The call that should follow may go to another replica, so the others are asked before the alarm.
    pub(super) fn suspect(self: &Arc<Self>, gap: Gap, streak: &Streak, rule: &Rule) {
        if streak.extend(self.clock.now()) {
            let (engine, step, name) =
                (self.clone(), self.sign_of_life(gap, rule, RateOp::NeedBalance), rule.name.clone());
            self.reports.spawn(async move {
                if engine.write_report(&[step]).await.outcomes[0].verdict == Verdict::Pass {
                    engine.gaps.report(gap, name.as_bytes());
                }
            });
        }
    }

    pub(super) fn rule_out(self: &Arc<Self>, gap: Gap, streak: &Streak, rule: &Rule) {
        streak.end();
        let now = self.clock.now();
        if self.store.has_redis() && now >= streak.told_others_at.load(Relaxed) + MINUTE {
            streak.told_others_at.store(now, Relaxed);
            let (engine, step) = (self.clone(), self.sign_of_life(gap, rule, RateOp::Charge(1)));
            self.reports.spawn(async move { engine.write_report(&[step]).await });
        }
    }

    fn sign_of_life(&self, gap: Gap, rule: &Rule, op: RateOp) -> Step {
        let key = self.key_for(GAPS[gap as usize].0, &rule.domain, &rule.name).finish();
        Step::new(key, Op::Rate(SIGN_OF_LIFE, op), Placement::default())
    }
}
