//! From a request's facts to the steps of its limits and ceilings.

use std::collections::HashSet;
use std::sync::Arc;

use smallvec::SmallVec;

use super::refusal::{Cause, Refusal};
use super::release::Leased;
use super::stats::{Met, Ruling};
use super::ticket::new_id;
use super::{Active, CEILING_KEY, Engine, Gap, LIMIT_KEY, group_of, key_per, placement_of};
use crate::limit::{LeaseOp, MAX_COST, Op, RateOp, Tag};
use crate::policy::{ConcurrencyRule, KeySpec, Keyed, Layers, LimitRule, Request, Rule};
use crate::store::{Key, KeyParts, Placement, Step};

/// Up to here, comparing a key with each step is quicker than a look-up.
const SCANNED_STEPS: usize = 16;

/// The rule behind a step.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Limit(&'a LimitRule),
    Ceiling(&'a ConcurrencyRule),
}

impl<'a> Source<'a> {
    pub fn rule(self) -> &'a Rule {
        match self {
            Self::Limit(limit) => &limit.rule,
            Self::Ceiling(ceiling) => &ceiling.rule,
        }
    }

    pub fn key(self) -> &'a KeySpec {
        match self {
            Self::Limit(limit) => &limit.key,
            Self::Ceiling(ceiling) => &ceiling.key,
        }
    }

    /// What the end of the stream must do about a step that passed.
    pub fn lease_for(self, step: &Step) -> Option<Leased> {
        let (key, placement) = (step.key, step.placement);
        match (self, step.op) {
            (Self::Ceiling(ceiling), _) => Some(Leased::Slot { key, placement, ttl: ceiling.ttl }),
            (Self::Limit(limit), Op::Rate(quota, _)) if limit.charge_after => {
                Some(Leased::Debt { key, placement, quota, cost: limit.cost.clone() })
            }
            _ => None,
        }
    }
}

/// One transaction, and for each of the layers' steps, which come first, the descriptor and rule that it serves.
#[derive(Default)]
pub struct Plan<'a> {
    pub steps: Vec<Step>,
    pub sources: SmallVec<[(usize, Source<'a>); 3]>,
    /// Set once a step needs it.
    pub lease: Option<Tag>,
    /// Of the steps after those that are scanned.
    later_keys: Option<HashSet<Key, foldhash::fast::RandomState>>,
}

impl<'a> Plan<'a> {
    fn add(&mut self, descriptor: usize, source: Source<'a>, key: Key, op: Op, placement: Placement) {
        // Two descriptors of one call describe one request.
        let is_new = !self.steps.iter().take(SCANNED_STEPS).any(|step| step.key == key)
            && (self.steps.len() < SCANNED_STEPS || self.later_keys.get_or_insert_default().insert(key));
        if is_new {
            self.steps.push(Step { group: group_of(source.rule()), ..Step::new(key, op, placement) });
            self.sources.push((descriptor, source));
        }
    }
}

impl Engine {
    /// Fails with a refusal that needs no count.
    pub(super) fn plan_layers<'a>(
        self: &Arc<Self>,
        active: &Active,
        layers: &'a Layers,
        (descriptor, request, hits): (usize, &Request<'_>, u64),
        plan: &mut Plan<'a>,
    ) -> Result<(), Refusal<'a>> {
        self.watch_wiring(layers, request);
        let refusal = |cause, style| Refusal { cause, wait: None, style, allow_origins: &layers.allow_origins };
        if layers.block.candidates(request).any(|block| block.matches(request)) {
            return Err(refusal(Cause::Blocked, None));
        }
        if layers.exempt.candidates(request).any(|exempt| exempt.excuses(request)) {
            return Ok(());
        }
        let key_of = |kind, rule: &'a Rule, spec: &'a KeySpec| {
            self.resolve_key(active, kind, rule, spec, request).map_err(|cause| refusal(cause, Some(&rule.refuse)))
        };
        for limit in layers.limits.candidates(request).filter(|limit| limit.rule.applies_to(request)) {
            let Some(parts) = key_of(LIMIT_KEY, &limit.rule, &limit.key)? else { continue };
            let op = if limit.charge_after {
                plan.lease.get_or_insert_with(new_id);
                RateOp::NeedBalance
            } else {
                RateOp::Take(limit.cost.before(request).saturating_mul(hits.max(1)).min(MAX_COST))
            };
            for &(quota, fallback) in &limit.quotas {
                let key = key_per(&parts, quota.period);
                let placement = Placement { fallback, ..placement_of(&limit.rule) };
                plan.add(descriptor, Source::Limit(limit), key, Op::Rate(quota, op), placement);
            }
        }
        for ceiling in layers.concurrency.candidates(request).filter(|ceiling| ceiling.rule.applies_to(request)) {
            let Some(parts) = key_of(CEILING_KEY, &ceiling.rule, &ceiling.key)? else { continue };
            let op =
                LeaseOp::Acquire { id: *plan.lease.get_or_insert_with(new_id), max: ceiling.max, ttl: ceiling.ttl };
            plan.add(descriptor, Source::Ceiling(ceiling), parts.finish(), Op::Lease(op), placement_of(&ceiling.rule));
        }
        Ok(())
    }

    /// Gives nothing where the rule is to be passed over.
    pub(super) fn resolve_key<'a>(
        &self,
        active: &Active,
        kind: &str,
        rule: &Rule,
        spec: &'a KeySpec,
        request: &Request<'_>,
    ) -> Result<Option<KeyParts<'_>>, Cause<'a>> {
        let mut parts = self.key_for(kind, &rule.domain, &rule.name);
        match spec.resolve(request, |part| _ = parts.push(part)) {
            Keyed::Yes => return Ok(Some(parts)),
            Keyed::Skip => self.count(active, Met::by(rule, request.label), Ruling::Skipped, || None),
            Keyed::Refuse(fact) => {
                self.count(active, Met::by(rule, request.label), Ruling::refusal_by(rule), || None);
                if !rule.shadow {
                    return Err(Cause::MissingFact(fact));
                }
            }
        }
        Ok(None)
    }

    fn watch_wiring(&self, layers: &Layers, request: &Request<'_>) {
        for label in request.labels().filter(|label| !layers.labels.contains(*label)) {
            self.gaps.report(Gap::UnknownLabel, label);
        }
        if request.is_authenticated {
            self.unverified.end();
        } else if layers.needs_tokens && request.raw("bearer").is_some() && self.unverified.extend(self.clock.now()) {
            self.gaps.report(Gap::UnverifiedBearer, b"");
        }
    }

    /// Notes an admitted request that ext_authz should see too.
    pub(super) fn expect_check(self: &Arc<Self>, active: &Active, layers: &Layers, request: &Request<'_>) {
        let logins = layers.logins.candidates(request).map(|login| &login.rule);
        let defences = logins.chain(layers.signups.candidates(request).map(|signup| &signup.rule));
        for rule in defences.filter(|rule| rule.applies_to(request)) {
            self.suspect(Gap::LoginUnchecked, &active.stats(rule).unchecked, rule);
        }
    }
}
