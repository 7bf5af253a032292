//! What a login or a sign-up rule makes of a request.

use super::reasons::{any_of, why_not};
use super::{Effect, lifted, other_method};
use crate::credentials::{AccountSource, Submission, Unreadable, fold_account};
use crate::policy::{CallerName, Layers, LoginRule, Request, Rule};

/// `counted` gives the effect where the rule's conditions hold.
pub fn effect_of(
    rule: &Rule,
    request: &Request<'_>,
    submission: &Submission<'_>,
    layers: &Layers,
    counted: impl FnOnce(&Request<'_>) -> Result<Effect, Unreadable>,
) -> Effect {
    // ext_authz is told no more than these.
    let names = ["ip", "method", "path", "host", "upgrade"];
    let told: Vec<_> = names.into_iter().filter_map(|name| Some((name.as_bytes(), request.raw(name)?))).collect();
    let request = &Request::new(&told);
    let effect = unmet(rule, request, submission, layers)
        .and_then(|reason| reason.map_or_else(|| counted(request), |reason| Ok(Effect::None { reason })));
    effect.unwrap_or_else(|unreadable| Effect::Refuses { reason: unreadable.to_string() })
}

/// Follows the engine's `Attempt::is_for`, and a property test holds the two equal.
fn unmet(
    rule: &Rule,
    request: &Request<'_>,
    submission: &Submission<'_>,
    layers: &Layers,
) -> Result<Option<String>, Unreadable> {
    if let Some(reason) = why_not(&rule.when, request, &layers.facts) {
        return Ok(Some(reason));
    }
    if submission.overrides_method() {
        return Err(Unreadable::MethodOverride);
    }
    let lists = |method: &str| rule.when.methods.iter().any(|listed| listed == method);
    if submission.method == "POST" && !lists("POST") {
        submission.fields()?;
    }
    let is_head_of_get = submission.method == "HEAD" && lists("GET");
    if !rule.when.has_method(request) && !is_head_of_get {
        return Ok(Some(other_method(rule)));
    }
    if let Some(reason) = lifted(rule, request) {
        return Ok(Some(reason));
    }
    for (name, values) in &rule.when.fields {
        if submission.fields()?.get(name)?.is_none_or(|value| !values.contains(&fold_account(&value, false))) {
            let (name, values) = (any_of([name.as_str()]), any_of(values.iter().map(String::as_str)));
            return Ok(Some(format!("the field {name} is not {values}")));
        }
    }
    Ok(None)
}

pub fn keys_of(login: &LoginRule, request: &Request<'_>, submission: &Submission<'_>) -> Result<Effect, Unreadable> {
    let mut keys = Vec::new();
    if let Some(rule) = &login.account {
        match rule.source.read(submission, None, rule.fold_accents)? {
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
    keys.extend(login.per_ip.and(request.ip).map(|ip| CallerName::of_address(Some(ip), login.rule.ipv6_prefix)));
    Ok(match keys[..] {
        [] => Effect::Skips { reason: "the request has no account or address to be counted by".into() },
        _ => Effect::Counts { keys: keys.iter().map(CallerName::to_string).collect() },
    })
}
