//! Answers the rate limit API: plan, execute, perhaps queue, then judge.

use std::sync::Arc;
use std::time::Duration;

use smallvec::{SmallVec, smallvec};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::headers::standing_headers;
use super::layers::{Plan, Source};
use super::refusal::{Cause, Refusal};
use super::stats::{Charged, Met, Ruling};
use super::{Active, Call, CallError, Deadline, Decision, Descriptor, Engine, Gap, Standing, Status};
use crate::clock::Millis;
use crate::limit::{Op, Outcome, RateOp, Verdict};
use crate::policy::{CallerName, Layers, Request};
use crate::store::{Executed, Group, Outcomes, Step};

pub const MAX_DESCRIPTORS: usize = 256;

type Requests<'a> = SmallVec<[(usize, Request<'a>); 1]>;

impl Engine {
    pub async fn rate_limit(self: &Arc<Self>, call: &Call<'_>) -> Result<Decision, CallError> {
        match call.descriptors.len() {
            _ if call.domain.is_empty() => return Err(CallError::NoDomain),
            0 => return Err(CallError::NoDescriptors),
            1..=MAX_DESCRIPTORS => {}
            _ => return Err(CallError::TooManyDescriptors(MAX_DESCRIPTORS)),
        }
        let mut decision =
            Decision { statuses: smallvec![Status::default(); call.descriptors.len()], ..Decision::default() };
        let descriptors =
            call.descriptors.iter().enumerate().filter(|(_, descriptor)| descriptor.kind() == Some(b"request"));
        let requests: Requests<'_> =
            descriptors.map(|(index, descriptor)| (index, Request::new(&descriptor.entries))).collect();
        for report in self.take_reports(call.descriptors) {
            _ = tokio::time::timeout_at(call.deadline.for_store(), report).await;
        }

        let active = self.active.load();
        let settings = &self.descriptors.settings;
        decision.metadata = settings.dynamic_metadata.then(Default::default);
        let Some(domain) = active.policy.domain(call.domain) else {
            if active.policy.is_awaited() {
                return Err(CallError::NoPolicy);
            }
            settings
                .sink
                .iter()
                .for_each(|sink| call.descriptors.iter().for_each(|_| sink.unknown_domain(call.domain)));
            self.gaps.report(Gap::UnknownDomain, call.domain);
            return Ok(decision);
        };
        let (layers, mut plan) = (&domain.layers, Plan::default());
        plan.steps.reserve_exact(call.descriptors.len());
        for (index, request) in &requests {
            let hits = call.descriptors[*index].hits;
            if let Err(refusal) = self.plan_layers(&active, layers, (*index, request, hits), &mut plan) {
                decision.statuses[*index].is_over = true;
                decision.refuse(&refusal, request);
                return Ok(decision);
            }
        }
        let is_all_facts = requests.len() == call.descriptors.len();
        let tree_plan = if is_all_facts { Default::default() } else { self.plan_tree(domain, call, &mut plan.steps) };
        let unclaimed = self.unclaimed(&plan.steps);
        let executed = match (0..plan.sources.len()).any(|index| queue_length(&plan, index) > 0) {
            true => Box::pin(self.execute_in_turn(&plan, call.deadline)).await,
            false => self.store.execute(&plan.steps, call.deadline.for_store()).await,
        };
        if !tree_plan.is_empty() {
            self.judge_tree((&active, domain), call, &tree_plan, (&plan.steps, &executed), &mut decision);
            let refunds = if decision.is_refused { Self::overcharged(&plan.steps, &executed) } else { Vec::new() };
            if !refunds.is_empty() {
                self.store.execute(&refunds, call.deadline.for_store()).await;
            }
        }
        unclaimed.claim();
        if !plan.sources.is_empty() {
            self.judge(&active, layers, &plan, &executed, &requests, &mut decision);
        }
        if !decision.is_refused {
            requests.iter().for_each(|(_, request)| self.expect_check(&active, layers, request));
        }
        Ok(decision)
    }

