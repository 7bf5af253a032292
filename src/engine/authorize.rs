//! Answers ext_authz: reserves the attempt, waiting where only open attempts are in the way.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::defences::{Attempt, Defence, Purpose};
use super::lines::LineName;
use super::refusal::{Cause, Refusal, cross_origin_headers, no_store};
use super::settle::{Held, Hold, Kind};
use super::stats::{Charged, Met, Ruling};
use super::ticket::new_id;
use super::{Active, Deadline, Engine, Gap, HttpReply};
use crate::credentials::Submission;
use crate::limit::{AttemptOp, Op, Outcome, Verdict};
use crate::policy::{CallerName, Layers, Request, Submitted};
use crate::store::{Executed, Step};
use crate::telemetry::catalog;

pub const MAX_WAITING_FOR_ONE_COUNT: u32 = 256;
/// The attempts in the way may be settled on any replica, so the first in line asks again and again.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

pub struct AuthzCall<'a> {
    /// Without one, every policy's rules apply.
    pub domain: Option<&'a [u8]>,
    pub client: Option<IpAddr>,
    pub host: &'a [u8],
    pub submission: Submission<'a>,
    pub deadline: Deadline,
}

#[derive(Debug)]
pub enum Authorization {
    Allow {
        attempt: Option<String>,
    },
    Refuse(HttpReply),
    /// The service answers in the application's place, with a challenge.
    Answer(HttpReply),
}

/// The defences' steps as one transaction, and what became of them.
struct Reservation<'a> {
    defences: Vec<Defence<'a>>,
    steps: Vec<Step>,
    /// For each step, its defence and purpose.
    owners: Vec<(usize, Purpose)>,
}

fn keep_the_sooner_challenge(kept: &mut Op, dropped: &Op) {
    if let Op::Attempt(.., AttemptOp::Reserve { challenge_after, .. }) = kept
        && let Op::Attempt(.., AttemptOp::Reserve { challenge_after: Some(other), .. }) = *dropped
    {
        *challenge_after = Some(challenge_after.map_or(other, |own| own.min(other)));
    }
}

impl<'a> Reservation<'a> {
    fn new(defences: Vec<Defence<'a>>) -> Self {
        let (mut steps, mut owners) = (Vec::<Step>::new(), Vec::new());
        for (index, defence) in defences.iter().enumerate() {
            let mut has_account = true;
            for (purpose, step) in &defence.steps {
                // Rules with one counter reserve it once.
                if let Some(earlier) = steps.iter_mut().find(|earlier| earlier.key == step.key) {
                    has_account &= *purpose != Purpose::Account;
                    keep_the_sooner_challenge(&mut earlier.op, &step.op);
                } else {
                    steps.push(Step { strangers_only: step.strangers_only && has_account, ..step.clone() });
                    owners.push((index, *purpose));
                }
            }
        }
        Self { defences, steps, owners }
    }

    fn rows<'r>(&'r self, executed: &'r Executed) -> impl Iterator<Item = (usize, Purpose, &'r Step, &'r Outcome)> {
        let rows = self.owners.iter().zip(&self.steps).zip(&executed.outcomes);
        rows.map(|((&(defence, purpose), step), outcome)| (defence, purpose, step, outcome))
    }

    fn refusing<'r>(&'r self, executed: &'r Executed) -> impl Iterator<Item = (usize, Purpose, &'r Step, &'r Outcome)> {
        self.rows(executed)
            .filter(|(defence, .., outcome)| outcome.verdict.refuses() && !self.defences[*defence].rule.shadow)
    }

    /// The line to wait in, if only open attempts are in the way.
    fn line(&self, executed: &Executed) -> Option<LineName> {
        let is_only_busy = self.refusing(executed).all(|(.., outcome)| outcome.verdict == Verdict::Busy);
        let (_, _, step, outcome) = self.refusing(executed).next().filter(|_| is_only_busy)?;
        match step.op {
            Op::Attempt(_, caller, _) if outcome.known => Some((step.key, caller.source)),
            _ => Some((step.key, 0)),
        }
    }

    fn refusal(&self, executed: &Executed) -> Option<Refusal<'a>> {
        let refusals = self.refusing(executed).map(|(defence, purpose, _, outcome)| {
            let (cause, wait) = match (outcome.verdict, purpose) {
                (Verdict::Busy | Verdict::Unavailable, _) => (Cause::Busy, Some(0)),
                (Verdict::Wait, Purpose::Account | Purpose::Address) => (Cause::LockedOut, Some(outcome.wait)),
                (verdict, Purpose::Signup) => (Cause::SignupLimit, (verdict == Verdict::Wait).then_some(outcome.wait)),
                _ => (Cause::ChallengeRequired, None),
            };
            self.defences[defence].refusal(cause, wait)
        });
        refusals.max_by_key(Refusal::rank)
    }
}

