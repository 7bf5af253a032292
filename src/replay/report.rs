//! The result of a replay. `--json` prints these types as they are.

use std::cmp::Reverse;

use serde::Serialize;

use super::change::Change;
use super::figures::RuleFigures;
use super::lacks::{self, Has, Lack};
use super::log::Reading;
use super::observer::Observer;
use super::peaks::{Peaks, suggestion};
use super::run::Finished;
use crate::explain::{AnyRule, tree_terms};
use crate::policy::Domain;
use crate::store::Key;

#[derive(Serialize)]
pub struct Report {
    pub domain: String,
    pub log: Reading,
    pub requests: u64,
    pub first: Option<String>,
    pub last: Option<String>,
    pub refused: u64,
    /// The requests that a limiter refused at the time.
    pub refused_in_log: u64,
    pub refused_in_both: u64,
    pub rules: Vec<RuleReport>,
    pub against: Option<Change>,
}

#[derive(Serialize)]
pub struct RuleReport {
    #[serde(skip)]
    pub number: u32,
    pub name: String,
    pub kind: &'static str,
    pub shadow: bool,
    pub enforces: String,
    pub lacks: Vec<Lack>,
    /// Nothing where the log cannot tell.
    pub result: Option<RuleResult>,
}

#[derive(Serialize)]
pub struct RuleResult {
    pub met: u64,
    pub keyless: u64,
    pub refused: u64,
    pub challenged: u64,
    pub callers: usize,
    pub callers_refused: usize,
    pub top: Vec<Caller>,
    pub peaks: Vec<Peaks>,
    pub suggestion: Option<String>,
}

#[derive(Serialize)]
pub struct Caller {
    pub caller: String,
    /// Of its requests, those that the list is about.
    pub count: u64,
    /// All that it sent under the rule.
    pub requests: u64,
}

/// The `top` callers with the highest counts. Equal ones go by key, so that every run lists the same.
pub fn top_callers(mut counts: Vec<(Key, u64)>, figures: &RuleFigures, observer: &Observer, top: usize) -> Vec<Caller> {
    counts.sort_unstable_by_key(|&(key, count)| (Reverse(count), key.0));
    let caller = |(key, count)| {
        let requests = figures.callers.get(&key).map_or(count, |caller| caller.requests);
        Caller { caller: observer.name_of(key), count, requests }
    };
    counts.into_iter().take(top).map(caller).collect()
}

fn result_of(figures: &RuleFigures, observer: &Observer, top: usize) -> RuleResult {
    let RuleFigures { gauges, callers, met, keyless, refused, challenged, .. } = figures;
    let counts: Vec<_> = callers.iter().map(|(key, it)| (*key, it.refused)).filter(|(_, count)| *count > 0).collect();
    let peaks_on = |(index, gauge): (usize, &_)| {
        let peaks = callers.values().filter_map(|caller| caller.levels.get(index)).map(|level| level.peak);
        Peaks::of(*gauge, gauges.len(), peaks.collect())
    };
    let peaks: Vec<_> = gauges.iter().enumerate().filter_map(peaks_on).collect();
    RuleResult {
        met: *met,
        keyless: *keyless,
        refused: *refused,
        challenged: *challenged,
        callers: callers.len(),
        callers_refused: counts.len(),
        top: top_callers(counts, figures, observer, top),
        suggestion: suggestion(gauges, &peaks),
        peaks,
    }
}

pub fn rules_of(run: &Finished, has: Has<'_>, top: usize) -> Vec<RuleReport> {
    let report = |number: u32, (name, kind, shadow), enforces, lacks: Vec<Lack>| {
        let is_replayed = lacks.iter().all(|lack| !lack.is_fatal);
        let result = is_replayed.then(|| result_of(&run.figures.rules[number as usize], &run.filters.observer, top));
        RuleReport { number, name, kind, shadow, enforces, lacks, result }
    };
    run.filters.with_domain(|Domain { name, layers, tree, .. }| {
        let blocks = Some(layers.block.all()).filter(|blocks| !blocks.is_empty()).map(|blocks| {
            let lacks = lacks::of_blocks(blocks, has);
            report(run.filters.block_number, ("block".into(), "block", false), "answers 403".into(), lacks)
        });
        let layered = AnyRule::all(layers).map(|any| {
            let rule = any.rule();
            report(
                rule.number,
                (rule.name.clone(), any.kind(), rule.shadow),
                any.terms(),
                lacks::of_rule(any, layers, has),
            )
        });
        let in_tree = tree.limits().map(|limit| {
            let (name, lack) = (limit.shown_name(name).escape_debug(), Lack::fatal("descriptors", "it never matches"));
            report(limit.number, (name.to_string(), "descriptor", limit.shadow), tree_terms(limit), vec![lack])
        });
        blocks.into_iter().chain(layered).chain(in_tree).collect()
    })
}
