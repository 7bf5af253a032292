//! One policy's run over the log: arrivals, waits and ends, in the order of the log's clock.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use anyhow::Result;

use super::Trial;
use super::clerk::{Clerk, Totals};
use super::figures::Figures;
use super::filters::{Checked, Filters};
use super::log::Record;
use super::observer::{ByKey, Rulings};
use crate::clock::{ManualClock, Millis};
use crate::engine::{CHECK_TIMEOUT, MAX_WAITING_FOR_ONE_COUNT, Ruling, longest_wait};
use crate::store::Key;

/// As in the service, behind the generated configuration's timeout for ext_authz.
const BUSY_LINE: Patience = Patience { length: MAX_WAITING_FOR_ONE_COUNT, time: longest_wait(CHECK_TIMEOUT) };
const BUSY_PAUSE: Millis = 20;

/// The numbers of the rules that refused a request, each with the caller's key.
pub type Refusals = Vec<(u32, Option<Key>)>;

/// How many may wait in one line, and for how long.
#[derive(Clone, Copy)]
struct Patience {
    length: u32,
    time: Millis,
}

/// A refusal that waiting may lift.
struct Wait {
    line: Key,
    permit: Millis,
    patience: Patience,
}

/// One request on its way through the filters.
pub struct Visit<'c> {
    pub number: u64,
    pub record: Rc<Record<'c>>,
    /// Of the latest try.
    pub rulings: Rulings,
    pub is_challenged: bool,
    /// How many of the rulings are those of limits that it has passed.
    passed_limits: Option<usize>,
    /// When it came to the filter that it is at, once it has been tried there.
    since: Option<Millis>,
    lease: Option<String>,
    attempt: Option<(String, bool)>,
}

impl Visit<'_> {
    /// The rulings that refused it. A challenge is no refusal.
    pub fn refusals(&self) -> impl Iterator<Item = (u32, Option<Key>)> {
        let refusals = self.rulings.iter().filter(|ruled| ruled.ruling == Ruling::Refused && !self.is_challenged);
        refusals.map(|ruled| (ruled.rule, ruled.key))
    }
}

enum Event<'c> {
    /// The first in this line tries again.
    Turn(Key),
    /// A stream ends, unless a later line has said that it lasts longer.
    Open(Box<Visit<'c>>),
}

pub struct Finished {
    pub filters: Filters,
    pub figures: Figures,
    pub totals: Totals,
}

pub struct Run<'c> {
    pub filters: Filters,
    clerk: Clerk,
    /// The requests that have had their answer, with what refused them, until someone takes them.
    pub answered: Vec<(u64, Refusals)>,
    clock: ManualClock,
    /// By time, then by the number of the request.
    events: BTreeMap<(Millis, u64), Event<'c>>,
    lines: ByKey<VecDeque<Visit<'c>>>,
    /// By the number of the rule.
    queues: BTreeMap<u32, Patience>,
}

impl<'c> Run<'c> {
    pub async fn start(trial: Trial) -> Result<Self> {
        let clock = ManualClock::at(0);
        let filters = Filters::start(trial, clock.clock()).await?;
        let queues = filters.with_domain(|domain| {
            let queued = || domain.layers.limits.all().iter().filter(|limit| limit.queue > 0);
            // The generator fits the timeout to the longest queue.
            let time = longest_wait(queued().map(|limit| limit.timeout_for_queue()).max().unwrap_or(0));
            queued().map(|limit| (limit.rule.number, Patience { length: limit.queue, time })).collect()
        });
        let clerk = Clerk::start(&filters)?;
        let (answered, events, lines) = Default::default();
        Ok(Self { filters, clerk, answered, clock, events, lines, queues })
    }

    pub async fn arrive(&mut self, number: u64, record: &Rc<Record<'c>>) -> Result<()> {
        while self.events.first_key_value().is_some_and(|(&(due, _), _)| due <= record.start) {
            self.next_event().await?;
        }
        self.clock.set(record.start);
        let mut visit = Visit {
            number,
            record: record.clone(),
            rulings: Rulings::new(),
            is_challenged: false,
            passed_limits: None,
            since: None,
            lease: None,
            attempt: None,
        };
        let wait = self.try_filters(&mut visit).await?;
        self.wait_or_answer(visit, wait);
        Ok(())
    }

