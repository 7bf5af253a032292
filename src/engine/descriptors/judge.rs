//! From the outcomes of descriptors' steps to statuses, the overall code, headers and metadata.

use serde_json::{Map, Value};

use super::Hits;
use super::plan::{Counted, CountedRate};
use crate::clock::{Millis, SECOND};
use crate::engine::headers::standing_headers;
use crate::engine::stats::{Charged, Met, Ruling};
use crate::engine::{Active, Call, Decision, Descriptor, Engine, Header, Standing, Status};
use crate::limit::{Op, Outcome, RateOp, TallyAction, Verdict};
use crate::policy::{CallerName, Domain, Entry, HeaderStyle};
use crate::store::{Executed, Step};

/// How one rate of one descriptor came out.
struct Reading<'a> {
    rate: &'a CountedRate,
    is_over: bool,
    /// The count before this call, and what the call leaves of the limit.
    before: u64,
    remaining: u64,
    reset: Millis,
}

impl<'a> Reading<'a> {
    /// Gives nothing for a rate that no store looked at.
    fn of(rate: &'a CountedRate, steps: &[Step], outcomes: &[Outcome]) -> Option<Self> {
        let capacity = rate.quota.capacity();
        let (op, outcome, before) = match rate.step {
            Ok(index) => (steps[index].op, outcomes[index], count_before(index, steps, outcomes)),
            Err(reset) => return Some(Self { rate, is_over: true, before: capacity, remaining: 0, reset }),
        };
        let charged = |cost| if outcome.applied { cost } else { 0 };
        let (is_over, after) = match (outcome.verdict, op) {
            (Verdict::Skipped, _) => return None,
            (Verdict::Unavailable, _) => {
                return Some(Self { rate, is_over: true, before: capacity, remaining: 0, reset: SECOND });
            }
            (_, Op::Tally(op)) if op.action == TallyAction::Subtract => (false, before.saturating_sub(op.cost)),
            (_, Op::Tally(op)) => (before + charged(op.cost) > capacity, before + charged(op.cost)),
            (_, Op::Rate(_, RateOp::Refund { cost, .. })) => (false, before.saturating_sub(cost)),
            (verdict, Op::Rate(_, RateOp::Take(cost))) => (verdict.refuses(), before + charged(cost)),
            _ => return None,
        };
        let reset = if outcome.verdict == Verdict::Wait { outcome.wait } else { outcome.reset };
        Some(Self { rate, is_over, before, remaining: if is_over { 0 } else { capacity.saturating_sub(after) }, reset })
    }
}

/// A tally that was held back has not seen what earlier steps of the call did to its key.
fn count_before(index: usize, steps: &[Step], outcomes: &[Outcome]) -> u64 {
    if outcomes[index].applied || !matches!(steps[index].op, Op::Tally(_)) {
        return outcomes[index].used;
    }
    let earlier = || (0..index).filter(|&other| steps[other].key == steps[index].key);
    match earlier().rfind(|&other| outcomes[other].applied).map(|other| (steps[other].op, outcomes[other])) {
        Some((Op::Tally(op), outcome)) => op.after(outcome.used),
        _ => outcomes[earlier().next().unwrap_or(index)].used,
    }
}

