//! What every kind of rule has.

use std::sync::Arc;

use super::Refuse;
use crate::limit::OnFailure;
use crate::policy::matching::{Condition, Request, Seen};
use crate::policy::syntax::{Fault, Fields, Node, Parsed, Position, Severity};

const KEYS: [&str; 8] = ["name", "when", "unless", "store", "on_store_failure", "shadow", "refuse", "ipv6_prefix"];

/// A file's defaults, and what reading its rules adds up to.
pub struct Context {
    pub domain: Arc<str>,
    pub ipv6_prefix: u8,
    pub on_store_failure: OnFailure,
    /// Rules are numbered across the whole policy.
    pub next_number: u32,
    pub remarks: Vec<(Severity, Fault)>,
    pub first_shared: Option<Position>,
}

impl Context {
    pub fn new(domain: &str, next_number: u32, on_store_failure: OnFailure) -> Self {
        Self {
            domain: domain.into(),
            ipv6_prefix: 64,
            on_store_failure,
            next_number,
            remarks: Vec::new(),
            first_shared: None,
        }
    }

    pub fn warn(&mut self, at: Position, message: impl Into<String>) {
        self.remarks.push((Severity::Warning, at.fault(message)));
    }

    pub fn take_number(&mut self) -> u32 {
        self.next_number += 1;
        self.next_number - 1
    }

    /// The settings that both a file and a rule may have.
    pub fn defaults_in(&self, fields: &Fields<'_>) -> Parsed<(u8, OnFailure)> {
        Ok((
            fields.or("ipv6_prefix", self.ipv6_prefix, |node| Ok(node.count(1..=128)? as u8))?,
            fields.or("on_store_failure", self.on_store_failure, |node| node.choice(&OnFailure::NAMES))?,
        ))
    }
}

pub struct Rule {
    pub domain: Arc<str>,
    pub name: String,
    pub number: u32,
    pub at: Position,
    pub when: Condition,
    pub unless: Option<Condition>,
    pub local: bool,
    pub on_store_failure: OnFailure,
    pub shadow: bool,
    pub refuse: Refuse,
    pub ipv6_prefix: u8,
}

impl Rule {
    /// Reads the common keys, and returns the map for the `own_keys` of the kind.
    pub fn read<'a>(
        node: &'a Node,
        what: &'a str,
        own_keys: &[&str],
        seen: Seen,
        context: &mut Context,
    ) -> Parsed<(Self, Fields<'a>)> {
        let fields = node.fields(what, &[&KEYS, own_keys].concat())?;
        let name = fields.required("name", "api")?.parse(parse_name)?;
        let mut when = fields.optional("when", |node| Condition::read(node, "`when`", seen))?.unwrap_or_default();
        if seen == Seen::ByAuthz {
            if when.paths.is_empty() {
                return Err(node.fault(format!("`{name}` names no path to defend: add `when: {{paths: [/login]}}`")));
            }
            if when.methods.is_empty() {
                when.methods.push("POST".into());
            }
        }
        let unless = fields.optional("unless", |node| Condition::read(node, "`unless`", seen))?;
        if let Some(unless) = &unless {
            if !unless.fields.is_empty() {
                return Err(unless
                    .at
                    .fault("a caller could add a field to escape the rule: use `when.fields` instead"));
            }
            if unless.covers(&when) {
                return Err(unless
                    .at
                    .fault(format!("`{name}` could never match, since `unless` covers all of `when`: narrow it")));
            }
        }
        let local = fields.optional("store", |node| node.choice(&[("local", true), ("shared", false)]))?;
        match local {
            Some(true) => fields.forbid("on_store_failure", "has no effect with `store: local`: remove one of them")?,
            Some(false) => context.first_shared = context.first_shared.or(fields.get("store").map(|node| node.at)),
            None => {}
        }
        let (ipv6_prefix, on_store_failure) = context.defaults_in(&fields)?;
        let rule = Self {
            domain: context.domain.clone(),
            name,
            number: context.take_number(),
            at: node.at,
            when,
            unless,
            local: local == Some(true),
            on_store_failure,
            shadow: fields.or("shadow", false, Node::flag)?,
            refuse: fields.or("refuse", Refuse::default(), |node| Refuse::read(node, seen))?,
            ipv6_prefix,
        };
        Ok((rule, fields))
    }

    pub fn applies_to(&self, request: &Request<'_>) -> bool {
        self.when.matches(request) && !self.is_lifted_for(request)
    }

    pub fn is_lifted_for(&self, request: &Request<'_>) -> bool {
        // A caller on a paid plan must not fall under the free plan's rule for an encoded slash.
        let lifts =
            |unless: &Condition| if unless.goes_by_path() { unless.excuses(request) } else { unless.matches(request) };
        self.unless.as_ref().is_some_and(lifts)
    }
}

/// Names go into headers, metrics and logs as they are.
pub fn parse_name(text: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || " -_.:/".contains(c);
    if text.len() <= 100 && text.chars().all(is_plain) {
        Ok(text.trim().to_owned())
    } else {
        Err(format!("`{text}` will not do as a name: use up to 100 ASCII letters, digits, spaces and - _ . : /"))
    }
}
