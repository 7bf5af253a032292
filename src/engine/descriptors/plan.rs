//! From descriptors to steps.

use std::io::Write;

use smallvec::SmallVec;

use crate::clock::{DAY, Millis, SECOND};
use crate::engine::{Call, Descriptor, Engine};
use crate::limit::{Algorithm, MAX_COST, Op, Period, Quota, RateOp, TallyAction, TallyOp};
use crate::policy::{Domain, Entry, Found, TreeLimit};
use crate::store::{ForeignKey, Group, Key, Placement, Step};

/// Under the global shadow mode the descriptors stand or fall together, and refuse nothing else.
const ALL_SHADOWED: Group = Group(u32::MAX);

/// One descriptor for the tree, and how it is counted.
pub struct Counted<'a> {
    pub index: usize,
    /// None for an override, and where no limit holds.
    pub found: Option<Found<'a>>,
    pub cost: u64,
    pub rates: SmallVec<[CountedRate; 1]>,
}

pub struct CountedRate {
    pub quota: Quota,
    pub key: Key,
    /// Its step in the transaction; or, for a key that is known to be over, what is left of its window.
    pub step: Result<usize, Millis>,
}

impl Counted<'_> {
    pub fn limit(&self) -> Option<&TreeLimit> {
        self.found.as_ref().map(|found| found.limit)
    }

    pub fn is_unlimited(&self) -> bool {
        self.limit().is_some_and(|limit| limit.quotas.is_empty())
    }
}

pub type TreePlan<'a> = SmallVec<[Counted<'a>; 1]>;

