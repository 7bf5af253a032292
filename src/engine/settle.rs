//! Settles a reservation by the response that Envoy reports.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;

use super::ticket::{Item, Ticket};
use super::{Active, Engine, Gap, placement_of};
use crate::limit::{AttemptOp, Caller, Forget, LeaseOp, Lockout, Op, RateOp, Settlement};
use crate::policy::{ChallengeRule, Ending, LoginRule, Request, Response, Rule};
use crate::store::{Key, Placement, Step};
use crate::telemetry::catalog;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Kind {
    /// `is_listed`: the method and the path were just as the policy lists them.
    Login {
        is_listed: bool,
    },
    Signup,
    Unlock,
}

#[derive(Serialize, Deserialize)]
pub enum Hold {
    Count(Key, Lockout, Caller),
    Slot(Key),
}

impl Hold {
    pub fn of(step: &Step) -> Option<Self> {
        match step.op {
            Op::Attempt(lockout, caller, _) => Some(Self::Count(step.key, lockout, caller)),
            Op::Lease(_) => Some(Self::Slot(step.key)),
            Op::Rate(..) | Op::Tally(_) => None,
        }
    }
}

/// What one rule reserved.
#[derive(Serialize, Deserialize)]
pub struct Held {
    domain: String,
    rule: String,
    kind: Kind,
    placement: Placement,
    holds: Vec<Hold>,
}

impl Item for Held {
    fn is_sound(&self) -> bool {
        self.holds.iter().all(|hold| match hold {
            Hold::Count(_, lockout, caller) => lockout.is_sound() && caller.is_sound(),
            Hold::Slot(_) => true,
        })
    }
}

impl Held {
    pub fn new(rule: &Rule, kind: Kind, holds: Vec<Hold>) -> Self {
        Self { domain: rule.domain.to_string(), rule: rule.name.clone(), kind, placement: placement_of(rule), holds }
    }

    fn login<'a>(&self, active: &'a Active) -> Option<&'a LoginRule> {
        let logins = active.policy.domain(self.domain.as_bytes())?.layers.logins.all();
        logins.iter().find(|login| login.rule.name == self.rule)
    }

    /// The rule, unless a reload has removed it.
    fn rule<'a>(&self, active: &'a Active) -> Option<(&'a Rule, Option<&'a ChallengeRule>)> {
        let Kind::Signup = self.kind else {
            return self.login(active).map(|login| (&login.rule, login.challenge.as_ref()));
        };
        let signups = active.policy.domain(self.domain.as_bytes())?.layers.signups.all();
        signups
            .iter()
            .find(|signup| signup.rule.name == self.rule)
            .map(|signup| (&signup.rule, signup.challenge.as_ref()))
    }

    fn ending(&self, active: &Active, response: &Response<'_>) -> Ending {
        let by_rule = match self.kind {
            Kind::Login { .. } => self.login(active).map(|login| login.outcome.ending_of(response)),
            Kind::Unlock => {
                let unlock = self.login(active).and_then(|login| login.unlocked_by.as_ref());
                unlock.is_some_and(|unlock| unlock.success.matches(response)).then_some(Ending::Success)
            }
            // A caller who hangs up may well have been registered.
            Kind::Signup => {
                let is_given_back =
                    response.stated().map_or(response.status >= Some(400), |stated| stated != Ending::Success);
                return if is_given_back { Ending::Failure } else { Ending::Success };
            }
        };
        response.evident().or(by_rule).unwrap_or(Ending::Neutral)
    }
}

