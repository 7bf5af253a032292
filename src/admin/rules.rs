//! The rules in force, each in a line.

use super::views::RuleView;
use crate::engine::RuleName;
use crate::limit::{Lockout, Period};
use crate::policy::{Domain, KeySpec, Rule, format_duration, format_period};

pub fn describe(domain: &Domain) -> Vec<RuleView> {
    let view = |rule: &Rule, kind: &str, enforces| RuleView {
        name: RuleName::of(rule),
        kind: kind.into(),
        enforces,
        shadow: rule.shadow,
    };
    let (layers, mut views) = (&domain.layers, Vec::new());
    views.extend(layers.limits.all().iter().map(|limit| {
        let rates = rates(limit.quotas.iter().map(|(quota, _)| (quota.limit, quota.period)));
        view(&limit.rule, "limit", rates + &by(&limit.key))
    }));
    views.extend(
        layers
            .concurrency
            .all()
            .iter()
            .map(|ceiling| view(&ceiling.rule, "concurrency", format!("{} open{}", ceiling.max, by(&ceiling.key)))),
    );
    views.extend(layers.logins.all().iter().map(|login| {
        let lock = |Lockout { after, lock_for, max_lock, .. }, whose| {
            let [shortest, longest] = [lock_for, max_lock].map(format_duration);
            format!("{after} failures lock an {whose} for {shortest} to {longest}")
        };
        let of_account = login.account.iter().map(|account| lock(account.lockout, "account"));
        let locks: Vec<_> = of_account.chain(login.per_ip.map(|lockout| lock(lockout, "address"))).collect();
        view(&login.rule, "login", locks.join("; "))
    }));
    views.extend(layers.signups.all().iter().map(|signup| {
        view(
            &signup.rule,
            "signup",
            rates(signup.rates.iter().map(|rate| (rate.limit, rate.period))) + &by(&signup.key),
        )
    }));
    views.extend(domain.tree.limits().map(|limit| RuleView {
        name: RuleName { domain: domain.name.to_string(), rule: limit.shown_name(&domain.name).into() },
        kind: "descriptor".into(),
        enforces: rates(limit.quotas.iter().map(|quota| (quota.limit, quota.period))),
        shadow: limit.shadow,
    }));
    views
}

fn rates(rates: impl Iterator<Item = (u32, Period)>) -> String {
    let rates: Vec<_> = rates.map(|(limit, period)| format!("{limit}/{}", format_period(period))).collect();
    if rates.is_empty() { "unlimited".into() } else { rates.join(" and ") }
}

fn by(key: &KeySpec) -> String {
    if key.facts.is_empty() { " for all together".into() } else { format!(" by {}", key.facts.join(" and ")) }
}
