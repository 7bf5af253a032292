//! `descriptors`: envoyproxy/ratelimit's tree of rules.

mod read;
mod scalars;

use std::collections::HashMap;

use smallvec::SmallVec;
use wildcard::Wildcard;

pub use self::read::{is_reference_file, split_document};
use super::HeaderStyle;
use super::syntax::Position;
use crate::clock::{DAY, HOUR, MINUTE, SECOND};
use crate::limit::{OnFailure, Period, Quota};

/// The reference's units. Its month and year ignore the calendar.
pub const UNITS: [(&str, Period); 7] = [
    ("SECOND", Period::Every(SECOND)),
    ("MINUTE", Period::Every(MINUTE)),
    ("HOUR", Period::Every(HOUR)),
    ("DAY", Period::Every(DAY)),
    ("WEEK", Period::Every(7 * DAY)),
    ("MONTH", Period::Every(30 * DAY)),
    ("YEAR", Period::Every(365 * DAY)),
];

pub type Entry<'a> = (&'a [u8], &'a [u8]);

pub struct TreeLimit {
    /// `domain.key_value.key`.
    pub path: String,
    /// Empty if it has none.
    pub name: String,
    pub number: u32,
    /// None for `unlimited`.
    pub quotas: Vec<Quota>,
    pub replaces: Vec<String>,
    pub shadow: bool,
    pub quota_mode: bool,
    pub metadata: serde_json::Map<String, serde_json::Value>,
    detailed_metric: bool,
}

impl TreeLimit {
    /// Its name, else its path below the domain.
    pub fn shown_name(&self, domain: &str) -> &str {
        if self.name.is_empty() { &self.path[domain.len() + 1..] } else { &self.name }
    }

    pub fn unit_name(&self) -> &'static str {
        let period = self.quotas.first().map(|quota| quota.period);
        UNITS.iter().find(|(_, unit)| Some(*unit) == period).map_or("UNKNOWN", |(name, _)| name)
    }

    pub fn requests_per_unit(&self) -> u32 {
        self.quotas.first().map_or(0, |quota| quota.limit)
    }
}

struct Branch {
    /// `key`, or `key_value`.
    name: String,
    at: Position,
    limit: Option<TreeLimit>,
    below: Level,
    share_threshold: bool,
    value_to_metric: bool,
}

#[derive(Default)]
struct Level {
    branches: Vec<Branch>,
    by_name: HashMap<Box<[u8]>, usize, foldhash::fast::RandomState>,
    /// In the order of declaration, which decides between them.
    wildcards: Vec<(Wildcard<'static>, usize)>,
}

/// How an entry found its branch.
#[derive(Clone, Copy, PartialEq)]
enum Fit {
    Value,
    Wildcard,
    Key,
}

impl Level {
    fn find(&self, (key, value): Entry<'_>) -> Option<(&Branch, Fit)> {
        // The reference looks up the joined text, so (a, b_c) also finds the rule (a_b, c).
        let mut joined = SmallVec::<[u8; 128]>::from_slice(key);
        joined.push(b'_');
        joined.extend_from_slice(value);
        let exact = self.by_name.get(&joined[..]).map(|index| (*index, Fit::Value));
        let wild = || self.wildcards.iter().find(|(glob, _)| glob.is_match(&joined)).map(|(_, i)| (*i, Fit::Wildcard));
        let (index, fit) = exact.or_else(wild).or_else(|| self.by_name.get(key).map(|index| (*index, Fit::Key)))?;
        Some((&self.branches[index], fit))
    }
}

#[derive(Default)]
pub struct Tree {
    top: Level,
    /// `counting: exact`: edgeward's counting and keys, not the reference's.
    pub is_exact: bool,
    pub on_store_failure: OnFailure,
    /// Only where the file asks for headers.
    pub headers: Option<HeaderStyle>,
    /// The rule number under which overrides are counted.
    pub override_number: u32,
}

/// The way of one descriptor through the tree.
pub struct Found<'a> {
    pub limit: &'a TreeLimit,
    way: SmallVec<[(&'a Branch, Fit); 4]>,
}

impl Tree {
    /// Takes one level for each entry and never goes back. Only the last branch's limit counts.
    pub fn find(&self, entries: &[Entry<'_>]) -> Option<Found<'_>> {
        let (mut level, mut way) = (&self.top, SmallVec::new());
        for entry in entries {
            let (branch, fit) = level.find(*entry)?;
            way.push((branch, fit));
            level = &branch.below;
        }
        let (last, _): &(&Branch, Fit) = way.last()?;
        Some(Found { limit: last.limit.as_ref()?, way })
    }

    pub fn limits(&self) -> impl Iterator<Item = &TreeLimit> {
        let mut ahead: Vec<&Branch> = self.top.branches.iter().rev().collect();
        let branches = std::iter::from_fn(move || {
            let branch = ahead.pop()?;
            ahead.extend(branch.below.branches.iter().rev());
            Some(branch)
        });
        branches.filter_map(|branch| branch.limit.as_ref())
    }
}

impl Branch {
    fn pattern_for(&self, key: &[u8]) -> &[u8] {
        let name = self.name.as_bytes();
        name.strip_prefix(key).and_then(|rest| rest.strip_prefix(b"_")).unwrap_or(name)
    }
}

impl<'a> Found<'a> {
    /// The entries as they are counted: with `share_threshold`, the pattern stands for the value.
    pub fn counted<'e>(&'e self, entries: &'e [Entry<'e>]) -> impl Iterator<Item = Entry<'e>> {
        entries.iter().zip(&self.way).map(|(&(key, value), (branch, fit))| match fit {
            Fit::Wildcard if branch.share_threshold => (key, branch.pattern_for(key)),
            _ => (key, value),
        })
    }

    /// The entries as the reference names its statistics.
    pub fn in_metrics<'e>(&'e self, entries: &'e [Entry<'e>]) -> impl Iterator<Item = Entry<'e>> {
        self.counted(entries).zip(&self.way).map(|((key, value), (branch, fit))| match fit {
            _ if self.limit.detailed_metric || branch.value_to_metric => (key, value),
            Fit::Value => (key, value),
            Fit::Wildcard => (key, branch.pattern_for(key)),
            Fit::Key => (key, &b""[..]),
        })
    }
}
