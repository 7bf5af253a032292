//! From a login or a sign-up to the steps that reserve it.

use std::net::IpAddr;
use std::sync::Arc;

use super::proof::REMEMBERED_FOR;
use super::refusal::{Cause, Refusal};
use super::stats::{Charged, Met, Ruling};
use super::{Active, Engine, Gap, SIGNUP_KEY, group_of, key_per, placement_of};
use crate::credentials::{Account, FieldName, Unreadable};
use crate::limit::{AttemptOp, Caller, LeaseOp, Op, Quota, RateOp, Tag};
use crate::policy::{
    CallerName, ChallengeRule, Layers, LoginRule, Request, Rule, Scope, SignupRule, Submitted, push_address,
};
use crate::store::{Key, KeyParts, Step};
use crate::telemetry::catalog;

pub struct Attempt<'a> {
    pub id: Tag,
    pub sent: Submitted<'a>,
}

impl Attempt<'_> {
    /// A form may carry the widget's field empty, so the header is looked at first.
    fn proof(&self) -> Option<Vec<u8>> {
        let in_body = || Some(self.sent.fields().ok()?.get(&FieldName::parse("altcha").ok()?).ok()??.into_bytes());
        self.sent.submission.header("x-altcha").map(Vec::from).or_else(in_body).filter(|proof| !proof.is_empty())
    }
}

#[derive(Clone, Copy)]
enum Kind<'a> {
    Login(&'a LoginRule),
    Signup(&'a SignupRule),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Account,
    Address,
    Signup,
    /// Sign-ups that may be made without a proof.
    Unchallenged,
    Surge,
    Proof,
}

/// One rule's part in a check.
pub struct Defence<'a> {
    pub rule: &'a Rule,
    pub layers: &'a Layers,
    pub is_login: bool,
    pub account: Option<Account>,
    pub steps: Vec<(Purpose, Step)>,
}

impl<'a> Defence<'a> {
    fn add(&mut self, purpose: Purpose, key: Key, op: Op, strangers_only: bool) {
        let step = Step { group: group_of(self.rule), strangers_only, ..Step::new(key, op, placement_of(self.rule)) };
        self.steps.push((purpose, step));
    }

