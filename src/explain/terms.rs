//! What a rule of any kind enforces, in the policy's own words.

use crate::limit::{Algorithm, Lockout, Period, Quota};
use crate::policy::{
    ChallengeRule, ConcurrencyRule, Cost, KeySpec, Layers, LimitRule, LoginRule, Rule, SignupRule, TreeLimit,
    format_duration, format_period,
};

#[derive(Clone, Copy)]
pub enum AnyRule<'a> {
    Limit(&'a LimitRule),
    Ceiling(&'a ConcurrencyRule),
    Login(&'a LoginRule),
    Signup(&'a SignupRule),
}

impl<'a> AnyRule<'a> {
    /// In the order in which a request meets them.
    pub fn all(layers: &'a Layers) -> impl Iterator<Item = Self> {
        (layers.limits.all().iter().map(Self::Limit))
            .chain(layers.concurrency.all().iter().map(Self::Ceiling))
            .chain(layers.logins.all().iter().map(Self::Login))
            .chain(layers.signups.all().iter().map(Self::Signup))
    }

    pub fn rule(self) -> &'a Rule {
        match self {
            Self::Limit(limit) => &limit.rule,
            Self::Ceiling(ceiling) => &ceiling.rule,
            Self::Login(login) => &login.rule,
            Self::Signup(signup) => &signup.rule,
        }
    }

    pub fn key(self) -> Option<&'a KeySpec> {
        match self {
            Self::Limit(limit) => Some(&limit.key),
            Self::Ceiling(ceiling) => Some(&ceiling.key),
            Self::Login(_) => None,
            Self::Signup(signup) => Some(&signup.key),
        }
    }

    pub fn kind(self) -> &'static str {
        match self {
            Self::Limit(_) => "limit",
            Self::Ceiling(_) => "concurrency",
            Self::Login(_) => "login",
            Self::Signup(_) => "signup",
        }
    }

    /// Enforced through ext_authz, and so beyond any exemption.
    pub fn is_defence(self) -> bool {
        matches!(self, Self::Login(_) | Self::Signup(_))
    }

    pub fn challenge(self) -> Option<&'a ChallengeRule> {
        match self {
            Self::Login(login) => login.challenge.as_ref(),
            Self::Signup(signup) => signup.challenge.as_ref(),
            _ => None,
        }
    }

    pub fn terms(self) -> String {
        let mut parts = Vec::new();
        match self {
            Self::Limit(limit) => {
                parts.push(and(limit.quotas.iter().map(|(quota, _)| quota_text(quota))));
                match &limit.cost {
                    Cost::Fixed(1) => {}
                    Cost::Fixed(cost) => parts.push(format!("cost {cost}")),
                    Cost::Fact(fact) => parts.push(format!("cost from `{}`", fact.escape_debug())),
                }
                parts.extend(limit.charge_after.then(|| "charged after the response".into()));
                parts.extend((limit.queue > 0).then(|| format!("queue of {}", limit.queue)));
            }
            Self::Ceiling(ceiling) => parts.push(format!("{} at once", ceiling.max)),
            Self::Login(login) => {
                parts.extend(login.account.as_ref().map(|account| lockout_text("an account", &account.lockout)));
                parts.extend(login.per_ip.as_ref().map(|lockout| lockout_text("an address", lockout)));
            }
            Self::Signup(signup) => parts.push(and(signup.rates.iter().map(|rate| rate_text(rate.limit, rate.period)))),
        }
        if let Some(challenge) = self.challenge() {
            parts.extend(challenge.after.map(|after| format!("proof of work after {after}")));
            parts.extend(
                challenge.surge.map(|surge| format!("proof of work above {}", rate_text(surge.limit, surge.period))),
            );
        }
        parts.join("; ")
    }
}

pub fn tree_terms(limit: &TreeLimit) -> String {
    if limit.quotas.is_empty() { "unlimited".into() } else { and(limit.quotas.iter().map(quota_text)) }
}

fn rate_text(limit: u32, period: Period) -> String {
    format!("{limit}/{}", format_period(period))
}

fn quota_text(quota: &Quota) -> String {
    let rate = rate_text(quota.limit, quota.period);
    match quota.algorithm {
        Algorithm::FixedWindow => rate,
        Algorithm::SlidingWindow { .. } => format!("{rate} in a sliding window"),
        Algorithm::TokenBucket { burst } => format!("{rate} from a bucket of {burst}"),
    }
}

fn lockout_text(whom: &str, lockout: &Lockout) -> String {
    let (first, longest) = (format_duration(lockout.lock_for), format_duration(lockout.max_lock));
    format!("locks {whom} at failure {}, for {first} to {longest}", lockout.after)
}

fn and(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(" and ")
}
