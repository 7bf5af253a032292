//! `--against`: the requests that two policies answer differently.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::lacks::Has;
use super::observer::ByKey;
use super::report::{Caller, rules_of, top_callers};
use super::run::{Finished, Refusals, Run};

/// What one policy alone refuses.
#[derive(Default)]
struct Alone {
    requests: u64,
    /// By the number of the rule: its requests, and those by caller.
    rules: BTreeMap<u32, (u64, ByKey<u64>)>,
}

#[derive(Default)]
pub struct Comparison {
    /// A request may wait in a queue under one policy only, so one answer can come before the other.
    unpaired: HashMap<u64, Refusals, foldhash::fast::RandomState>,
    /// The new policy's, then the old one's.
    alone: [Alone; 2],
}

#[derive(Serialize)]
pub struct Change {
    pub refused_before: u64,
    pub newly_refused: Difference,
    pub no_longer_refused: Difference,
    /// The old policy's rules that the log cannot tell about.
    pub not_replayed_before: Vec<String>,
}

#[derive(Serialize)]
pub struct Difference {
    pub requests: u64,
    pub rules: Vec<RuleDifference>,
}

#[derive(Serialize)]
pub struct RuleDifference {
    pub name: String,
    pub kind: &'static str,
    pub requests: u64,
    pub callers: usize,
    pub top: Vec<Caller>,
}

impl Comparison {
    pub fn take_from(&mut self, runs: &mut [Run<'_>]) {
        let is_comparing = runs.len() == 2;
        for (side, run) in runs.iter_mut().enumerate() {
            for (request, own) in run.answered.drain(..).filter(|_| is_comparing) {
                match self.unpaired.remove(&request) {
                    None => _ = self.unpaired.insert(request, own),
                    Some(other) if other.is_empty() => self.alone[side].add(own),
                    Some(other) if own.is_empty() => self.alone[1 - side].add(other),
                    Some(_) => {}
                }
            }
        }
    }

    pub fn report(&self, new: &Finished, old: &Finished, has: Has<'_>, top: usize) -> Change {
        let unknown = rules_of(old, has, 0).into_iter().filter(|rule| rule.result.is_none());
        Change {
            refused_before: old.totals.refused,
            newly_refused: self.alone[0].report(new, has, top),
            no_longer_refused: self.alone[1].report(old, has, top),
            not_replayed_before: unknown.map(|rule| rule.name).collect(),
        }
    }
}

impl Alone {
    fn add(&mut self, refusals: Refusals) {
        self.requests += u64::from(!refusals.is_empty());
        for (rule, key) in refusals {
            let (requests, callers) = self.rules.entry(rule).or_default();
            *requests += 1;
            key.into_iter().for_each(|key| *callers.entry(key).or_default() += 1);
        }
    }

    fn report(&self, run: &Finished, has: Has<'_>, top: usize) -> Difference {
        let rules = rules_of(run, has, 0).into_iter().filter_map(|rule| {
            let (requests, callers) = self.rules.get(&rule.number)?;
            let counts = callers.iter().map(|(key, count)| (*key, *count)).collect();
            let top = top_callers(counts, &run.figures.rules[rule.number as usize], &run.filters.observer, top);
            Some(RuleDifference { name: rule.name, kind: rule.kind, requests: *requests, callers: callers.len(), top })
        });
        Difference { requests: self.requests, rules: rules.collect() }
    }
}
