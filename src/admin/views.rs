//! The replies of the admin API, as openapi.json describes them. Instants are milliseconds since the epoch.

use serde::{Deserialize, Serialize};

use crate::clock::Millis;
use crate::engine::{Count, RuleName, SeenGap};
use crate::policy::CallerName;
use crate::reload::LoadRecord;

/// Every reply says whose view it is.
#[derive(Debug, Serialize, Deserialize)]
pub struct Seen<T> {
    pub replica: String,
    /// Those on the same Redis, this one included.
    pub replicas: u32,
    pub now: Millis,
    #[serde(flatten)]
    pub view: T,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub started_at: Millis,
    pub store: StoreView,
    pub policy: LoadRecord,
    pub gaps: Vec<SeenGap>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StoreView {
    pub redis: bool,
    pub degraded: bool,
    pub keys_in_memory: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PolicyView {
    #[serde(flatten)]
    pub record: LoadRecord,
    pub remarks: Vec<String>,
    pub rules: Vec<RuleView>,
}

/// Never the policy's text, which may list secret values.
#[derive(Debug, Serialize, Deserialize)]
pub struct RuleView {
    #[serde(flatten)]
    pub name: RuleName,
    pub kind: String,
    pub enforces: String,
    pub shadow: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Traffic {
    pub from: Millis,
    pub step_seconds: u64,
    pub rules: Vec<RuleTraffic>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RuleTraffic {
    #[serde(flatten)]
    pub rule: RuleName,
    pub admitted: Vec<u64>,
    pub refused: Vec<u64>,
    pub shadow_refused: Vec<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Top {
    pub from: Millis,
    pub heaviest: Vec<Talker>,
    pub most_refused: Vec<Talker>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Talker {
    #[serde(flatten)]
    pub rule: RuleName,
    pub caller: CallerName,
    /// Not known for the most refused.
    pub requests: Option<u64>,
    pub refused: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Counts {
    pub counts: Vec<Count>,
}

/// RFC 9457.
#[derive(Debug, Serialize, Deserialize)]
pub struct Problem {
    pub status: u16,
    pub code: String,
    pub title: String,
}
