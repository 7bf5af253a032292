//! What a login or a sign-up rule makes of a request.

use super::reasons::{any_of, why_not};
use super::{Effect, lifted, other_method};
use crate::credentials::{AccountSource, Submission, Unreadable};
use crate::policy::{CallerName, Layers, LoginRule, Miss, Request, Rule, Submitted};

/// `counted` gives the effect where the rule's conditions hold.
pub fn effect_of(
    rule: &Rule,
    request: &Request<'_>,
    submission: &Submission<'_>,
    layers: &Layers,
    counted: impl FnOnce(&Submitted<'_>) -> Result<Effect, Unreadable>,
) -> Effect {
    // ext_authz is told no more than these.
    let names = ["ip", "method", "path", "host", "upgrade"];
    let told: Vec<_> = names.into_iter().filter_map(|name| Some((name.as_bytes(), request.raw(name)?))).collect();
    let request = &Request::new(&told);
    let reason = |miss| match miss {
        Miss::Condition => why_not(&rule.when, request, &layers.facts).unwrap_or_default(),
        Miss::Method => other_method(rule),
        Miss::Unless => lifted(rule, request).unwrap_or_default(),
        Miss::Field(index) => {
            let (name, values) = &rule.when.fields[index];
            format!("the field {} is not {}", any_of([name.as_str()]), any_of(values.iter().map(String::as_str)))
        }
    };
    let sent = Submitted::new(request, submission);
    let effect = sent
        .miss_of(rule)
        .and_then(|miss| miss.map_or_else(|| counted(&sent), |miss| Ok(Effect::None { reason: reason(miss) })));
    effect.unwrap_or_else(|unreadable| Effect::Refuses { reason: unreadable.to_string() })
}

pub fn keys_of(login: &LoginRule, sent: &Submitted<'_>) -> Result<Effect, Unreadable> {
    let mut keys = Vec::new();
    if let Some(rule) = &login.account {
        match sent.account(&rule.source, rule.fold_accents)? {
            Some(account) => keys.push(CallerName::of_account(&account.folded)),
            None if rule.may_be_missing => {}
            None => {
                let flag = match &rule.source {
                    AccountSource::Field(name) => format!("--field {}=NAME", any_of([name.as_str()])),
                    AccountSource::Header(name) => format!("--header {name}=NAME"),
                    AccountSource::Basic => "--header 'authorization=Basic …'".into(),
                };
                return Ok(Effect::Refuses {
                    reason: format!("the request names no account; to give one, add {flag}"),
                });
            }
        }
    }
    keys.extend(login.per_ip.and(sent.request.ip).map(|ip| CallerName::of_address(Some(ip), login.rule.ipv6_prefix)));
    Ok(match keys[..] {
        [] => Effect::Skips { reason: "the request has no account or address to be counted by".into() },
        _ => Effect::Counts { keys: keys.iter().map(CallerName::to_string).collect() },
    })
}