impl Engine {
    pub(in crate::engine) fn plan_tree<'a>(
        &self,
        domain: &'a Domain,
        call: &Call<'_>,
        steps: &mut Vec<Step>,
    ) -> TreePlan<'a> {
        let for_tree = call.descriptors.iter().enumerate().filter(|(_, descriptor)| descriptor.kind().is_none());
        let mut plan: TreePlan<'a> = for_tree
            .map(|(index, descriptor)| Counted {
                index,
                found: if descriptor.limit.is_none() { domain.tree.find(&descriptor.entries) } else { None },
                cost: descriptor.hits.min(MAX_COST),
                rates: SmallVec::new(),
            })
            .collect();
        let limits = plan.iter().filter_map(|counted| counted.found.as_ref());
        let replaced: Vec<&'a String> = limits.flat_map(|found| &found.limit.replaces).collect();
        for counted in &mut plan {
            if !counted.is_unlimited() && counted.limit().is_some_and(|limit| replaced.contains(&&limit.name)) {
                counted.found = None;
            }
            counted.rates = self.plan_rates(domain, &call.descriptors[counted.index], counted, steps);
        }
        let is_known_over = |counted: &Counted<'_>| counted.rates.iter().any(|rate| rate.step.is_err());
        if plan.iter().any(|counted| is_known_over(counted) && !self.is_lenient(counted.limit())) {
            // No store will see that refusal, so the sparing steps are held back here.
            for step in steps {
                if let Op::Tally(TallyOp { action: TallyAction::AddSparingly, cost, .. }) = &mut step.op {
                    *cost = 0;
                }
            }
        }
        plan
    }

    /// Whether the limit can be over without refusing the call.
    fn is_lenient(&self, limit: Option<&TreeLimit>) -> bool {
        self.descriptors.settings.quota_mode || limit.is_some_and(|limit| limit.shadow || limit.quota_mode)
    }

    fn plan_rates(
        &self,
        domain: &Domain,
        descriptor: &Descriptor<'_>,
        counted: &Counted<'_>,
        steps: &mut Vec<Step>,
    ) -> SmallVec<[CountedRate; 1]> {
        let (settings, limit) = (&self.descriptors.settings, counted.limit());
        let stated = descriptor.limit.map(|(limit, period)| Quota { limit, period, algorithm: Algorithm::FixedWindow });
        let entries: SmallVec<[Entry<'_>; 4]> = match &counted.found {
            Some(found) => found.counted(&descriptor.entries).collect(),
            None => descriptor.entries.iter().copied().collect(),
        };
        let group = if self.is_lenient(limit) {
            Group(ALL_SHADOWED.0 - 1 - counted.index as u32)
        } else if settings.shadow_mode {
            ALL_SHADOWED
        } else {
            Group::ENFORCED
        };
        let quotas = limit.into_iter().flat_map(|limit| limit.quotas.iter().copied()).chain(stated);
        let plan_rate = |quota: Quota| {
            let (quota, step) = self.step_for(domain, &entries, quota, descriptor);
            CountedRate { quota, key: step.key, step: self.add_step(Step { group, ..step }, steps) }
        };
        quotas.map(plan_rate).collect()
    }

    /// What a descriptor with these entries is counted by. Unlike a plan, it leaves the local cache alone.
    pub(in crate::engine) fn steps_of(&self, domain: &Domain, found: &Found<'_>, entries: &[Entry<'_>]) -> Vec<Step> {
        let counted: Vec<_> = found.counted(entries).collect();
        found
            .limit
            .quotas
            .iter()
            .map(|&quota| self.step_for(domain, &counted, quota, &Descriptor::default()).1)
            .collect()
    }

    /// With the quota as it is enforced.
    fn step_for(
        &self,
        domain: &Domain,
        entries: &[Entry<'_>],
        mut quota: Quota,
        descriptor: &Descriptor<'_>,
    ) -> (Quota, Step) {
        let is_month = quota.period == Period::Every(30 * DAY) && quota.algorithm == Algorithm::FixedWindow;
        if self.descriptors.settings.calendar_month && is_month {
            quota.period = Period::Month;
        }
        let placement = Placement { on_failure: domain.tree.on_store_failure, ..Placement::default() };
        let charge = Charge { domain: &domain.name, entries, quota, cost: descriptor.hits.min(MAX_COST) };
        match domain.tree.is_exact {
            true => (quota, self.exact_step(&charge, descriptor, placement)),
            false => (quota, self.tally_step(&charge, descriptor.is_refund, placement)),
        }
    }

    fn exact_step(&self, charge: &Charge<'_>, descriptor: &Descriptor<'_>, placement: Placement) -> Step {
        let mut parts =
            self.key_for("descriptor", charge.domain, if descriptor.limit.is_some() { "override" } else { "" });
        for (key, value) in charge.entries {
            parts.push(key).push(value);
        }
        let op = if descriptor.is_refund {
            RateOp::Refund { cost: charge.cost, at: None }
        } else {
            RateOp::Take(charge.cost)
        };
        Step::new(parts.push(charge.quota.period.code().to_le_bytes()).finish(), Op::Rate(charge.quota, op), placement)
    }

    /// The reference's key and counting, on this replica's clock as it would be on the reference's.
    fn tally_step(&self, charge: &Charge<'_>, is_refund: bool, placement: Placement) -> Step {
        let (settings, period, now) = (&self.descriptors.settings, charge.quota.period, self.clock.now());
        let window = period.window_at(now);
        let (start, end) = (period.start_of(window), period.start_of(window + 1));
        let mut name = Vec::with_capacity(96);
        name.extend(settings.key_prefix.bytes().chain(charge.domain.bytes()));
        for (key, value) in charge.entries {
            [b"_", *key, b"_", *value].iter().for_each(|part| name.extend_from_slice(part));
        }
        _ = write!(name, "_{}", start / SECOND);
        let action = match (is_refund, settings.stop_increment_when_over) {
            (true, _) => TallyAction::Subtract,
            (false, true) => TallyAction::AddSparingly,
            (false, false) => TallyAction::Add,
        };
        let key = self.keys.start().push("tally").push(&name).finish();
        // Taken from the key, the jitter spreads expiries just as well, and calls on one key batch better.
        let jitter = key.1.checked_rem(settings.jitter_seconds.into()).unwrap_or(0) * SECOND;
        let op = TallyOp {
            action,
            cost: charge.cost,
            limit: charge.quota.limit,
            ends_in: end - now,
            ttl: end - start + jitter,
        };
        let foreign = ForeignKey { name: name.into(), is_per_second: period == Period::Every(SECOND) };
        Step { foreign: Some(foreign), ..Step::new(key, Op::Tally(op), placement) }
    }

    fn add_step(&self, step: Step, steps: &mut Vec<Step>) -> Result<usize, Millis> {
        match (step.op, &self.descriptors.known_over) {
            (Op::Tally(TallyOp { action: TallyAction::Subtract, .. }), Some(known)) => known.invalidate(&step.key),
            (Op::Tally(op), Some(known)) if known.get(&step.key).is_some() => return Err(op.ends_in),
            // The same descriptor twice costs twice, and must fit as a whole.
            (Op::Rate(quota, RateOp::Take(cost)), _) => {
                for (index, earlier) in steps.iter_mut().enumerate().filter(|(_, earlier)| earlier.key == step.key) {
                    if let Op::Rate(earlier_quota, RateOp::Take(sum)) = &mut earlier.op {
                        (earlier_quota.limit, *sum) =
                            (earlier_quota.limit.min(quota.limit), (*sum + cost).min(MAX_COST));
                        return Ok(index);
                    }
                }
            }
            _ => {}
        }
        steps.push(step);
        Ok(steps.len() - 1)
    }
}

struct Charge<'a> {
    domain: &'a str,
    entries: &'a [Entry<'a>],
    quota: Quota,
    cost: u64,
}
