//! One logged request, kept small, since many wait to be put in order.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::sync::Arc;

use smallvec::SmallVec;

use super::columns::{Columns, Field, OF_TOKEN, Row, Wanted};
use super::text::split_once;
use super::time::{number, parse_time};
use super::{Reading, Skip};
use crate::clock::{DAY, Millis};
use crate::policy::{Facts, parse_address};

const LONGEST: Millis = 30 * DAY;
/// Envoy logs an open stream at intervals, and no interval in use is shorter.
const SHORTEST_REPEATED: Millis = 500;

/// Facts with their values end to end.
pub struct Packed<'c> {
    ends: Box<[(&'c str, usize)]>,
    values: Box<[u8]>,
}

impl<'c> Packed<'c> {
    fn new(facts: &[(&'c str, &[u8])]) -> Self {
        let mut values = Vec::with_capacity(facts.iter().map(|(_, value)| value.len()).sum());
        let add = |&(name, value): &(&'c str, &[u8])| {
            values.extend_from_slice(value);
            (name, values.len())
        };
        Self { ends: facts.iter().map(add).collect(), values: values.into() }
    }

    /// As the entries of a descriptor, after `first`.
    pub fn after<'a>(&'a self, first: &[(&'a [u8], &'a [u8])]) -> Facts<'a> {
        let mut facts = Vec::with_capacity(first.len() + self.ends.len());
        facts.extend_from_slice(first);
        let mut start = 0;
        for &(name, end) in &self.ends {
            facts.push((name.as_bytes(), &self.values[start..end]));
            start = end;
        }
        facts
    }

    pub fn has(&self, fact: &str) -> bool {
        self.ends.iter().any(|(name, _)| *name == fact)
    }

    fn size(&self) -> usize {
        size_of_val(&*self.ends) + self.values.len()
    }
}

pub struct Answer<'c> {
    pub status: Option<u16>,
    pub duration: Millis,
    /// A limiter gave this answer, not the application.
    pub was_refused: bool,
    /// A fact is empty where the line has a place for it, and nothing in it.
    pub facts: Packed<'c>,
}

pub struct Record<'c> {
    pub start: Millis,
    pub facts: Packed<'c>,
    /// A later line about the same stream replaces it.
    pub(super) answer: RefCell<Arc<Answer<'c>>>,
    /// The same in every line about one long stream.
    pub(super) stream: Option<u64>,
}

impl<'c> Record<'c> {
    pub(super) fn read(
        row: &Row<'_>,
        (is_nginx, trusted_hops): (bool, Option<usize>),
        columns: &'c Columns,
        reading: &mut Reading,
    ) -> Result<Self, Skip> {
        let start = row.get(Field::Time).and_then(parse_time).ok_or(Skip::NoTime)?;
        row.get(Field::Method).and(row.get(Field::Path)).ok_or(Skip::NotHttp)?;
        let status = row.get(Field::Status).and_then(number).map(|status| status as u16);
        let duration = row.get(Field::Duration).and_then(number).map(|duration| LONGEST.min(duration as Millis));
        let address = client_of(row, is_nginx, trusted_hops);
        let has_address = address.is_some();

        let mut seen = |column: usize, is_there: bool| reading.seen[column] |= is_there;
        seen(Field::Status as usize, status.is_some());
        seen(Field::Duration as usize, duration.is_some());
        seen(Field::Address as usize, has_address);
        let mut facts: SmallVec<[(&str, &[u8]); 12]> = address.map(|text| ("ip", text)).into_iter().collect();
        for wanted in &columns.of_request {
            if let Some(value) = value_of(wanted, row).filter(|value| !value.is_empty()) {
                seen(wanted.columns[0], true);
                facts.push((&wanted.fact, value));
            }
        }
        if status == Some(101) && row.get(Field::Upgrade).is_none() {
            facts.push(("upgrade", b"true"));
        }
        seen(Field::Upgrade as usize, row.at(Field::Upgrade as usize).is_some());
        let mut of_response: SmallVec<[(&str, &[u8]); 4]> = SmallVec::new();
        for wanted in &columns.of_response {
            if let Some(value) = value_of(wanted, row) {
                seen(wanted.columns[0], true);
                of_response.push((&wanted.fact, value));
            }
        }
        reading.has_milliseconds |= start % 1_000 != 0;

        let duration = duration.unwrap_or(0);
        let id = row.get(Field::RequestId).filter(|_| duration >= SHORTEST_REPEATED);
        let answer =
            Answer { status, duration, was_refused: was_refused(row, status), facts: Packed::new(&of_response) };
        Ok(Self {
            start,
            stream: id.map(|id| foldhash::quality::FixedState::default().hash_one((start, id, address))),
            facts: Packed::new(&facts),
            answer: Arc::new(answer).into(),
        })
    }

    pub fn answer(&self) -> Arc<Answer<'c>> {
        self.answer.borrow().clone()
    }

    pub fn end(&self) -> Millis {
        self.start + self.answer.borrow().duration
    }

    /// Without the answer's facts, which can change.
    pub(super) fn size(&self) -> usize {
        size_of::<Self>() + size_of::<Answer<'_>>() + self.facts.size()
    }
}

impl Reading {
    /// Whether some line had this fact or field. `caller` stands for any fact of a token.
    pub fn has(&self, fact: &str, columns: &Columns) -> bool {
        match fact {
            "caller" => OF_TOKEN.iter().any(|fact| self.has(fact, columns)),
            fact => columns.find(fact).is_some_and(|(column, _)| self.seen[column]),
        }
    }
}

fn value_of<'r>(wanted: &Wanted, row: &'r Row<'_>) -> Option<&'r [u8]> {
    let logged = wanted.columns.iter().filter_map(|&column| row.at(column)).min_by_key(|value| value.is_empty());
    logged.or_else(|| {
        let name = wanted.parameter.as_ref()?;
        let (_, query) = split_once(row.get(Field::Path)?, b"?")?;
        query.split(|&byte| byte == b'&').find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    })
}

/// Counts from the right, since a caller writes the left of X-Forwarded-For. As in Envoy, the peer stands in for an
/// entry that is missing or no address.
fn client_of<'r>(row: &'r Row<'_>, is_nginx: bool, trusted_hops: Option<usize>) -> Option<&'r [u8]> {
    let is_address = |text: &&[u8]| parse_address(text).is_some_and(|address| !address.is_unspecified());
    let logged = || row.get(Field::Address).filter(is_address);
    let forwarded = |hops| row.get(Field::Forwarded)?.rsplit(|&byte| byte == b',').nth(hops).filter(is_address);
    // Envoy logs the header with its peer added; nginx logs it as it came.
    match (is_nginx, trusted_hops) {
        (true, hops) => hops.and_then(|hops| forwarded(hops.checked_sub(1)?)).or_else(logged),
        (_, Some(hops)) => forwarded(hops).or_else(|| forwarded(0)).or_else(logged),
        (_, None) => logged().or_else(|| forwarded(0)),
    }
}

fn was_refused(row: &Row<'_>, status: Option<u16>) -> bool {
    let Some(flags) = row.at(Field::Flags as usize) else {
        let by_details = |details: &[u8]| details.ends_with(b"_rate_limited") || details.starts_with(b"ext_authz_");
        return row.get(Field::Details).map_or(status == Some(429), by_details);
    };
    flags
        .split(|&byte| byte == b',')
        .any(|flag| matches!(flag, b"RL" | b"UAEX" | b"RateLimited" | b"UnauthorizedExternalService"))
}
