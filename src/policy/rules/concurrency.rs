//! `concurrency`: ceilings on what is open at once.

use super::{Context, Rule};
use crate::clock::{Millis, SECOND};
use crate::policy::matching::{KeySpec, Seen};
use crate::policy::syntax::{Node, Parsed};

pub struct ConcurrencyRule {
    pub rule: Rule,
    pub key: KeySpec,
    pub max: u32,
    /// How long a lease lasts after its start or its latest heartbeat.
    pub ttl: Millis,
}

impl ConcurrencyRule {
    pub fn read(node: &Node, context: &mut Context) -> Parsed<Self> {
        let keys = ["key", "if_missing", "max", "ttl"];
        let (rule, fields) = Rule::read(node, "a concurrency rule", &keys, Seen::ByRateLimit, context)?;
        Ok(Self {
            key: KeySpec::read(Some(fields.required("key", "principal")?), &fields, rule.ipv6_prefix)?,
            max: fields.required("max", "200")?.count(0..=1_000_000)?,
            ttl: fields.or("ttl", 30 * SECOND, Node::duration)?,
            rule,
        })
    }
}
