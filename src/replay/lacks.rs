//! What a rule needs that the log does not have, and what that does to its figures.

use serde::Serialize;

use crate::explain::AnyRule;
use crate::policy::{Condition, Cost, IfMissing, KeySpec, Layers, LoginRule};

/// A list of thousands may lack one fact in every item.
const LISTED_ITEMS: usize = 8;

/// Whether some line of the log has a fact.
pub type Has<'a> = &'a dyn Fn(&str) -> bool;

#[derive(PartialEq, Serialize)]
pub struct Lack {
    pub fact: String,
    pub effect: String,
    /// The rule's figures would mean nothing.
    #[serde(skip)]
    pub is_fatal: bool,
}

impl Lack {
    pub fn fatal(fact: &str, effect: &str) -> Self {
        Self { is_fatal: true, ..Self::partial(fact, effect) }
    }

    fn partial(fact: &str, effect: &str) -> Self {
        let fact = if fact == "caller" { "identity or subject".into() } else { fact.escape_debug().to_string() };
        Self { fact, effect: effect.into(), is_fatal: false }
    }
}

/// Whether this is a login or sign-up rule of which something works without the request's body.
pub fn is_replayable(rule: AnyRule<'_>) -> bool {
    let counts_by_address = if let AnyRule::Login(login) = rule { login.per_ip.is_some() } else { rule.is_defence() };
    counts_by_address && rule.rule().when.fields.is_empty()
}

/// What tells a failure from a success, beside the status.
pub fn response_facts_of(login: &LoginRule) -> impl Iterator<Item = &'static str> {
    let patterns = [&login.outcome.failure, &login.outcome.success];
    let location = patterns.iter().any(|pattern| !pattern.locations.is_empty()).then_some("location");
    location.into_iter().chain(patterns.iter().any(|pattern| !pattern.cookies.is_empty()).then_some("cookies"))
}

pub fn of_rule(any: AnyRule<'_>, layers: &Layers, has: Has<'_>) -> Vec<Lack> {
    let rule = any.rule();
    let mut lacks = of_condition(&rule.when, has, None);
    lacks.extend(rule.unless.iter().flat_map(|unless| of_condition(unless, has, Some("its `unless` never matches"))));
    lacks.extend(any.key().into_iter().flat_map(|key| of_key(key, has)));
    let mut need = |fact: &str, effect: &str| lacks.extend((!has(fact)).then(|| Lack::fatal(fact, effect)));
    match any {
        AnyRule::Limit(limit) => match &limit.cost {
            Cost::Fact(fact) if !has(fact) => lacks.push(Lack::partial(fact, "every request costs 1")),
            _ => {}
        },
        AnyRule::Ceiling(_) => need("duration", "nobody can tell what was open at once"),
        AnyRule::Signup(_) => need("status", "nobody can tell which sign-ups succeeded"),
        AnyRule::Login(login) if login.per_ip.is_none() => lacks.push(Lack::fatal("account", "no account is locked")),
        AnyRule::Login(login) => {
            need("ip", "there is nothing to count by");
            for fact in ["status"].into_iter().chain(response_facts_of(login)) {
                need(fact, "nobody can tell which logins failed");
            }
            let effect = "only `per_ip` is replayed, and no source is known";
            lacks.extend(login.account.as_ref().map(|_| Lack::partial("account", effect)));
        }
    }
    if any.challenge().is_some() && is_replayable(any) {
        lacks.push(Lack::partial("proof of work", "a request that needs one is shown as challenged, and not counted"));
    }
    if lacks.iter().any(|lack| lack.is_fatal) {
        lacks.retain(|lack| lack.is_fatal);
    } else if !any.is_defence() {
        lacks.extend(of_list("exemption", layers.exempt.all(), has));
    }
    lacks.dedup();
    lacks
}

/// The blocks are reported as one rule, which means nothing only if none of them can match.
pub fn of_blocks(blocks: &[Condition], has: Has<'_>) -> Vec<Lack> {
    let is_fatal = blocks.iter().all(|block| of_condition(block, has, None).iter().any(|lack| lack.is_fatal));
    of_list("block", blocks, has).into_iter().map(|lack| Lack { is_fatal, ..lack }).collect()
}

fn of_list(kind: &str, conditions: &[Condition], has: Has<'_>) -> Vec<Lack> {
    let of_item =
        |item: &Condition| of_condition(item, has, Some(&format!("the {kind} on line {} never matches", item.at.line)));
    conditions.iter().flat_map(of_item).take(LISTED_ITEMS).collect()
}

/// `never` is the effect of a fact without which the condition cannot hold, where the rule can do without it.
fn of_condition(condition: &Condition, has: Has<'_>, never: Option<&str>) -> Vec<Lack> {
    let never =
        |fact| never.map_or_else(|| Lack::fatal(fact, "it never matches"), |effect| Lack::partial(fact, effect));
    let lack = |fact| match fact {
        "upgrade" => Lack::partial(fact, "only a request that was answered with 101 counts as an upgrade"),
        "caller" if condition.authenticated == Some(false) => Lack::partial(fact, "every caller counts as anonymous"),
        fact => never(fact),
    };
    let read = condition.facts_read().chain(condition.authenticated.map(|_| "caller"));
    let body = (!condition.fields.is_empty()).then(|| never("body"));
    read.filter(|fact| !has(fact)).map(lack).chain(body).collect()
}

fn of_key(key: &KeySpec, has: Has<'_>) -> Vec<Lack> {
    const ONE_COUNTER: &str = "all callers share one count";
    let lack = |fact: &String| match (fact.as_str(), key.if_missing) {
        ("principal", _) if has("caller") => None,
        ("principal", _) if has("ip") => Some(Lack::partial("caller", "callers are counted by address")),
        ("principal", _) => Some(Lack::partial("identity, subject or ip", ONE_COUNTER)),
        (fact, _) if has(fact) => None,
        (fact, IfMissing::Ip) if has("ip") => Some(Lack::partial(fact, "callers are counted by address")),
        (fact, IfMissing::All) => Some(Lack::partial(fact, ONE_COUNTER)),
        (fact, IfMissing::Refuse) => {
            Some(Lack::partial(fact, "it refuses all that it meets, and hides that from other rules"))
        }
        (fact, _) => Some(Lack::fatal(fact, "there is nothing to count by")),
    };
    key.facts.iter().filter_map(lack).collect()
}
