//! Turns what happens to each request into notes for the figures, which a thread of its own adds up.
//!
//! Each note looks up a caller in a large table, and would hold the engine up for a cache miss.

use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};
use std::{io, mem};

use anyhow::anyhow;

use super::figures::{Figures, Happening, Note};
use super::filters::Filters;
use super::observer::Ruled;
use super::run::Visit;
use crate::clock::Millis;
use crate::engine::Ruling;
use crate::explain::AnyRule;
use crate::policy::{Cost, Layers, Request};

const BATCH_NOTES: usize = 2_048;
const BATCHES_AHEAD: usize = 4;

/// What the end of a request does to a rule's gauges.
#[derive(Clone)]
enum AtEnd {
    Nothing,
    Charge(Cost),
    Release,
    ReleaseIfFailed,
}

impl AtEnd {
    fn by_rule(layers: &Layers, last_number: u32) -> Vec<Self> {
        let mut at_end = vec![Self::Nothing; last_number as usize + 1];
        for rule in AnyRule::all(layers) {
            at_end[rule.rule().number as usize] = match rule {
                AnyRule::Limit(limit) if limit.charge_after => Self::Charge(limit.cost.clone()),
                AnyRule::Limit(_) | AnyRule::Login(_) => Self::Nothing,
                AnyRule::Ceiling(_) => Self::Release,
                AnyRule::Signup(_) => Self::ReleaseIfFailed,
            };
        }
        at_end
    }
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub refused: u64,
    pub refused_in_log: u64,
    pub refused_in_both: u64,
}

pub struct Clerk {
    /// By the number of the rule.
    at_end: Vec<AtEnd>,
    totals: Totals,
    notes: Vec<Note>,
    batches: SyncSender<Vec<Note>>,
    adding: JoinHandle<Figures>,
}

impl Clerk {
    pub fn start(filters: &Filters) -> io::Result<Self> {
        let last = filters.block_number;
        let (at_end, mut figures) =
            filters.with_domain(|domain| (AtEnd::by_rule(&domain.layers, last), Figures::new(&domain.layers, last)));
        let (batches, received) = mpsc::sync_channel::<Vec<Note>>(BATCHES_AHEAD);
        let adding = thread::Builder::new().spawn(move || {
            received.into_iter().flatten().for_each(|note| figures.add(note));
            figures
        })?;
        Ok(Self { at_end, totals: Totals::default(), notes: Vec::new(), batches, adding })
    }

    /// Once for a request, however often it tries.
    pub fn meet(&mut self, ruled: &Ruled, request: u64, now: Millis) {
        let cost = if let AtEnd::Charge(_) = self.at_end[ruled.rule as usize] { 0 } else { ruled.cost };
        self.note(ruled, Happening::Met { request, cost, need: ruled.cost, now });
    }

    pub fn answer(&mut self, visit: &Visit<'_>) {
        for ruled in &visit.rulings {
            match ruled.ruling {
                Ruling::Refused if visit.is_challenged => self.note(ruled, Happening::Challenged),
                Ruling::Refused | Ruling::Shadowed => self.note(ruled, Happening::Refused),
                Ruling::Admitted | Ruling::Skipped | Ruling::Overruled => {}
            }
        }
        let (is_refused, was_refused) = (visit.refusals().next().is_some(), visit.record.answer().was_refused);
        self.totals.refused += u64::from(is_refused);
        self.totals.refused_in_log += u64::from(was_refused);
        self.totals.refused_in_both += u64::from(is_refused && was_refused);
    }

    pub fn awaits_end(&self, visit: &Visit<'_>) -> bool {
        visit.rulings.iter().any(|ruled| !matches!(self.at_end[ruled.rule as usize], AtEnd::Nothing))
    }

    pub fn end(&mut self, visit: &Visit<'_>, now: Millis) {
        let (answer, request) = (visit.record.answer(), visit.number);
        let has_failed = answer.was_refused || answer.status >= Some(400);
        for ruled in &visit.rulings {
            let what = match &self.at_end[ruled.rule as usize] {
                AtEnd::Charge(cost) => {
                    Happening::Charged { request, cost: cost.amount(&Request::new(&answer.facts.after(&[]))), now }
                }
                AtEnd::Release => Happening::Closed,
                AtEnd::ReleaseIfFailed if has_failed => Happening::GivenBack { request, now },
                AtEnd::ReleaseIfFailed | AtEnd::Nothing => continue,
            };
            self.note(ruled, what);
        }
    }

    pub fn finish(self) -> anyhow::Result<(Figures, Totals)> {
        _ = self.batches.send(self.notes);
        drop(self.batches);
        Ok((self.adding.join().map_err(|_| anyhow!("the figures could not be added up"))?, self.totals))
    }

    fn note(&mut self, ruled: &Ruled, what: Happening) {
        self.notes.push(Note { rule: ruled.rule, caller: ruled.key, what });
        if self.notes.len() == BATCH_NOTES {
            // If the thread has died, `finish` says so.
            _ = self.batches.send(mem::replace(&mut self.notes, Vec::with_capacity(BATCH_NOTES)));
        }
    }
}
