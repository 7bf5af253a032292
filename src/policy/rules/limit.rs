//! `limits`: rates.

use super::{Context, Rule};
use crate::clock::{Millis, SECOND};
use crate::limit::{Algorithm, MAX_COST, MAX_SEGMENTS, OnFailure, Period, Quota};
use crate::policy::matching::{IfMissing, KeySpec, Request, Seen};
use crate::policy::syntax::{Fields, Kind, Node, Parsed, Rate, Severity, format_duration};

const MAX_RATES: usize = 8;
const MAX_QUEUE: u32 = 10_000;

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Cost {
    Fixed(u32),
    Fact(String),
}

impl Cost {
    /// A fact that is absent, negative or no number costs 1. A fraction is rounded up.
    pub fn amount(&self, facts: &Request<'_>) -> u64 {
        let name = match self {
            Self::Fixed(cost) => return (*cost).into(),
            Self::Fact(name) => name,
        };
        let text = facts.raw(name).and_then(|value| std::str::from_utf8(value).ok()).map(str::trim);
        let number = text
            .filter(|text| text.starts_with(|c: char| c.is_ascii_digit()))
            .and_then(|text| text.parse::<f64>().ok());
        number.map_or(1, |number| (number.ceil() as u64).min(MAX_COST))
    }

    /// A fact of the request may be the caller's own, so it never makes the request free.
    pub fn before(&self, request: &Request<'_>) -> u64 {
        self.amount(request).max(matches!(self, Self::Fact(_)).into())
    }
}

pub struct LimitRule {
    pub rule: Rule,
    pub key: KeySpec,
    /// Each with what one replica enforces while Redis is away, where the policy says.
    pub quotas: Vec<(Quota, Option<Quota>)>,
    pub cost: Cost,
    pub charge_after: bool,
    pub queue: u32,
}

impl LimitRule {
    pub fn read(node: &Node, context: &mut Context) -> Parsed<Self> {
        let keys =
            ["key", "if_missing", "rate", "algorithm", "segments", "burst", "cost", "charge", "queue", "fallback"];
        let (rule, fields) = Rule::read(node, "a limit", &keys, Seen::ByRateLimit, context)?;
        let key = KeySpec::read(Some(fields.required("key", "ip")?), &fields, rule.ipv6_prefix)?;
        let needs_token = key.facts.iter().any(|fact| matches!(fact.as_str(), "identity" | "subject" | "issuer"));
        if needs_token && rule.when.authenticated == Some(false) && key.if_missing == IfMissing::Skip {
            let message =
                format!("`{}` could never count, since an anonymous caller has no token: use `key: ip`", rule.name);
            return Err(node.fault(message));
        }
        let quotas = read_quotas(&read_rates(fields.required("rate", "300/min")?)?, &fields)?;
        if rule.local {
            fields.forbid("fallback", "has no effect with `store: local`: remove one of them")?;
        }
        if rule.on_store_failure != OnFailure::Fallback {
            fields.forbid("fallback", "has no effect here: add `on_store_failure: fallback`, or remove it")?;
        }
        let fallbacks = fields.or("fallback", Vec::new(), |node| read_fallbacks(node, &quotas))?;
        let (cost, charge_after) = read_cost(&fields)?;
        if let Cost::Fixed(cost) = cost
            && !charge_after
            && quotas.iter().any(|quota| quota.limit > 0 && !quota.can_hold(cost.into()))
        {
            context.warn(
                node.at,
                format!("`{}` refuses every request, since its cost is more than it can hold", rule.name),
            );
        }
        let queue = fields.or("queue", 0, |node| node.count(0..=MAX_QUEUE))?;
        let quotas = quotas.iter().enumerate().map(|(i, quota)| (*quota, fallbacks.get(i).copied())).collect();
        let limit = Self { rule, key, quotas, cost, charge_after, queue };
        if queue > 0 {
            let timeout = format_duration(limit.timeout_for_queue());
            let note = format!(
                "the queue of `{}` needs a `timeout` of {timeout} on Envoy's rate limit filter",
                limit.rule.name
            );
            context.remarks.push((Severity::Note, node.fault(note)));
        }
        Ok(limit)
    }

