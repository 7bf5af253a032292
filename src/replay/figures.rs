//! What a run adds up, for each rule and each of its callers.

use smallvec::SmallVec;

use super::observer::ByKey;
use super::peaks::{Gauge, Level};
use crate::clock::Millis;
use crate::explain::AnyRule;
use crate::policy::Layers;
use crate::store::Key;

pub struct Note {
    pub rule: u32,
    pub caller: Option<Key>,
    pub what: Happening,
}

/// Of one request under one rule.
pub enum Happening {
    /// `need` is what had to be left for it to pass.
    Met {
        request: u64,
        cost: u64,
        need: u64,
        now: Millis,
    },
    Refused,
    Challenged,
    Charged {
        request: u64,
        cost: u64,
        now: Millis,
    },
    Closed,
    GivenBack {
        request: u64,
        now: Millis,
    },
}

#[derive(Default)]
pub struct CallerFigures {
    pub requests: u64,
    pub refused: u64,
    /// One for each of the rule's gauges.
    pub levels: SmallVec<[Level; 1]>,
}

#[derive(Default)]
pub struct RuleFigures {
    pub gauges: Vec<Gauge>,
    pub met: u64,
    /// Met, but without a fact of the key.
    pub keyless: u64,
    pub refused: u64,
    pub challenged: u64,
    pub callers: ByKey<CallerFigures>,
}

#[derive(Default)]
pub struct Figures {
    /// By the number of the rule.
    pub rules: Vec<RuleFigures>,
}

impl Figures {
    pub fn new(layers: &Layers, last_number: u32) -> Self {
        let mut rules: Vec<_> = (0..=last_number).map(|_| RuleFigures::default()).collect();
        for rule in AnyRule::all(layers) {
            rules[rule.rule().number as usize].gauges = Gauge::all_of(rule);
        }
        Self { rules }
    }

    pub fn add(&mut self, Note { rule, caller, what }: Note) {
        let rule = &mut self.rules[rule as usize];
        match what {
            Happening::Met { request, cost, need, now } => {
                rule.met += 1;
                let Some(key) = caller else { return rule.keyless += 1 };
                let caller = rule.callers.entry(key).or_default();
                caller.requests += 1;
                caller.levels.resize_with(rule.gauges.len(), Level::default);
                for (gauge, level) in rule.gauges.iter().zip(&mut caller.levels) {
                    gauge.raise(level, request, (cost, need), now);
                }
            }
            Happening::Refused => {
                rule.refused += 1;
                if let Some(key) = caller {
                    rule.callers.entry(key).or_default().refused += 1;
                }
            }
            Happening::Challenged => rule.challenged += 1,
            Happening::Charged { request, cost, now } => {
                rule.levels_of(caller).for_each(|(gauge, level)| gauge.raise(level, request, (cost, cost), now));
            }
            Happening::Closed => {
                rule.levels_of(caller).for_each(|(_, level)| level.open = level.open.saturating_sub(1))
            }
            Happening::GivenBack { request, now } => {
                rule.levels_of(caller).for_each(|(_, level)| level.release(request, now));
            }
        }
    }
}

impl RuleFigures {
    fn levels_of(&mut self, caller: Option<Key>) -> impl Iterator<Item = (&Gauge, &mut Level)> {
        let caller = caller.and_then(|key| self.callers.get_mut(&key));
        self.gauges.iter().zip(caller.into_iter().flat_map(|caller| &mut caller.levels))
    }
}