    /// Lets those who still wait have their answer, and the open streams end.
    pub async fn drain(&mut self) -> Result<()> {
        while !self.events.is_empty() {
            self.next_event().await?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Finished> {
        let (figures, totals) = self.clerk.finish()?;
        Ok(Finished { filters: self.filters, figures, totals })
    }

    async fn next_event(&mut self) -> Result<()> {
        let Some(((due, _), event)) = self.events.pop_first() else { return Ok(()) };
        self.clock.set(due);
        match event {
            Event::Turn(line) => self.take_turns(line).await,
            Event::Open(visit) if visit.record.end() <= due => self.end(*visit).await,
            Event::Open(visit) => {
                self.keep_open(visit);
                Ok(())
            }
        }
    }

    async fn try_filters(&mut self, visit: &mut Visit<'c>) -> Result<Option<Wait>> {
        let now = self.clock.now();
        if visit.passed_limits.is_none() {
            let decision = self.filters.limit(&visit.record).await?;
            self.take_rulings(visit);
            if decision.is_refused {
                let wait = decision.statuses[0].standing.as_ref().map_or(0, |standing| standing.reset);
                let may_wait = wait > 0 && visit.refusals().all(|(rule, _)| self.queues.contains_key(&rule));
                let first = visit.refusals().next().filter(|_| may_wait);
                let wait = |(rule, key): (_, Option<_>)| {
                    Some(Wait { line: key?, permit: now + wait, patience: self.queues[&rule] })
                };
                return Ok(first.and_then(wait));
            }
            (visit.lease, visit.passed_limits, visit.since) = (decision.lease, Some(visit.rulings.len()), None);
        }
        let checked = self.filters.check(&visit.record, visit.number).await;
        self.take_rulings(visit);
        match checked {
            Checked::Allowed(attempt) => visit.attempt = attempt,
            Checked::Challenged => visit.is_challenged = true,
            Checked::Refused => {}
            Checked::Busy => {
                let line = visit.refusals().find_map(|(_, key)| key);
                return Ok(line.map(|line| Wait { line, permit: now + BUSY_PAUSE, patience: BUSY_LINE }));
            }
        }
        Ok(None)
    }

    fn take_rulings(&mut self, visit: &mut Visit<'c>) {
        let rulings = self.filters.observer.take();
        if visit.since.is_none() {
            visit.since = Some(self.clock.now());
            rulings.iter().for_each(|ruled| self.clerk.meet(ruled, visit.number, self.clock.now()));
        }
        visit.rulings.truncate(visit.passed_limits.unwrap_or(0));
        visit.rulings.extend(rulings);
    }

    fn wait_or_answer(&mut self, visit: Visit<'c>, wait: Option<Wait>) {
        if let Some(Wait { line, permit, patience }) = wait {
            let is_in_time = visit.since.is_some_and(|since| permit <= since + patience.time);
            let waiting = self.lines.get(&line).map_or(0, VecDeque::len);
            if is_in_time && waiting < patience.length as usize {
                if waiting == 0 {
                    self.events.insert((permit, visit.number), Event::Turn(line));
                }
                self.lines.entry(line).or_default().push_back(visit);
                return;
            }
        }
        self.clerk.answer(&visit);
        self.answered.push((visit.number, visit.refusals().collect()));
        if visit.lease.is_some() || visit.attempt.is_some() || self.clerk.awaits_end(&visit) {
            self.keep_open(Box::new(visit));
        }
    }

    /// Each tries in turn, until one must wait again. The others stay behind that one.
    async fn take_turns(&mut self, line: Key) -> Result<()> {
        let mut waiting = self.lines.remove(&line).unwrap_or_default();
        while let Some(mut visit) = waiting.pop_front() {
            let wait = self.try_filters(&mut visit).await?;
            self.wait_or_answer(visit, wait);
            if let Some(again) = self.lines.get_mut(&line) {
                again.drain(..).for_each(|first| waiting.push_front(first));
                *again = waiting;
                break;
            }
        }
        Ok(())
    }

    fn keep_open(&mut self, visit: Box<Visit<'c>>) {
        self.events.insert((visit.record.end().max(self.clock.now()), visit.number), Event::Open(visit));
    }

    async fn end(&mut self, visit: Visit<'c>) -> Result<()> {
        self.clerk.end(&visit, self.clock.now());
        if let Some(lease) = &visit.lease {
            self.filters.release(&visit.record, lease).await?;
        }
        match visit.attempt {
            Some(attempt) => self.filters.settle(&visit.record, attempt).await,
            None => Ok(()),
        }
    }
}