    /// Reports run as tasks of their own, because Envoy cancels a call at its timeout.
    pub fn take_reports(self: &Arc<Self>, descriptors: &[Descriptor<'_>]) -> Vec<JoinHandle<()>> {
        let start = |descriptor: &Descriptor<'_>| match descriptor.kind()? {
            b"request" => None,
            b"outcome" => self.report_outcome(&Request::new(&descriptor.entries)),
            b"release" => self.report_release(&Request::new(&descriptor.entries)),
            kind => {
                self.gaps.report(Gap::UnreadableReport, kind);
                None
            }
        };
        descriptors.iter().take(MAX_DESCRIPTORS).filter_map(start).collect()
    }

    /// A caller who leaves drops this future, and with it their place.
    async fn execute_in_turn(&self, plan: &Plan<'_>, deadline: Deadline) -> Executed {
        // A rule's rates share one line, named after the first.
        let first_of_rule = |index: usize| {
            let number = plan.sources[index].1.rule().number;
            plan.sources.iter().position(|(_, source)| source.rule().number == number).unwrap_or(index)
        };
        let line = |index: usize| (plan.steps[first_of_rule(index)].key, 0);
        let join =
            |index: usize| self.lines.reach_front(line(index), queue_length(plan, index), deadline.for_waiting());

        let (mut place, mut time_limit) = (None, deadline.for_store());
        let queued = (0..plan.steps.len()).filter(|&index| queue_length(plan, index) > 0);
        if let Some(index) = { queued }.find(|&index| self.lines.next_permit(line(index)).is_some()) {
            (place, time_limit) = (join(index).await, deadline.for_retry());
            if place.is_none() {
                let wait = self.lines.next_permit(line(index)).map_or(Duration::ZERO, |at| at - Instant::now());
                let mut outcomes: Outcomes = smallvec![Outcome::of(Verdict::Skipped); plan.steps.len()];
                outcomes[index] =
                    Outcome { used: u64::MAX, wait: wait.as_millis() as Millis, ..Outcome::of(Verdict::Wait) };
                return Executed { outcomes, degraded: false };
            }
        }
        loop {
            let executed = self.store.execute(&plan.steps, time_limit).await;
            let outcomes = &executed.outcomes;
            let refusing = (0..outcomes.len())
                .filter(|&i| outcomes[i].verdict.refuses() && plan.steps[i].group == Group::ENFORCED);
            let may_wait = refusing.clone().all(|i| outcomes[i].verdict == Verdict::Wait && queue_length(plan, i) > 0);
            let Some(longest) = refusing.max_by_key(|&i| outcomes[i].wait).filter(|_| may_wait) else {
                return executed;
            };
            let permit = Instant::now() + Duration::from_millis(outcomes[longest].wait);
            if place.is_none() && permit <= deadline.for_waiting() {
                place = join(longest).await;
            }
            match &place {
                Some(place) if permit <= deadline.for_waiting() => place.wait_until(permit).await,
                _ => return executed,
            }
            time_limit = deadline.for_retry();
        }
    }