impl Engine {
    pub async fn authorize(self: &Arc<Self>, call: &AuthzCall<'_>) -> Authorization {
        let submission = &call.submission;
        let mut facts =
            vec![(&b"method"[..], submission.method.as_bytes()), (b"path", submission.target), (b"host", call.host)];
        for name in ["upgrade", "accept", "origin"] {
            facts.extend(submission.header(name).map(|value| (name.as_bytes(), value)));
        }
        let mut request = Request::new(&facts);
        request.ip = call.client;

        let active = self.active.load_full();
        let named = call.domain.and_then(|name| active.policy.domain(name));
        if let (Some(name), None) = (call.domain, named) {
            self.gaps.report(Gap::UnknownDomain, name);
        }
        let domains: SmallVec<[&Layers; 1]> = match named {
            Some(domain) => [&domain.layers].into(),
            None => active.policy.domains().map(|domain| &domain.layers).collect(),
        };
        if let Some(reply) = domains.iter().find_map(|layers| self.serve_challenge(layers, &request)) {
            return Authorization::Answer(reply);
        }

        let id = new_id();
        let mut with_proof = true;
        loop {
            let (mut defences, mut held) = (Vec::new(), Vec::new());
            for layers in &domains {
                let attempt = Attempt { id, sent: Submitted::new(&request, submission) };
                if let Err(refusal) = self.plan_defences(&active, layers, (&attempt, with_proof), &mut defences) {
                    return Authorization::Refuse(refusal.render(&request));
                }
                let unlocks = self.plan_unlocks(layers, &attempt).into_iter();
                held.extend(
                    unlocks.map(|(rule, step)| Held::new(rule, Kind::Unlock, Hold::of(&step).into_iter().collect())),
                );
            }
            let reservation = Reservation::new(defences);
            let time_limit = if with_proof { call.deadline.for_store() } else { call.deadline.for_retry() };
            let executed = self.reserve(&reservation, time_limit, call.deadline).await;
            let used_proof = reservation.refusing(&executed).find(|(_, purpose, ..)| *purpose == Purpose::Proof);
            if let Some((defence, ..)) = used_proof {
                // A form sent twice is no offence where no proof is due.
                self.count_event(&catalog::CHALLENGES, reservation.defences[defence].rule, "replayed");
                with_proof = false;
                continue;
            }
            let refusal = reservation.refusal(&executed);
            held.extend(self.account_for(&active, &reservation, &executed, &request, refusal.is_none()));
            return match refusal {
                Some(refusal) => Authorization::Refuse(refusal.render(&request)),
                None => Authorization::Allow { attempt: self.issue(id, executed.degraded, held) },
            };
        }
    }

