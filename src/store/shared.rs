//! A transaction that involves Redis: the L1 first, then local steps, then one round trip.
//!
//! Its parts cannot commit together, so each runs alone and whatever passed in a transaction that
//! failed as a whole is given back.

use std::sync::Arc;
use std::time::Duration;

use metrics::Counter;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::fallback::{StandIn, stand_in};
use super::l1::RefusalCache;
use super::ledger::Ledger;
use super::memory::MemoryStore;
use super::redis::RedisStore;
use super::transaction::{Refusals, skip_for_known_sources};
use super::{Executed, Outcomes, Step};
use crate::clock::{Clock, Millis};
use crate::limit::{Op, Outcome, Verdict};
use crate::telemetry::{Metrics, catalog};

/// Nobody waits for a refund, so it may take longer than a decision.
const REFUND_TIME: Duration = Duration::from_secs(2);

type Indices = SmallVec<[usize; 4]>;

pub struct SharedStore {
    pub redis: Arc<RedisStore>,
    pub ledger: Arc<Ledger>,
    l1: RefusalCache,
    clock: Clock,
    l1_hits: Counter,
    fallbacks: Counter,
}

/// The steps that ran in one place, as they ran there.
struct Part {
    indices: Indices,
    steps: Vec<Step>,
    in_redis: bool,
    at: Millis,
}

impl Part {
    fn of(steps: &[Step], indices: Indices, in_redis: bool) -> Self {
        // A step for strangers cannot see its account from another part: it runs, and is given back.
        let has_account =
            |i: usize| steps[..i].iter().rposition(|step| !step.strangers_only).is_some_and(|a| indices.contains(&a));
        let copy = |&i: &usize| Step { strangers_only: steps[i].strangers_only && has_account(i), ..steps[i].clone() };
        Self { steps: indices.iter().map(copy).collect(), indices, in_redis, at: 0 }
    }

    fn record(&mut self, told: &[Outcome], at: Millis, outcomes: &mut Outcomes) {
        self.at = at;
        self.indices.iter().zip(told).for_each(|(&index, outcome)| outcomes[index] = *outcome);
    }

    fn run_in(mut self, memory: &MemoryStore, outcomes: &mut Outcomes) -> Self {
        let (told, at) = memory.execute(&self.steps);
        self.record(&told, at, outcomes);
        self
    }
}

impl SharedStore {
    pub fn new(redis: RedisStore, clock: Clock, metrics: &Metrics) -> Self {
        let l1_hits = metrics.counter(&catalog::L1_HITS, &[]);
        let redis = Arc::new(redis);
        let ledger = Ledger::start(redis.clone(), clock.clone());
        Self {
            redis,
            ledger,
            l1: RefusalCache::new(),
            clock,
            l1_hits,
            fallbacks: metrics.counter(&catalog::FALLBACKS, &[]),
        }
    }

    pub async fn execute(&self, memory: &MemoryStore, steps: &[Step], deadline: Instant) -> Executed {
        let asked_at = self.clock.now();
        let mut outcomes: Outcomes = steps.iter().map(|step| self.known_refusal(step, asked_at)).collect();
        let is_refused = |outcomes: &[Outcome]| Refusals::among(steps, outcomes).is_refused();
        if is_refused(&outcomes) {
            self.l1_hits.increment(1);
        }
        // Once the transaction is refused, only reports and tallies still have to be delivered.
        let is_moot = |step: &Step| step.op.asks() && !matches!(step.op, Op::Tally(_));
        let due = |outcomes: &[Outcome], local: bool| -> Indices {
            let is_refused = is_refused(outcomes);
            let is_due = |&i: &usize| steps[i].placement.local == local && !(is_refused && is_moot(&steps[i]));
            (0..steps.len()).filter(is_due).collect()
        };

        let mut parts = SmallVec::<[Part; 2]>::new();
        let local = due(&outcomes, true);
        if !local.is_empty() {
            parts.push(Part::of(steps, local, false).run_in(memory, &mut outcomes));
        }
        let (losses, repayment) = (self.redis.losses(), self.ledger.repay_for(steps, deadline));
        let groups = self.redis.group_by_slot(steps, due(&outcomes, false));
        let sent = groups.into_iter().map(|indices| Part::of(steps, indices, true));
        let sent: SmallVec<[_; 1]> = sent.map(|part| (self.redis.send(part.steps.clone(), deadline), part)).collect();
        self.ledger.confirm(repayment).await;
        let mut unanswered = Indices::new();
        for (reply, mut part) in sent {
            let Some((told, at)) = reply.received().await else {
                unanswered.extend(part.indices);
                continue;
            };
            for (step, outcome) in part.steps.iter().zip(&told).filter(|(_, told)| told.verdict != Verdict::Skipped) {
                self.l1.note(step, outcome, asked_at);
                memory.mirror(step, outcome);
                self.ledger.note(step, outcome, Some(losses));
            }
            part.record(&told, at, &mut outcomes);
            parts.push(part);
        }
        let degraded = !unanswered.is_empty();
        if degraded {
            let part = self.fall_back(steps, unanswered, &mut outcomes).run_in(memory, &mut outcomes);
            part.indices.iter().for_each(|&index| self.ledger.note(&steps[index], &outcomes[index], None));
            parts.push(part);
        }
        skip_for_known_sources(steps, &mut outcomes);
        self.give_back(memory, steps, &parts, &mut outcomes);
        Executed { outcomes, degraded }
    }

    fn known_refusal(&self, step: &Step, now: Millis) -> Outcome {
        if step.op.never_fits() && !step.strangers_only {
            return Outcome::of(Verdict::Never);
        }
        let recalled = if step.placement.local { None } else { self.l1.recall(step, now) };
        recalled.unwrap_or(Outcome::of(Verdict::Skipped))
    }

    fn fall_back(&self, steps: &[Step], mut unanswered: Indices, outcomes: &mut Outcomes) -> Part {
        self.fallbacks.increment(1);
        unanswered.sort_unstable();
        let asked = Part::of(steps, unanswered, false);
        let mut part = Part::of(steps, Indices::new(), false);
        for (index, step) in asked.indices.into_iter().zip(&asked.steps) {
            match stand_in(step, self.redis.replicas()) {
                StandIn::Answer(outcome) => outcomes[index] = outcome,
                StandIn::Step(step) => {
                    part.indices.push(index);
                    part.steps.push(step);
                }
            }
        }
        part
    }

    fn give_back(&self, memory: &MemoryStore, steps: &[Step], parts: &[Part], outcomes: &mut Outcomes) {
        let refusals = Refusals::among(steps, outcomes);
        for part in parts {
            let mut refunds = Vec::new();
            for (&index, step) in part.indices.iter().zip(&part.steps) {
                let outcome = &mut outcomes[index];
                if outcome.applied
                    && !refusals.lets(step, outcome)
                    && let Some(undo) = step.op.undo(part.at)
                {
                    outcome.applied = false;
                    refunds.push(Step { foreign: step.foreign.clone(), ..Step::new(step.key, undo, step.placement) });
                }
            }
            match (refunds.is_empty(), part.in_redis) {
                (true, _) => {}
                (false, true) => drop(self.redis.send(refunds, Instant::now() + REFUND_TIME)),
                (false, false) => drop(memory.execute(&refunds)),
            }
        }
    }
}