impl Engine {
    pub(in crate::engine) fn judge_tree(
        &self,
        (active, domain): (&Active, &Domain),
        call: &Call<'_>,
        plan: &[Counted<'_>],
        (steps, executed): (&[Step], &Executed),
        decision: &mut Decision,
    ) {
        let settings = &self.descriptors.settings;
        let (mut last_over, mut quotas, mut quotas_over) = (None, 0, 0);
        for counted in plan {
            let status = self.status_of(domain, &call.descriptors[counted.index], counted, steps, &executed.outcomes);
            if !status.is_unlimited && (settings.quota_mode || counted.limit().is_some_and(|limit| limit.quota_mode)) {
                (quotas, quotas_over) = (quotas + 1, quotas_over + usize::from(status.is_over));
            } else if status.is_over {
                last_over = Some(counted.index);
            }
            decision.statuses[counted.index] = status;
        }
        let is_over = last_over.is_some() || (quotas > 0 && quotas == quotas_over);
        decision.is_refused |= is_over && !settings.shadow_mode;

        for counted in plan.iter().filter(|counted| !counted.rates.is_empty()) {
            let is_own = counted
                .rates
                .iter()
                .any(|rate| Reading::of(rate, steps, &executed.outcomes).is_some_and(|r| r.is_over));
            let ruling = match (is_own, decision.is_refused) {
                (true, true) if decision.statuses[counted.index].is_over => Ruling::Refused,
                (true, _) => Ruling::Shadowed,
                (false, false) => Ruling::Admitted,
                (false, true) => Ruling::Overruled,
            };
            let (number, name) = match counted.limit() {
                Some(limit) => (limit.number, limit.shown_name(&domain.name)),
                None => (domain.tree.override_number, "_override"),
            };
            let entries = || {
                let sent = &call.descriptors[counted.index].entries;
                counted.found.as_ref().map_or_else(|| sent.clone(), |found| found.counted(sent).collect())
            };
            let caller = &|| CallerName::of_facts(entries(), &domain.layers.facts);
            self.count(active, Met { number, domain: &domain.name, name, label: None }, ruling, || {
                let mut key = counted.rates[0].key;
                if !domain.tree.is_exact {
                    // The reference's keys change with each window.
                    let mut parts = self.key_for("caller", &domain.name, name);
                    entries().into_iter().for_each(|(key, value)| _ = parts.push(key).push(value));
                    key = parts.finish();
                }
                Some(Charged { key, cost: counted.cost, name: caller })
            });
        }
        if let Some(sink) = &settings.sink {
            (is_over && settings.shadow_mode).then(|| sink.shadowed_call());
            executed.degraded.then(|| sink.store_failure());
        }
        if settings.headers.is_some() || domain.tree.headers.is_some() {
            decision.headers = self.tree_headers(domain.tree.headers, last_over, decision);
        }
        if let Some(metadata) = &mut decision.metadata {
            let passed =
                plan.iter().filter(|counted| !decision.statuses[counted.index].is_over && !counted.is_unlimited());
            passed.filter_map(Counted::limit).for_each(|limit| merge(metadata, &limit.metadata));
        }
    }

    /// Refunds for exact steps that passed in a call which only its quota descriptors refused.
    pub(in crate::engine) fn overcharged(steps: &[Step], executed: &Executed) -> Vec<Step> {
        let charged = steps.iter().zip(&executed.outcomes).filter(|(_, outcome)| outcome.applied);
        let refund = |(step, _): (&Step, _)| match step.op {
            Op::Rate(quota, RateOp::Take(cost)) => {
                Some(Step::new(step.key, Op::Rate(quota, RateOp::Refund { cost, at: None }), step.placement))
            }
            Op::Lease(_) => Some(Step::new(step.key, step.op.undo(0)?, step.placement)),
            _ => None,
        };
        charged.filter_map(refund).collect()
    }

    fn status_of(
        &self,
        domain: &Domain,
        descriptor: &Descriptor<'_>,
        counted: &Counted<'_>,
        steps: &[Step],
        outcomes: &[Outcome],
    ) -> Status {
        let readings = counted.rates.iter().filter_map(|rate| Reading::of(rate, steps, outcomes));
        let tightness = |reading: &Reading<'_>| (reading.is_over, std::cmp::Reverse(reading.remaining), reading.reset);
        let Some(reading) = readings.max_by_key(tightness) else {
            return Status { is_unlimited: counted.is_unlimited(), ..Status::default() };
        };
        let is_shadow = counted.limit().is_some_and(|limit| limit.shadow);
        let is_counted = reading.rate.step.is_ok_and(|index| outcomes[index].applied);
        if let Some(known) = self.descriptors.known_over.as_ref().filter(|_| reading.is_over && is_counted) {
            known.insert(reading.rate.key, ());
        }
        if let Some(sink) = &self.descriptors.settings.sink {
            let mut hits = self.hits_of(&reading, counted.cost, descriptor.is_refund);
            hits.shadow_mode = if is_shadow { hits.over_limit } else { 0 };
            let path = match &counted.found {
                Some(found) => metric_path(&domain.name, found.in_metrics(&descriptor.entries)),
                None => metric_path(&domain.name, descriptor.entries.iter().copied()),
            };
            sink.hits(&path, &hits);
        }
        let name = counted.limit().map(|limit| limit.name.clone()).unwrap_or_default();
        let standing = Standing { name, quota: reading.rate.quota, remaining: reading.remaining, reset: reading.reset };
        Status { is_over: reading.is_over && !is_shadow, is_unlimited: false, standing: Some(standing) }
    }

    fn hits_of(&self, reading: &Reading<'_>, cost: u64, is_refund: bool) -> Hits {
        let ratio = self.descriptors.settings.near_limit_ratio;
        let hits = Hits::of(reading.before, cost, reading.rate.quota.capacity(), ratio);
        match reading.rate.step {
            _ if is_refund => Hits { negative: cost, ..Hits::default() },
            Ok(_) => hits,
            Err(_) => Hits { over_limit_with_local_cache: cost, ..hits },
        }
    }

    /// They describe the last descriptor that refuses, else the first with the least left.
    fn tree_headers(&self, style: Option<HeaderStyle>, last_over: Option<usize>, decision: &Decision) -> Vec<Header> {
        let standings = decision.statuses.iter().filter_map(|status| status.standing.as_ref());
        let refusing = last_over.and_then(|index| decision.statuses[index].standing.as_ref());
        // The reference passes over a limit that has as much left as an unlimited one.
        let bounded = standings.filter(|standing| standing.remaining < u32::MAX.into());
        let Some(standing) = refusing.or_else(|| bounded.min_by_key(|standing| standing.remaining)) else {
            return Vec::new();
        };
        let mut headers = standing_headers(style.unwrap_or(HeaderStyle::Separate), standing);
        if let (None, Some(names)) = (style, &self.descriptors.settings.headers) {
            headers.iter_mut().zip(names).for_each(|((name, _), renamed)| *name = renamed.clone().into());
        }
        // The reference never sends this, so only a file that states `headers` does.
        if style.is_some() && decision.is_refused {
            let over =
                decision.statuses.iter().filter(|status| status.is_over).filter_map(|status| status.standing.as_ref());
            let wait = over.map(|standing| standing.reset.div_ceil(SECOND)).max().filter(|seconds| *seconds > 0);
            headers.extend(wait.map(|seconds| ("retry-after".into(), seconds.to_string())));
        }
        headers
    }
}

fn metric_path<'a>(domain: &str, levels: impl Iterator<Item = Entry<'a>>) -> Vec<u8> {
    let mut path = Vec::from(domain);
    for (key, value) in levels {
        let separator: &[u8] = if value.is_empty() { b"" } else { b"_" };
        [b".", key, separator, value].iter().for_each(|part| path.extend_from_slice(part));
    }
    path
}

/// What is already there wins.
fn merge(into: &mut Map<String, Value>, from: &Map<String, Value>) {
    for (key, value) in from {
        match (into.get_mut(key), value) {
            (Some(Value::Object(inner)), Value::Object(more)) => merge(inner, more),
            (Some(_), _) => {}
            (None, _) => _ = into.insert(key.clone(), value.clone()),
        }
    }
}
