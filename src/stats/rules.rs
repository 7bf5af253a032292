//! Counters for each rule and unknown domain. Callers choose some of these names, so their number is capped.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;
use regex::{Captures, Regex};

use super::Totals;
use crate::engine::Hits;

const PREFIX: &str = "ratelimit.service.rate_limit";
/// A longer path is counted as overflow, which bounds memory and keeps a statsd line within a datagram.
const MAX_PATH: usize = 512;
const COUNTERS: [&str; 8] = [
    "total_hits",
    "within_limit",
    "near_limit",
    "over_limit",
    "over_limit_with_local_cache",
    "shadow_mode",
    "total_negative_hits",
    "domain_not_found",
];

type Path = Box<[u8]>;

struct Series {
    name: String,
    counters: [AtomicU64; COUNTERS.len()],
}

impl Series {
    fn new(path: &[u8]) -> Self {
        Self { name: sanitised(path), counters: Default::default() }
    }

    fn add(&self, amounts: [u64; COUNTERS.len()]) {
        for (counter, amount) in self.counters.iter().zip(amounts).filter(|(_, amount)| *amount > 0) {
            counter.fetch_add(amount, Ordering::Relaxed);
        }
    }
}

#[derive(Default)]
struct Table {
    series: HashMap<Path, Series>,
    /// The paths that the policy spells out.
    favoured: HashSet<Path>,
    /// How many of the series were not among those.
    others: usize,
}

pub struct RuleTable {
    max_series: usize,
    table: RwLock<Table>,
    rule_overflow: Series,
    domain_overflow: Series,
}

impl RuleTable {
    pub fn new(max_series: usize) -> Self {
        Self {
            max_series,
            table: RwLock::default(),
            rule_overflow: Series::new(b"_overflow._overflow"),
            domain_overflow: Series::new(b"_overflow"),
        }
    }

    pub fn favour(&self, paths: HashSet<Path>) {
        self.table.write().favoured = paths;
    }

    pub fn hits(&self, path: &[u8], hits: &Hits) {
        let Hits { total, within_limit, near_limit, over_limit, over_limit_with_local_cache, shadow_mode, negative } =
            *hits;
        let amounts =
            [total, within_limit, near_limit, over_limit, over_limit_with_local_cache, shadow_mode, negative, 0];
        self.add(path, amounts, &self.rule_overflow);
    }

    pub fn unknown_domain(&self, domain: &[u8]) {
        self.add(domain, [0, 0, 0, 0, 0, 0, 0, 1], &self.domain_overflow);
    }

    pub fn add_to(&self, totals: &mut Totals) {
        let table = self.table.read();
        for series in table.series.values().chain([&self.rule_overflow, &self.domain_overflow]) {
            let counts = series.counters.iter().map(|counter| counter.load(Ordering::Relaxed));
            for (counter, count) in COUNTERS.iter().zip(counts).filter(|(_, count)| *count > 0) {
                // Two paths can have one sanitised name.
                let total = totals.entry(format!("{PREFIX}.{}.{counter}", series.name)).or_default();
                *total = total.wrapping_add(count);
            }
        }
    }

    fn add(&self, path: &[u8], amounts: [u64; COUNTERS.len()], overflow: &Series) {
        {
            let table = self.table.read();
            match table.series.get(path) {
                Some(series) => return series.add(amounts),
                None if !self.has_room(&table, path) => return overflow.add(amounts),
                None => {}
            }
        }
        let mut table = self.table.write();
        if !table.series.contains_key(path) && self.has_room(&table, path) {
            table.others += usize::from(!table.favoured.contains(path));
            table.series.insert(path.into(), Series::new(path));
        }
        table.series.get(path).unwrap_or(overflow).add(amounts);
    }

    /// A quarter of the room is kept for the policy's own paths, so that callers cannot crowd them out.
    fn has_room(&self, table: &Table, path: &[u8]) -> bool {
        path.len() <= MAX_PATH
            && table.series.len() < self.max_series
            && (table.others < self.max_series - self.max_series / 4 || table.favoured.contains(path))
    }
}

/// Without what statsd reads as syntax, and without the dots of IPv4 addresses, which would read as levels.
fn sanitised(path: &[u8]) -> String {
    static IPV4: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[0-9]{1,3}(\.[0-9]{1,3}){3}").expect("the pattern is valid"));
    let is_syntax = |c: char| c.is_control() || matches!(c, ':' | '|' | char::REPLACEMENT_CHARACTER);
    let text = String::from_utf8_lossy(path).replace(is_syntax, "_");
    IPV4.replace_all(&text, |address: &Captures| address[0].replace('.', "_")).into_owned()
}
