//! An operator's view of counts: whose they are, how they stand, and emptying them.

mod find;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::{Engine, RuleName};
use crate::clock::SECOND;
use crate::limit::{LeaseOp, Op, Period};
use crate::policy::{CallerName, format_period};
use crate::store::{Inspected, Step};

/// An account under every login rule, or under those named.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AccountQuery {
    pub account: String,
    pub domain: Option<String>,
    pub rule: Option<String>,
    /// For rules with `scope: host`.
    pub host: Option<String>,
    /// For rules with `scope: path`.
    pub path: Option<String>,
}

/// One caller under one rule.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyQuery {
    pub rule: String,
    pub domain: Option<String>,
    /// Facts, or a descriptor's entries in order. Empty for the counter that callers without those facts share.
    pub caller: Option<Vec<(String, String)>>,
}

#[derive(Clone)]
pub enum Query {
    Account(AccountQuery),
    Key(KeyQuery),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Counting {
    Requests,
    OpenStreams,
    Failures,
    Signups,
    SignupsWithoutProof,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Count {
    #[serde(flatten)]
    pub rule: RuleName,
    pub caller: CallerName,
    /// As log events name it.
    pub key: String,
    pub counting: Counting,
    pub used: u64,
    pub limit: u64,
    pub period: Option<String>,
    pub refusing: bool,
    pub retry_after_seconds: Option<u64>,
    pub shadow: bool,
    /// False for a count in this replica's memory.
    pub shared: bool,
}

/// A count that a query names.
struct Target {
    rule: RuleName,
    caller: CallerName,
    counting: Counting,
    shadow: bool,
    step: Step,
}

pub struct Cleared {
    /// The counts as they stood.
    pub counts: Vec<Count>,
    /// False if Redis did not answer, so that other replicas may still refuse.
    pub is_everywhere: bool,
}

impl Engine {
    /// The error says what is wrong with the query, and how to mend it.
    pub async fn look_up(&self, query: &Query) -> Result<Vec<Count>, String> {
        Ok(self.read_counts(&self.find_targets(query)?).await)
    }

    pub async fn clear(&self, query: &Query) -> Result<Cleared, String> {
        let targets = self.find_targets(query)?;
        let counts = self.read_counts(&targets).await;
        let steps: Vec<_> = targets.into_iter().map(|target| target.step).collect();
        steps.iter().for_each(|step| self.descriptors.forget(step.key));
        Ok(Cleared { counts, is_everywhere: self.store.erase(&steps).await })
    }

    async fn read_counts(&self, targets: &[Target]) -> Vec<Count> {
        join_all(targets.iter().map(async |target| target.describe(self.store.inspect(&target.step).await))).await
    }
}

impl Target {
    fn describe(&self, Inspected { outcome, is_shared }: Inspected) -> Count {
        let is_full = |limit: u32| outcome.used >= limit.into();
        let (limit, period, refusing, wait) = match self.step.op {
            Op::Rate(quota, _) => (quota.capacity(), Some(quota.period), outcome.verdict.refuses(), outcome.wait),
            Op::Attempt(lockout, ..) => (lockout.after.into(), None, outcome.wait > 0, outcome.wait),
            Op::Tally(op) => (op.limit.into(), None, is_full(op.limit), op.ends_in),
            Op::Lease(LeaseOp::Acquire { max, ttl, .. }) => {
                (max.into(), (self.counting != Counting::OpenStreams).then_some(Period::Every(ttl)), is_full(max), 0)
            }
            Op::Lease(_) => (0, None, false, 0),
        };
        Count {
            rule: self.rule.clone(),
            caller: self.caller.clone(),
            key: self.step.key.redis_name(),
            counting: self.counting,
            used: outcome.used,
            limit,
            period: period.map(format_period),
            refusing,
            retry_after_seconds: (refusing && wait > 0).then(|| wait.div_ceil(SECOND)),
            shadow: self.shadow,
            shared: is_shared,
        }
    }
}
