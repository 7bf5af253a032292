//! The most that each caller asked of a rule, measured as the rule measures, and a limit that would spare nearly all.
//!
//! Refused requests count too. So a limit at a caller's peak admits all of that caller's requests.

use serde::Serialize;

use crate::clock::Millis;
use crate::explain::AnyRule;
use crate::limit::{Algorithm, LeaseOp, Op, Period, Quota, RateOp, State};
use crate::policy::format_period;

/// One caller in this many may be refused by a suggested limit.
const ONE_IN: usize = 1_000;
const BUCKET_SEGMENTS: u8 = 12;

/// One of a rule's counts, without its limit.
#[derive(Clone, Copy)]
pub enum Gauge {
    Rate(Quota),
    Open,
    Signups(Period),
}

#[derive(Default)]
pub struct Level {
    state: State,
    pub open: u64,
    pub peak: u64,
}

impl Gauge {
    pub fn all_of(rule: AnyRule<'_>) -> Vec<Self> {
        match rule {
            AnyRule::Limit(limit) => limit.quotas.iter().map(|(quota, _)| Self::Rate(*quota)).collect(),
            AnyRule::Ceiling(_) => vec![Self::Open],
            // The engine names the caller of a sign-up by address, whatever the key.
            AnyRule::Signup(signup) if signup.key.facts == ["ip"] => {
                signup.rates.iter().map(|rate| Self::Signups(rate.period)).collect()
            }
            AnyRule::Signup(_) | AnyRule::Login(_) => Vec::new(),
        }
    }

    /// Adds `cost` to a rate, or the request to what is open. `need` is what had to be left for it to pass.
    pub fn raise(self, level: &mut Level, request: u64, (cost, need): (u64, u64), now: Millis) {
        let before = match self {
            Self::Rate(quota) => level.run(Op::Rate(as_window(quota), RateOp::Charge(cost)), now),
            Self::Open => {
                level.open += 1;
                level.open - 1
            }
            Self::Signups(period) => {
                level.run(Op::Lease(LeaseOp::Acquire { id: request, max: u32::MAX, ttl: period.length() }), now)
            }
        };
        level.peak = level.peak.max(before + need);
    }

    fn period(self) -> Option<Period> {
        match self {
            Self::Rate(Quota { period, .. }) | Self::Signups(period) => Some(period),
            Self::Open => None,
        }
    }
}

impl Level {
    pub fn release(&mut self, request: u64, now: Millis) {
        self.run(Op::Lease(LeaseOp::Release { id: request }), now);
    }

    /// Gives what was in use before.
    fn run(&mut self, op: Op, now: Millis) -> u64 {
        let mut outcome = op.check(&mut self.state, now);
        op.apply(&mut self.state, now, &mut outcome);
        outcome.used
    }
}

/// A bucket that holds N and refills N a period admits whoever never asks for more than N within any one period.
/// A sliding window that is one segment longer than the period holds every such stretch.
fn as_window(quota: Quota) -> Quota {
    let Algorithm::TokenBucket { .. } = quota.algorithm else { return quota };
    let (segment, segments) = (quota.period.length().div_ceil(BUCKET_SEGMENTS.into()), BUCKET_SEGMENTS + 1);
    Quota {
        period: Period::Every(segment * u64::from(segments)),
        algorithm: Algorithm::SlidingWindow { segments },
        ..quota
    }
}

/// The spread of the callers' peaks on one gauge.
#[derive(Serialize)]
pub struct Peaks {
    /// Nothing for what is open at once.
    pub per: Option<String>,
    pub p50: u64,
    pub p99: u64,
    pub p99_9: u64,
    pub max: u64,
    pub suggested: u64,
}

impl Peaks {
    /// A rule's gauges may each catch other callers, so they share the one in a thousand.
    pub fn of(gauge: Gauge, gauges: usize, mut peaks: Vec<u64>) -> Option<Self> {
        peaks.sort_unstable_by(|a, b| b.cmp(a));
        let above_all_but_one_in = |share: usize| peaks[peaks.len() / share];
        Some(Self {
            per: gauge.period().map(format_period),
            max: *peaks.first()?,
            p50: above_all_but_one_in(2),
            p99: above_all_but_one_in(100),
            p99_9: above_all_but_one_in(ONE_IN),
            suggested: above_all_but_one_in(ONE_IN * gauges).clamp(1, u32::MAX.into()),
        })
    }
}

/// The settings to put in the rule, as YAML in one line.
pub fn suggestion(gauges: &[Gauge], peaks: &[Peaks]) -> Option<String> {
    let rate = |peaks: &Peaks| Some(format!("{}/{}", peaks.suggested, peaks.per.as_ref()?));
    let (shortest, its_peaks) = gauges.iter().zip(peaks).min_by_key(|(gauge, _)| gauge.period().map(Period::length))?;
    let rates = match &peaks.iter().filter_map(rate).collect::<Vec<_>>()[..] {
        [] => return Some(format!("max: {}", its_peaks.suggested)),
        [rate] => rate.clone(),
        rates => format!("[{}]", rates.join(", ")),
    };
    Some(match shortest {
        Gauge::Rate(Quota { algorithm: Algorithm::TokenBucket { .. }, .. }) => {
            format!("rate: {rates}, burst: {}", its_peaks.suggested)
        }
        _ => format!("rate: {rates}"),
    })
}
