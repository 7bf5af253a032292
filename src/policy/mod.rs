//! YAML to immutable rules, and requests to the rules that apply. docs/policy.md is the reference.

mod descriptors;
mod domain;
mod facts;
mod lint;
mod load;
mod matching;
pub mod presets;
mod rules;
mod syntax;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use indexmap::IndexMap;

pub use self::descriptors::{Entry, Found, Tree, TreeLimit, UNITS};
pub use self::domain::{HeaderStyle, Layers};
pub use self::facts::{FactSource, Origin};
pub use self::load::LoadOptions;
pub use self::matching::{
    CallerName, Condition, Facts, IfMissing, KeySpec, Keyed, LABELS_IN_DOUBT, PathPattern, Request, Unmet,
    parse_address, push_address,
};
pub use self::rules::{
    AccountRule, ChallengeRule, ConcurrencyRule, Cost, Ending, LimitRule, LoginRule, Miss, Refuse, Response, Rule,
    Scope, SignupRule, Submitted, UnlockRule,
};
pub use self::syntax::{
    Kind, Node, Notice, Parsed, Severity, SourceFile, format_duration, format_period, parse_documents, parse_duration,
    read_sources,
};
use crate::limit::MAX_DURATION;

/// The JSON Schema of a policy, for editors. A test holds it to the loader.
pub const SCHEMA: &str = include_str!("policy.schema.json");

pub struct Domain {
    pub name: Arc<str>,
    pub file: String,
    pub layers: Layers,
    pub tree: Tree,
}

impl Domain {
    /// Of the layered rules, then of the descriptor rules.
    pub fn rule_names(&self) -> impl Iterator<Item = &str> {
        let in_tree = self.tree.limits().map(|limit| limit.shown_name(&self.name));
        self.layers.rules().map(|rule| rule.name.as_str()).chain(in_tree)
    }
}

#[derive(Default)]
pub struct Policy {
    domains: IndexMap<Box<[u8]>, Domain, foldhash::fast::RandomState>,
    /// Rules are numbered from 0 up to this.
    pub rule_count: u32,
    /// Warnings and notes.
    pub remarks: Vec<Notice>,
    /// The error to give where there is no Redis.
    pub needs_redis: Option<Notice>,
    is_awaited: bool,
}

impl Policy {
    /// Stands in until the first rules arrive. Every call fails meanwhile, so Envoy's failure mode decides.
    pub fn awaited() -> Self {
        Self { is_awaited: true, ..Self::default() }
    }

    pub fn is_awaited(&self) -> bool {
        self.is_awaited
    }

    pub fn domain(&self, name: &[u8]) -> Option<&Domain> {
        self.domains.get(name)
    }

    pub fn domains(&self) -> impl Iterator<Item = &Domain> {
        self.domains.values()
    }

    pub fn has_rule(&self, name: &str) -> bool {
        self.domains().any(|domain| domain.rule_names().any(|own| own == name))
    }

    /// Reads `domain/rule`, as rules are shown, unless that is itself a rule's name.
    pub fn split_rule_name<'a>(&self, name: &'a str) -> Option<(&str, &'a str)> {
        let mut splits = self.domains().filter_map(|it| Some((it, name.strip_prefix(&*it.name)?.strip_prefix('/')?)));
        let (domain, rule) = splits.find(|(domain, rule)| domain.rule_names().any(|own| own == *rule))?;
        (!self.has_rule(name)).then_some((&domain.name, rule))
    }

    /// For one process that sees every request and the end of every stream, but no real account.
    pub fn adapt_to_replay(&mut self) {
        self.needs_redis = None;
        for Domain { layers, .. } in self.domains.values_mut() {
            // No heartbeat is then needed, and no made-up account is kept for a month.
            layers.concurrency.all_mut().iter_mut().for_each(|ceiling| ceiling.ttl = MAX_DURATION);
            let accounts = layers.logins.all_mut().iter_mut().filter_map(|login| login.account.as_mut());
            accounts.for_each(|account| account.lockout.known_for = 0);
        }
    }
}
