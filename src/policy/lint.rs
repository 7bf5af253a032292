//! Faults that show only when a domain's rules are seen together.

use std::collections::{HashMap, HashSet};

use super::domain::Layers;
use super::facts::Origin;
use super::matching::{BUILT_IN_FACTS, Condition};
use super::rules::{Context, Cost};
use super::syntax::{Parsed, Position, closest};

/// Past this many pairs of values a search would hold up a load, so it stops.
const MAX_COMPARISONS: usize = 4_000_000;
const MAX_UNDECLARED_WARNINGS: usize = 100;

/// Compares conditions until it has done too much, and then gives no answer.
struct Comparer(usize);

impl Comparer {
    fn covers(&mut self, wide: &Condition, narrow: &Condition) -> Option<bool> {
        if self.0 <= MAX_COMPARISONS {
            self.0 = self.0.saturating_add(wide.size().saturating_mul(narrow.size()));
        }
        (self.0 <= MAX_COMPARISONS).then(|| wide.covers(narrow))
    }
}

pub fn check(layers: &Layers, context: &mut Context) -> Parsed<()> {
    find_dead_rules(layers)?;
    compare_shared_counters(layers)?;
    check_costs(layers)?;
    warn_of_undeclared_facts(layers, context);
    warn_of_invented_facts(layers, context);
    Ok(())
}

fn find_dead_rules(layers: &Layers) -> Parsed<()> {
    let pairs = layers.keyed_rules().flat_map(|(rule, _)| layers.exempt.all().iter().map(move |exempt| (rule, exempt)));
    let mut comparer = Comparer(0);
    let mut compared = pairs.map_while(|(rule, exempt)| Some((rule, exempt, comparer.covers(exempt, &rule.when)?)));
    match compared.find(|(.., is_covered)| *is_covered) {
        Some((rule, exempt, _)) => Err(rule.at.fault(format!(
            "`{}` could never match, since line {} exempts all its requests: narrow the exemption, or remove the rule",
            rule.name, exempt.at.line
        ))),
        None => Ok(()),
    }
}

fn compare_shared_counters(layers: &Layers) -> Parsed<()> {
    let mut first_users = HashMap::new();
    for login in layers.logins.all() {
        let first = *first_users.entry(&login.counter).or_insert(login);
        if !login.counts_like(first) {
            return Err(login.rule.at.fault(format!(
                "`{}` shares a counter with `{}` but counts differently: give both the same lockout, per_ip, \
                 known_sources, scope, fold_accents, ipv6_prefix, store and shadow",
                login.rule.name, first.rule.name
            )));
        }
    }
    Ok(())
}

fn check_costs(layers: &Layers) -> Parsed<()> {
    for limit in layers.limits.all().iter().filter(|limit| !limit.charge_after) {
        let Cost::Fact(fact) = &limit.cost else { continue };
        if layers.facts.iter().any(|source| source.fact == *fact && source.origin == Origin::ResponseHeader) {
            return Err(limit
                .rule
                .at
                .fault(format!("`{fact}` is known only once the response has come: add `charge: after`")));
        }
    }
    Ok(())
}

fn warn_of_undeclared_facts(layers: &Layers, context: &mut Context) {
    let mut uses: Vec<(Position, &str)> = Vec::new();
    uses.extend(layers.conditions().flat_map(|when| when.facts.iter().map(|values| (when.at, values.fact.as_str()))));
    uses.extend(layers.keyed_rules().flat_map(|(rule, key)| key.facts.iter().map(|fact| (rule.at, fact.as_str()))));
    for limit in layers.limits.all() {
        if let Cost::Fact(fact) = &limit.cost {
            uses.push((limit.rule.at, fact));
        }
    }
    let declared = layers.facts.iter().map(|source| source.fact.as_str());
    let known: HashSet<&str> = declared.chain(BUILT_IN_FACTS).chain(["principal", "all"]).collect();
    uses.retain(|(_, fact)| !known.contains(fact));
    uses.sort_by_key(|(at, fact)| (*fact, at.line));
    uses.dedup_by_key(|(_, fact)| *fact);
    for (at, fact) in uses.into_iter().take(MAX_UNDECLARED_WARNINGS) {
        let fix = match closest(fact, known.iter().copied()) {
            Some(known) => format!("did you mean `{known}`?"),
            None => "declare it under `facts`, unless Envoy is wired by hand to send it".into(),
        };
        context.warn(at, format!("the fact `{fact}` has no source: {fix}"));
    }
}

fn warn_of_invented_facts(layers: &Layers, context: &mut Context) {
    let unchecked = layers.facts.iter().filter(|source| !source.verified && source.origin != Origin::ResponseHeader);
    let invented: HashSet<&str> = unchecked.map(|source| source.fact.as_str()).collect();
    let is_invented = |fact: &str| invented.contains(fact);
    let mut comparer = Comparer(0);
    let by_ip: Vec<_> =
        layers.limits.all().iter().filter(|limit| limit.key.facts == ["ip"] && !limit.rule.shadow).collect();
    let checked = "or mark the fact `verified: true` if an earlier filter checks it";
    for (rule, key) in layers.keyed_rules() {
        if let Some(fact) = key.facts.iter().find(|fact| is_invented(fact))
            && !by_ip.iter().any(|limit| comparer.covers(&limit.rule.when, &rule.when).unwrap_or(true))
        {
            let cause = format!("a caller gets a fresh counter of `{}` by inventing `{fact}`", rule.name);
            context.warn(rule.at, format!("{cause}: add a limit with `key: ip` over the same requests, {checked}"));
        }
    }
    for lifting in layers.exempt.all().iter().chain(layers.rules().flat_map(|rule| &rule.unless)) {
        if let Some(values) = lifting.facts.iter().find(|values| is_invented(&values.fact)) {
            let cause = format!("a caller escapes by sending `{}`", values.fact);
            context.warn(lifting.at, format!("{cause}: go by a label, a network or a claim, {checked}"));
        }
    }
    for limit in layers.limits.all() {
        if matches!(&limit.cost, Cost::Fact(fact) if is_invented(fact) && !limit.charge_after) {
            let cause = format!("a caller chooses what `{}` charges", limit.rule.name);
            context.warn(limit.rule.at, format!("{cause}: use `charge: after` with a response header, {checked}"));
        }
    }
}
