//! Finds the few rules that can match a request, so that ten thousand cost about as much as ten.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::{Condition, Request};

/// Up to here, trying each rule is quicker than a look-up.
const SCANNED: usize = 8;

type Postings = HashMap<Box<[u8]>, Vec<u32>, foldhash::fast::RandomState>;

/// Each item is filed under one thing that it needs: a fact's value, else a path prefix.
pub struct Indexed<T> {
    items: Vec<T>,
    by_fact: Vec<(String, Postings)>,
    by_prefix: Postings,
    longest_prefix: usize,
    unfiled: Vec<u32>,
}

impl<T> Indexed<T> {
    pub fn new(items: Vec<T>, condition_of: impl Fn(&T) -> &Condition) -> Self {
        // Of the things that an item needs, the one that the fewest others need selects best.
        let mut demand: HashMap<(&str, &[u8]), usize> = HashMap::new();
        for need in items.iter().flat_map(|item| needs(condition_of(item))).flatten() {
            *demand.entry(need).or_default() += 1;
        }
        let (mut filed, mut unfiled) = (HashMap::<String, Postings>::new(), Vec::new());
        for (number, item) in (0..).zip(&items) {
            let choices = needs(condition_of(item)).filter(|_| items.len() > SCANNED);
            match choices.min_by_key(|any_of| any_of.iter().map(|need| demand[need]).max()) {
                None => unfiled.push(number),
                Some(any_of) => any_of.into_iter().for_each(|(fact, value)| {
                    filed.entry(fact.to_owned()).or_default().entry(value.into()).or_default().push(number);
                }),
            }
        }
        let by_prefix = filed.remove("path").unwrap_or_default();
        let longest_prefix = by_prefix.keys().map(|prefix| prefix.len()).max().unwrap_or(0);
        Self { items, by_fact: filed.into_iter().collect(), by_prefix, longest_prefix, unfiled }
    }

    pub fn all(&self) -> &[T] {
        &self.items
    }

    /// Their conditions must stay as they are.
    pub(in crate::policy) fn all_mut(&mut self) -> &mut [T] {
        &mut self.items
    }

    /// Every item that matches, and perhaps a few that do not, in the policy's order.
    pub fn candidates<'a>(&'a self, request: &Request<'_>) -> impl Iterator<Item = &'a T> + use<'a, T> {
        let mut found = SmallVec::<[u32; 16]>::from_slice(&self.unfiled);
        if self.unfiled.len() < self.items.len() {
            let mut look_up =
                |postings: &Postings, value: &[u8]| found.extend(postings.get(value).into_iter().flatten().copied());
            for (fact, postings) in &self.by_fact {
                match fact.as_str() {
                    "label" => request.labels().for_each(|label| look_up(postings, label)),
                    fact => request.fact(fact).into_iter().for_each(|value| look_up(postings, &value)),
                }
            }
            for path in request.path.iter().flat_map(|path| path.readings()) {
                let ends =
                    (0..=path.len().min(self.longest_prefix)).filter(|&end| path.get(end).is_none_or(|&b| b == b'/'));
                ends.for_each(|end| look_up(&self.by_prefix, &path[..end]));
            }
            found.sort_unstable();
            found.dedup();
        }
        found.into_iter().map(|number| &self.items[number as usize])
    }
}

/// Lists of (fact, value), of each of which a matching request has at least one.
fn needs(condition: &Condition) -> impl Iterator<Item = Vec<(&str, &[u8])>> {
    let exact = condition.facts.iter().filter(|values| values.globs.is_empty());
    let facts = exact.map(|values| values.exact.iter().map(|value| (values.fact.as_str(), &**value)).collect());
    let prefixes: Vec<_> = condition.paths.iter().map(|pattern| ("path", pattern.prefix())).collect();
    facts.chain([prefixes]).filter(|any_of: &Vec<_>| !any_of.is_empty())
}