    async fn reserve(&self, reservation: &Reservation<'_>, time_limit: Instant, deadline: Deadline) -> Executed {
        let mut executed = self.store.execute(&reservation.steps, time_limit).await;
        let Some(line) = reservation.line(&executed) else { return executed };
        let Some(place) = self.lines.reach_front(line, MAX_WAITING_FOR_ONE_COUNT, deadline.for_waiting()).await else {
            return executed;
        };
        let mut pause = FIRST_PAUSE;
        while Instant::now() < deadline.for_waiting() {
            executed = self.store.execute(&reservation.steps, deadline.for_retry()).await;
            if reservation.line(&executed).is_none() {
                break;
            }
            place.wait_until(deadline.for_waiting().min(Instant::now() + pause)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        executed
    }

    /// Counts each rule's ruling, and lists what the outcome will have to settle.
    fn account_for(
        self: &Arc<Self>,
        active: &Active,
        reservation: &Reservation<'_>,
        executed: &Executed,
        request: &Request<'_>,
        is_admitted: bool,
    ) -> Vec<Held> {
        let mut held = Vec::new();
        for (index, Defence { rule, is_login, account, .. }) in reservation.defences.iter().enumerate() {
            let rows = || reservation.rows(executed).filter(|(defence, ..)| *defence == index);
            for (_, _, step, _) in
                rows().filter(|(_, purpose, _, told)| *purpose == Purpose::Surge && told.verdict == Verdict::Wait)
            {
                self.events.surge(rule, step.key);
            }
            let lock =
                rows().find(|(_, purpose, _, told)| *purpose == Purpose::Account && told.verdict == Verdict::Wait);
            if let Some(((_, _, step, _), account)) = lock.zip(account.as_ref()) {
                // Named only once it is locked, since people type their password into the name field.
                let name = &|| CallerName::of_account(&account.folded);
                let charged = Charged { key: step.key, cost: 1, name };
                self.count(active, Met::by(rule, None), Ruling::refusal_by(rule), || Some(charged));
            } else if rows().any(|(.., outcome)| outcome.verdict.refuses()) {
                self.count_by_address(active, rule, request, Ruling::refusal_by(rule));
            } else if !is_admitted {
                self.count_by_address(active, rule, request, Ruling::Overruled);
            } else {
                self.count_by_address(active, rule, request, Ruling::Admitted);
                self.suspect(Gap::NoOutcomes, &active.stats(rule).unreported, rule);
                if rows().any(|(_, purpose, ..)| purpose == Purpose::Proof) {
                    self.count_event(&catalog::CHALLENGES, rule, "accepted");
                }
                let reserved = rows().filter(|(_, purpose, _, outcome)| outcome.applied && *purpose != Purpose::Proof);
                let is_listed = rule.when.has_method(request) && rule.when.spells(request);
                let kind = if *is_login { Kind::Login { is_listed } } else { Kind::Signup };
                held.push(Held::new(rule, kind, reserved.filter_map(|(_, _, step, _)| Hold::of(step)).collect()));
            }
        }
        held
    }

    /// Where rules share a path, the hardest challenge serves them all. A shadow rule yields to the others.
    fn serve_challenge(&self, layers: &Layers, request: &Request<'_>) -> Option<HttpReply> {
        let path = request.path.as_ref().filter(|_| request.method.as_deref() == Some(b"GET"))?;
        let logins = layers.logins.all().iter().map(|login| (&login.rule, &login.challenge));
        let rules = logins.chain(layers.signups.all().iter().map(|signup| (&signup.rule, &signup.challenge)));
        let served =
            rules.filter_map(|(rule, challenge)| Some((rule, challenge.as_ref().filter(|c| c.path.matches(path))?)));
        let (rule, challenge) = served
            .filter(|(rule, _)| rule.when.has_host(request))
            .min_by_key(|(rule, c)| (rule.shadow, std::cmp::Reverse(c.difficulty)))?;
        let mut headers = vec![("content-type".into(), "application/json".into()), no_store()];
        headers.extend(cross_origin_headers(&layers.allow_origins, request));
        self.count_event(&catalog::CHALLENGES, rule, "issued");
        Some(HttpReply { code: "", status: 200, headers, body: self.new_challenge(challenge.difficulty)? })
    }
}
