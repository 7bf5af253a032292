//! What a run adds up, for each rule and each of its callers.

use smallvec::SmallVec;

use super::observer::{ByKey, Ruled};
use super::peaks::{Gauge, Level};
use super::run::Visit;
use crate::clock::Millis;
use crate::engine::Ruling;
use crate::explain::AnyRule;
use crate::policy::{Cost, Layers, Request};

#[derive(Default)]
pub struct CallerFigures {
    pub requests: u64,
    pub refused: u64,
    /// One for each of the rule's gauges.
    pub levels: SmallVec<[Level; 1]>,
}

/// What the end of a request does to a rule's gauges.
#[derive(Default)]
enum AtEnd {
    #[default]
    Nothing,
    Charge(Cost),
    Release,
    ReleaseIfFailed,
}

#[derive(Default)]
pub struct RuleFigures {
    pub gauges: Vec<Gauge>,
    at_end: AtEnd,
    pub met: u64,
    /// Met, but without a fact of the key.
    pub keyless: u64,
    pub refused: u64,
    pub challenged: u64,
    pub callers: ByKey<CallerFigures>,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub refused: u64,
    pub refused_in_log: u64,
    pub refused_in_both: u64,
}

#[derive(Default)]
pub struct Figures {
    /// By the number of the rule.
    pub rules: Vec<RuleFigures>,
    pub totals: Totals,
}

impl Figures {
    pub fn new(layers: &Layers, last_number: u32) -> Self {
        let mut rules: Vec<_> = (0..=last_number).map(|_| RuleFigures::default()).collect();
        for rule in AnyRule::all(layers) {
            let at_end = match rule {
                AnyRule::Limit(limit) if limit.charge_after => AtEnd::Charge(limit.cost.clone()),
                AnyRule::Limit(_) | AnyRule::Login(_) => AtEnd::Nothing,
                AnyRule::Ceiling(_) => AtEnd::Release,
                AnyRule::Signup(_) => AtEnd::ReleaseIfFailed,
            };
            rules[rule.rule().number as usize] =
                RuleFigures { gauges: Gauge::all_of(rule), at_end, ..Default::default() };
        }
        Self { rules, totals: Totals::default() }
    }

    /// Once for a request, however often it tries.
    pub fn meet(&mut self, ruled: &Ruled, request: u64, now: Millis) {
        let rule = &mut self.rules[ruled.rule as usize];
        rule.met += 1;
        let Some(key) = ruled.key else { return rule.keyless += 1 };
        let caller = rule.callers.entry(key).or_default();
        caller.requests += 1;
        caller.levels.resize_with(rule.gauges.len(), Level::default);
        let cost = if let AtEnd::Charge(_) = rule.at_end { 0 } else { ruled.cost };
        for (gauge, level) in rule.gauges.iter().zip(&mut caller.levels) {
            gauge.raise(level, request, (cost, ruled.cost), now);
        }
    }

    pub fn answer(&mut self, visit: &Visit<'_>) {
        for ruled in &visit.rulings {
            let rule = &mut self.rules[ruled.rule as usize];
            match ruled.ruling {
                Ruling::Refused if visit.is_challenged => rule.challenged += 1,
                Ruling::Refused | Ruling::Shadowed => {
                    rule.refused += 1;
                    if let Some(key) = ruled.key {
                        rule.callers.entry(key).or_default().refused += 1;
                    }
                }
                Ruling::Admitted | Ruling::Skipped | Ruling::Overruled => {}
            }
        }
        let (is_refused, was_refused) = (visit.refusals().next().is_some(), visit.record.answer().was_refused);
        self.totals.refused += u64::from(is_refused);
        self.totals.refused_in_log += u64::from(was_refused);
        self.totals.refused_in_both += u64::from(is_refused && was_refused);
    }

    pub fn awaits_end(&self, visit: &Visit<'_>) -> bool {
        visit.rulings.iter().any(|ruled| !matches!(self.rules[ruled.rule as usize].at_end, AtEnd::Nothing))
    }

    pub fn end(&mut self, visit: &Visit<'_>, now: Millis) {
        let answer = visit.record.answer();
        let has_failed = answer.was_refused || answer.status >= Some(400);
        for ruled in &visit.rulings {
            let RuleFigures { gauges, at_end, callers, .. } = &mut self.rules[ruled.rule as usize];
            let levels = ruled.key.and_then(|key| callers.get_mut(&key)).into_iter().flat_map(|it| &mut it.levels);
            for (gauge, level) in gauges.iter().zip(levels) {
                match at_end {
                    AtEnd::Charge(cost) => {
                        let cost = cost.amount(&Request::new(&answer.facts.after(&[])));
                        gauge.raise(level, visit.number, (cost, cost), now);
                    }
                    AtEnd::Release => level.open = level.open.saturating_sub(1),
                    AtEnd::ReleaseIfFailed if has_failed => level.release(visit.number, now),
                    AtEnd::ReleaseIfFailed | AtEnd::Nothing => {}
                }
            }
        }
    }
}