    /// The deadline within whose first 80% the last in the queue gets a permit of the shortest rate.
    pub fn timeout_for_queue(&self) -> Millis {
        let cost = if let Cost::Fixed(cost) = self.cost { cost.into() } else { 1 };
        let wait = |quota: &Quota| {
            let (units, limit) = (u64::from(self.queue).saturating_mul(cost), u64::from(quota.limit.max(1)));
            match quota.algorithm {
                Algorithm::TokenBucket { .. } => units.saturating_mul(quota.period.length()).div_ceil(limit),
                _ => units.div_ceil(limit).saturating_mul(quota.period.length()),
            }
        };
        let shortest = self.quotas.iter().map(|(quota, _)| quota).min_by_key(|quota| quota.period.length());
        (shortest.map_or(0, wait).saturating_mul(5) / 4).next_multiple_of(SECOND / 10)
    }
}

pub fn read_rates(node: &Node) -> Parsed<Vec<Rate>> {
    let rates = node.each(Node::rate)?;
    if rates.len() > MAX_RATES {
        return Err(node.fault(format!("a rule has at most {MAX_RATES} rates: split it")));
    }
    match (1..rates.len()).find(|&i| rates[..i].iter().any(|earlier| earlier.period == rates[i].period)) {
        Some(i) => Err(node.items()[i].fault("two rates have the same period: keep the lower one")),
        None => Ok(rates),
    }
}

/// Joins the rates with `algorithm`, `segments` and `burst`.
pub fn read_quotas(rates: &[Rate], fields: &Fields<'_>) -> Parsed<Vec<Quota>> {
    let sliding = Algorithm::SlidingWindow {
        segments: fields.or("segments", 4, |node| node.count(1..=MAX_SEGMENTS.into()))? as u8,
    };
    let bucket = Algorithm::TokenBucket { burst: 0 };
    let choices = [("fixed_window", Algorithm::FixedWindow), ("sliding_window", sliding), ("token_bucket", bucket)];
    let algorithm = fields.or("algorithm", Algorithm::FixedWindow, |node| node.choice(&choices))?;
    if algorithm != sliding {
        fields.forbid("segments", "belongs to a sliding window: add `algorithm: sliding_window`, or remove it")?;
    }
    if algorithm != bucket {
        fields.forbid("burst", "belongs to a token bucket: add `algorithm: token_bucket`, or remove it")?;
    }
    if algorithm != Algorithm::FixedWindow && rates.iter().any(|rate| rate.period == Period::Month) {
        fields
            .forbid("algorithm", "must be fixed_window for a calendar month: remove it, or write the period as 30d")?;
    }
    // One burst would defeat the longer rates, so it goes to the shortest.
    let burst = fields.optional("burst", |node| node.count(1..=u32::MAX))?;
    let shortest = rates.iter().map(|rate| rate.period.length()).min();
    let quota = |&Rate { limit, period }: &Rate| {
        let burst = burst.filter(|_| Some(period.length()) == shortest).unwrap_or(limit);
        Quota {
            limit,
            period,
            algorithm: if algorithm == bucket { Algorithm::TokenBucket { burst } } else { algorithm },
        }
    };
    Ok(rates.iter().map(quota).collect())
}

fn read_fallbacks(node: &Node, quotas: &[Quota]) -> Parsed<Vec<Quota>> {
    let rates = node.each(Node::rate)?;
    if rates.len() > quotas.len() {
        return Err(node.fault("`fallback` has more rates than `rate`: give one for each, in the same order"));
    }
    let fallback = |(Rate { limit, period }, quota): (Rate, &Quota)| {
        let algorithm = match quota.algorithm {
            _ if period == Period::Month => Algorithm::FixedWindow,
            Algorithm::TokenBucket { burst } => Algorithm::TokenBucket { burst: burst.min(limit) },
            other => other,
        };
        Quota { limit, period, algorithm }
    };
    Ok(rates.into_iter().zip(quotas).map(fallback).collect())
}

fn read_cost(rule: &Fields<'_>) -> Parsed<(Cost, bool)> {
    let (cost, charge) = match rule.get("cost") {
        Some(node) if matches!(node.kind, Kind::Map(_)) => {
            let fields = node.fields("`cost`", &["fact", "charge"])?;
            (Cost::Fact(fields.required("fact", "tokens")?.text()?.to_owned()), fields.get("charge"))
        }
        Some(node) => (Cost::Fixed(node.count(0..=u32::MAX)?), None),
        None => (Cost::Fixed(1), None),
    };
    let after = charge.or(rule.get("charge")).map(|node| node.choice(&[("before", false), ("after", true)]));
    Ok((cost, after.transpose()?.unwrap_or(false)))
}
