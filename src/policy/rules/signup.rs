//! `signups`: how many registrations may succeed.

use super::limit::read_rates;
use super::{ChallengeRule, Context, Rule};
use crate::clock::Millis;
use crate::limit::Period;
use crate::policy::matching::{KeySpec, Seen};
use crate::policy::syntax::{Node, Parsed, Rate};

/// Each sign-up is kept by itself, so that it can be given back exactly once.
const MAX_SIGNUPS: u32 = 1_000_000;

pub struct SignupRule {
    pub rule: Rule,
    pub key: KeySpec,
    pub rates: Vec<Rate>,
    pub challenge: Option<ChallengeRule>,
}

impl SignupRule {
    /// How many of a caller's sign-ups need no proof of work, and within what time.
    pub fn unchallenged(&self) -> Option<(u32, Millis)> {
        let longest = self.rates.iter().map(|rate| rate.period.length()).max()?;
        Some((self.challenge.as_ref()?.after?, longest))
    }

    pub fn read(node: &Node, context: &mut Context) -> Parsed<Self> {
        let keys = ["key", "if_missing", "rate", "challenge"];
        let (rule, fields) = Rule::read(node, "a sign-up rule", &keys, Seen::ByAuthz, context)?;
        let key = KeySpec::read(fields.get("key"), &fields, rule.ipv6_prefix)?;
        if let Some(fact) = key.facts.iter().find(|fact| !matches!(fact.as_str(), "ip" | "host")) {
            fields.forbid(
                "key",
                &format!("names `{fact}`, which ext_authz is not told or a caller can vary: use ip, host or all"),
            )?;
        }
        let rate = fields.required("rate", "10/hour")?;
        let rates = read_rates(rate)?;
        if rates.iter().any(|rate| rate.period == Period::Month) {
            return Err(rate.fault("sign-ups are counted in a sliding window: write the period as 30d"));
        }
        if rates.iter().any(|rate| rate.limit > MAX_SIGNUPS) {
            return Err(rate.fault(format!("a sign-up rate is at most {MAX_SIGNUPS} a period: use a shorter period")));
        }
        let challenge = fields.optional("challenge", |node| ChallengeRule::read(node, &rule))?;
        Ok(Self { rule, key, rates, challenge })
    }
}