    fn judge(
        &self,
        active: &Active,
        layers: &Layers,
        plan: &Plan<'_>,
        executed: &Executed,
        requests: &Requests<'_>,
        decision: &mut Decision,
    ) {
        let rows: SmallVec<[Row<'_>; 3]> = (plan.steps.iter().zip(&plan.sources).zip(&executed.outcomes))
            .map(|((step, &(descriptor, source)), outcome)| Row { descriptor, source, step, outcome })
            .collect();
        let enforced = || rows.iter().filter(|row| !row.source.rule().shadow);
        let refusal =
            enforced().filter_map(|row| Some((row.refusal(layers)?, row.descriptor))).max_by_key(|(r, _)| r.rank());

        let request_at =
            |descriptor| requests.iter().find(|(index, _)| *index == descriptor).map(|(_, request)| request);
        let mut leased = Vec::new();
        for of_rule in rows.chunk_by(|a, b| a.source.rule().number == b.source.rule().number) {
            let Row { descriptor, source, step, outcome } = of_rule[0];
            if let Source::Ceiling(ceiling) = source {
                self.note_lease(active, ceiling, step, outcome);
            }
            let ruling = if of_rule.iter().any(|row| row.outcome.verdict.refuses()) {
                Ruling::refusal_by(source.rule())
            } else if refusal.is_none() && !decision.is_refused {
                leased.extend(of_rule.iter().filter_map(|row| row.source.lease_for(row.step)));
                Ruling::Admitted
            } else {
                Ruling::Overruled
            };
            let Some(request) = request_at(descriptor) else { continue };
            let cost = if let Op::Rate(_, RateOp::Take(cost)) = step.op { cost } else { 1 };
            let name = &|| CallerName::of_key(source.key(), request, &layers.facts);
            let charged = || Some(Charged { key: step.key, cost, name });
            self.count(active, Met::by(source.rule(), request.label), ruling, charged);
        }
        decision.lease = plan.lease.and_then(|id| self.issue(id, executed.degraded, leased));

        enforced().for_each(|row| decision.statuses[row.descriptor].is_over |= row.outcome.verdict.refuses());
        let counted = || enforced().filter_map(|row| Some((row.tightness()?, row)));
        let mut of_all = None;
        for (index, _) in requests {
            let tightest =
                counted().filter(|(_, row)| row.descriptor == *index).max_by_key(|(tightness, _)| *tightness);
            decision.statuses[*index].standing = tightest.and_then(|(_, row)| row.standing());
            of_all = of_all.max(tightest.map(|(tightness, _)| (tightness, *index)));
        }
        if let Some(standing) = of_all.and_then(|(_, index)| decision.statuses[index].standing.as_ref()) {
            decision.headers = standing_headers(layers.headers, standing);
        }
        if let Some((refusal, descriptor)) = refusal
            && let Some(request) = request_at(descriptor)
        {
            decision.refuse(&refusal, request);
        }
    }
}

fn queue_length(plan: &Plan<'_>, step: usize) -> u32 {
    match plan.sources.get(step) {
        Some((_, Source::Limit(limit))) if !limit.rule.shadow => limit.queue,
        _ => 0,
    }
}

impl Decision {
    fn refuse(&mut self, refusal: &Refusal<'_>, request: &Request<'_>) {
        let reply = refusal.render(request);
        (self.is_refused, self.is_blocked, self.body) = (true, refusal.cause == Cause::Blocked, reply.body);
        self.headers.extend(reply.headers);
    }
}

/// One step with its rule and its outcome.
struct Row<'a> {
    descriptor: usize,
    source: Source<'a>,
    step: &'a Step,
    outcome: &'a Outcome,
}

impl<'a> Row<'a> {
    fn refusal(&self, layers: &'a Layers) -> Option<Refusal<'a>> {
        let (cause, wait) = match (self.outcome.verdict, self.source) {
            (verdict, _) if !verdict.refuses() => return None,
            (Verdict::Unavailable, _) => (Cause::Busy, 0),
            (_, Source::Ceiling(_)) => (Cause::TooManyOpen, 0),
            (_, Source::Limit(_)) => (Cause::RateLimited, self.outcome.wait),
        };
        let wait = (self.outcome.verdict != Verdict::Never).then_some(wait);
        Some(Refusal { cause, wait, style: Some(&self.source.rule().refuse), allow_origins: &layers.allow_origins })
    }

    /// What is left, and how long until the limit lets the caller in or is whole again.
    fn balance(&self) -> Option<(u64, Millis)> {
        let Op::Rate(quota, op) = self.step.op else { return None };
        let left = quota.capacity().saturating_sub(self.outcome.used);
        match (self.outcome.verdict, op) {
            (Verdict::Pass, RateOp::Take(cost)) if self.outcome.applied => {
                Some((left.saturating_sub(cost), self.outcome.reset))
            }
            (Verdict::Pass, _) => Some((left, self.outcome.reset)),
            (Verdict::Wait, _) => Some((left, self.outcome.wait)),
            (Verdict::Never, _) => Some((0, 0)),
            _ => None,
        }
    }

    /// The refusal that lasts longest is the tightest; without one, the limit with the least left.
    fn tightness(&self) -> Option<impl Ord + Copy + use<>> {
        let ((left, reset), verdict) = (self.balance()?, self.outcome.verdict);
        Some((verdict == Verdict::Never, verdict.refuses(), self.outcome.wait, std::cmp::Reverse(left), reset))
    }

    fn standing(&self) -> Option<Standing> {
        let (Op::Rate(quota, _), (remaining, reset)) = (self.step.op, self.balance()?) else { return None };
        Some(Standing { name: self.source.rule().name.clone(), quota, remaining, reset })
    }
}
