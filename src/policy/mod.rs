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
}