impl Engine {
    pub(super) fn report_outcome(self: &Arc<Self>, facts: &Request<'_>) -> Option<JoinHandle<()>> {
        let ticket: Ticket<Held> = self.redeem(facts.raw("attempt"))?;
        let response = Response {
            status: facts.raw("status").and_then(|status| std::str::from_utf8(status).ok()?.parse().ok()),
            details: facts.raw("details").unwrap_or_default(),
            location: facts.raw("location"),
            cookies: facts.raw("cookies").unwrap_or_default(),
            result: facts.raw("result").unwrap_or_default(),
        };
        let (engine, active) = (self.clone(), self.active.load_full());
        let endings: Vec<_> = ticket.items.iter().map(|held| held.ending(&active, &response)).collect();
        for (held, ending) in ticket.items.iter().zip(&endings) {
            let (Kind::Login { is_listed: true }, Some(login)) = (held.kind, held.login(&active)) else { continue };
            let streak = &active.stats(&login.rule).unjudged_redirects;
            if *ending == Ending::Success {
                self.rule_out(Gap::NeverSucceeds, streak, &login.rule);
            } else if response.stated().is_none() && login.outcome.is_at_a_loss(&response) {
                self.suspect(Gap::NeverSucceeds, streak, &login.rule);
            }
        }
        Some(self.reports.spawn(async move {
            for (held, ending) in ticket.items.iter().zip(endings) {
                engine.settle(&active, &ticket, held, ending).await;
            }
        }))
    }

    async fn settle(self: &Arc<Self>, active: &Active, ticket: &Ticket<Held>, held: &Held, ending: Ending) {
        let how = match (ending, held.kind) {
            (Ending::Failure, _) => Settlement::Failure,
            (Ending::Success, Kind::Login { is_listed: false }) => {
                self.gaps.report(Gap::UnlistedSuccess, held.rule.as_bytes());
                Settlement::Neutral
            }
            (Ending::Success, _) if held.login(active).is_some_and(|login| login.outcome.clears) => Settlement::Success,
            _ => Settlement::Neutral,
        };
        let (id, how) = (ticket.id, if ticket.degraded { how.anywhere() } else { how });
        let step_for = |hold: &Hold| match (hold, held.kind, ending) {
            (&Hold::Count(key, lockout, caller), Kind::Login { .. }, _) => {
                Some((key, Op::Attempt(lockout, caller, AttemptOp::Settle { id, how })))
            }
            (&Hold::Count(key, lockout, caller), Kind::Unlock, Ending::Success) => {
                Some((key, Op::Attempt(lockout, caller, AttemptOp::Unlock)))
            }
            (&Hold::Slot(key), _, Ending::Failure) => Some((key, Op::Lease(LeaseOp::Release { id }))),
            _ => None,
        };
        let steps: Vec<_> =
            held.holds.iter().filter_map(step_for).map(|(key, op)| Step::new(key, op, held.placement)).collect();
        let outcomes = self.write_report(&steps).await.outcomes;

        let Some((rule, challenge)) = held.rule(active) else { return };
        let is_repeat = !outcomes.is_empty() && !outcomes.iter().any(|outcome| outcome.applied);
        let adds_to_surge = match held.kind {
            Kind::Unlock => {
                let unlocked = steps.iter().zip(&outcomes).filter(|(_, outcome)| outcome.applied);
                return unlocked.for_each(|(step, _)| self.events.unlock(rule, step.key));
            }
            Kind::Signup => ending == Ending::Success,
            Kind::Login { .. } => ending == Ending::Failure,
        };
        self.rule_out(Gap::NoOutcomes, &active.stats(rule).unreported, rule);
        if is_repeat {
            return;
        }
        self.count_event(&catalog::OUTCOMES, rule, ending.name());
        match ending {
            Ending::Failure => self.rule_out(Gap::NeverFails, &active.stats(rule).neutral, rule),
            Ending::Neutral => self.suspect(Gap::NeverFails, &active.stats(rule).neutral, rule),
            Ending::Success => {}
        }
        for (step, outcome) in
            steps.iter().zip(&outcomes).filter(|(_, outcome)| ending == Ending::Failure && outcome.wait > 0)
        {
            let is_address = matches!(step.op, Op::Attempt(Lockout { forget: Forget::Each(_), .. }, ..));
            let kind = if is_address { "address" } else { "account" };
            self.count_event(&catalog::LOCKOUTS, rule, kind);
            self.events.lock(rule, step.key, kind, outcome);
        }
        if let Some(surge) = challenge.and_then(|challenge| challenge.surge).filter(|_| adds_to_surge) {
            let key = self.surge_key(rule, matches!(held.kind, Kind::Login { .. }), &surge);
            self.write_report(&[Step::new(key, Op::Rate(surge, RateOp::Charge(1)), held.placement)]).await;
        }
    }
}