    pub fn refusal(&self, cause: Cause<'a>, wait: Option<u64>) -> Refusal<'a> {
        Refusal { cause, wait, style: Some(&self.rule.refuse), allow_origins: &self.layers.allow_origins }
    }
}

pub fn unchallenged_key(mut signups: KeyParts<'_>) -> Key {
    signups.push("free").finish()
}

impl Engine {
    /// Fails with a refusal that needs no count. Without `with_proof`, a proof is ignored.
    pub(super) fn plan_defences<'a>(
        self: &Arc<Self>,
        active: &Active,
        layers: &'a Layers,
        (attempt, with_proof): (&Attempt<'_>, bool),
        defences: &mut Vec<Defence<'a>>,
    ) -> Result<(), Refusal<'a>> {
        let logins = layers
            .logins
            .candidates(attempt.sent.request)
            .map(|login| (&login.rule, &login.challenge, Kind::Login(login)));
        let signups = layers
            .signups
            .candidates(attempt.sent.request)
            .map(|signup| (&signup.rule, &signup.challenge, Kind::Signup(signup)));
        for (rule, challenge, kind) in logins.chain(signups) {
            if rule.when.matches_but_for_method(attempt.sent.request) {
                self.rule_out(Gap::LoginUnchecked, &active.stats(rule).unchecked, rule);
            }
            let mut defence =
                Defence { rule, layers, is_login: matches!(kind, Kind::Login(_)), account: None, steps: Vec::new() };
            let planned = attempt.sent.miss_of(rule).map_err(Cause::Unreadable).and_then(|miss| {
                if miss.is_some() {
                    return Ok(());
                }
                if attempt.sent.request.ip.is_none() {
                    self.gaps.report(Gap::NoClientAddress, rule.name.as_bytes());
                }
                let is_proved =
                    with_proof && challenge.as_ref().is_some_and(|c| self.plan_proof(c, attempt, &mut defence));
                match kind {
                    Kind::Login(login) => {
                        self.plan_login(login, attempt, is_proved, &mut defence).map_err(Cause::Unreadable)
                    }
                    Kind::Signup(signup) => self.plan_signup(active, signup, attempt, is_proved, &mut defence),
                }
            });
            match planned {
                Ok(()) if defence.steps.is_empty() => {}
                Ok(()) => defences.push(defence),
                Err(cause) => {
                    if let Cause::Unreadable(unreadable) = cause {
                        self.count_by_address(active, rule, attempt.sent.request, Ruling::refusal_by(rule));
                        self.count_event(&catalog::UNREADABLE, rule, unreadable.label());
                    }
                    if !rule.shadow {
                        return Err(defence.refusal(cause, None));
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn count_by_address(&self, active: &Active, rule: &Rule, request: &Request<'_>, ruling: Ruling) {
        let name = &|| CallerName::of_address(request.ip, rule.ipv6_prefix);
        self.count(active, Met::by(rule, None), ruling, || {
            let mut key = self.key_for("caller", &rule.domain, &rule.name);
            // A login and a sign-up may share a name.
            key.push(rule.when.paths.first().map_or("", |path| path.text()));
            request.ip.into_iter().for_each(|ip| push_address(ip, rule.ipv6_prefix, &mut |part| _ = key.push(part)));
            Some(Charged { key: key.finish(), cost: 1, name })
        });
    }

    fn plan_proof(&self, challenge: &ChallengeRule, attempt: &Attempt<'_>, defence: &mut Defence<'_>) -> bool {
        let Some(proof) = attempt.proof() else { return false };
        let Some(nonce) = self.verify_proof(&proof, challenge.difficulty) else {
            self.count_event(&catalog::CHALLENGES, defence.rule, "invalid");
            return false;
        };
        // A shadow rule must not use up the proof that an enforced one needs.
        let user = if defence.rule.shadow { defence.rule.name.as_str() } else { "" };
        let once = LeaseOp::Acquire { id: attempt.id, max: 1, ttl: REMEMBERED_FOR };
        defence.add(Purpose::Proof, self.key_for("proof", "", user).push(nonce).finish(), Op::Lease(once), false);
        // A proof that one replica alone remembered could be used again on the next.
        defence.steps.iter_mut().for_each(|(_, step)| step.placement.local = false);
        true
    }

    fn plan_surge(&self, challenge: Option<&ChallengeRule>, strangers_only: bool, defence: &mut Defence<'_>) {
        if let Some(surge) = challenge.and_then(|challenge| challenge.surge) {
            let key = self.surge_key(defence.rule, defence.is_login, &surge);
            defence.add(Purpose::Surge, key, Op::Rate(surge, RateOp::NeedBalance), strangers_only);
        }
    }

    pub(super) fn surge_key(&self, rule: &Rule, is_login: bool, surge: &Quota) -> Key {
        let kind = if is_login { "login surge" } else { "signup surge" };
        key_per(&self.key_for(kind, &rule.domain, &rule.name), surge.period)
    }

    fn plan_login(
        &self,
        login: &LoginRule,
        attempt: &Attempt<'_>,
        is_proved: bool,
        defence: &mut Defence<'_>,
    ) -> Result<(), Unreadable> {
        let challenge = login.challenge.as_ref().filter(|_| !is_proved);
        // The first count to be reserved decides on the challenge: the account's, else the address's.
        let mut challenge_after = challenge.and_then(|challenge| challenge.after);
        let mut reserve =
            || AttemptOp::Reserve { id: attempt.id, pending: login.pending, challenge_after: challenge_after.take() };
        let mut may_be_known = false;
        if let Some(rule) = &login.account {
            match attempt.sent.account(&rule.source, rule.fold_accents)? {
                Some(account) => {
                    let (key, caller) = self.identify(login, &account, attempt.sent.request);
                    defence.add(Purpose::Account, key, Op::Attempt(rule.lockout, caller, reserve()), false);
                    (may_be_known, defence.account) = (rule.lockout.known_for > 0, Some(account));
                }
                None if rule.may_be_missing => {}
                None => return Err(Unreadable::Missing),
            }
        }
        if let (Some(lockout), Some(ip)) = (login.per_ip, attempt.sent.request.ip) {
            let op = Op::Attempt(lockout, Caller::default(), reserve());
            defence.add(Purpose::Address, self.address_key(login, ip), op, may_be_known);
        }
        self.plan_surge(challenge, may_be_known, defence);
        Ok(())
    }

    pub(super) fn address_key(&self, login: &LoginRule, ip: IpAddr) -> Key {
        let mut key = self.key_for("address", &login.rule.domain, &login.counter);
        push_address(ip, login.rule.ipv6_prefix, &mut |part| _ = key.push(part));
        key.finish()
    }

    pub(super) fn identify(&self, login: &LoginRule, account: &Account, request: &Request<'_>) -> (Key, Caller) {
        let scope = match login.scope {
            Scope::Domain => None,
            Scope::Host => request.fact("host"),
            Scope::Path => login.rule.when.stem_of(request).map(Into::into),
        };
        let mut parts = self.key_for("account", &login.rule.domain, &login.counter);
        let key = parts.push(scope.unwrap_or_default()).push(&account.folded).finish();
        let mut caller = Caller::default();
        if let Some(spelled) = &account.spelled {
            let keeps_case = login.account.as_ref().is_some_and(|rule| rule.case_sensitive);
            let spelled = if keeps_case { spelled.clone() } else { spelled.to_ascii_lowercase() };
            caller.spelling = parts.push(spelled).finish().tag();
            if let Some(ip) = request.ip {
                push_address(ip, login.rule.ipv6_prefix, &mut |part| _ = parts.push(part));
                caller.source = parts.finish().tag();
            }
        }
        (key, caller)
    }

    fn plan_signup<'a>(
        &self,
        active: &Active,
        signup: &'a SignupRule,
        attempt: &Attempt<'_>,
        is_proved: bool,
        defence: &mut Defence<'_>,
    ) -> Result<(), Cause<'a>> {
        let acquire = |max, ttl| Op::Lease(LeaseOp::Acquire { id: attempt.id, max, ttl });
        let unchallenged = signup.unchallenged().filter(|_| !is_proved);
        if let Some(parts) = self.resolve_key(active, SIGNUP_KEY, &signup.rule, &signup.key, attempt.sent.request)? {
            for rate in &signup.rates {
                let key = key_per(&parts, rate.period);
                defence.add(Purpose::Signup, key, acquire(rate.limit, rate.period.length()), false);
            }
            if let Some((most, within)) = unchallenged {
                defence.add(Purpose::Unchallenged, unchallenged_key(parts), acquire(most, within), false);
            }
        } else if let Some((0, _)) = unchallenged {
            // A challenge for everyone needs no count, so a missing address does not lift it.
            let key = unchallenged_key(self.key_for(SIGNUP_KEY, &signup.rule.domain, &signup.rule.name));
            defence.add(Purpose::Unchallenged, key, acquire(0, 1), false);
        }
        self.plan_surge(signup.challenge.as_ref().filter(|_| !is_proved), false, defence);
        Ok(())
    }

    /// The accounts that a success of this request would unlock. One that cannot be read unlocks nothing.
    pub(super) fn plan_unlocks<'a>(&self, layers: &'a Layers, attempt: &Attempt<'_>) -> Vec<(&'a Rule, Step)> {
        let unlock_of = |login: &'a LoginRule| {
            let (unlock, rule) = (login.unlocked_by.as_ref()?, login.account.as_ref()?);
            let is_listed = unlock.when.has_method(attempt.sent.request) && unlock.when.spells(attempt.sent.request);
            if !is_listed
                || !login.rule.when.has_host(attempt.sent.request)
                || attempt.sent.submission.overrides_method()
            {
                return None;
            }
            let account = attempt.sent.account(&unlock.account, rule.fold_accents).ok()??;
            let (key, caller) = self.identify(login, &account, attempt.sent.request);
            Some((
                &login.rule,
                Step::new(key, Op::Attempt(rule.lockout, caller, AttemptOp::Unlock), placement_of(&login.rule)),
            ))
        };
        layers.logins.all().iter().filter_map(unlock_of).collect()
    }
}
