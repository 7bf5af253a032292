//! What is taken from a line: the fields that every replay needs, and the facts that the policies name.

use std::borrow::Cow;
use std::collections::HashMap;

use smallvec::{SmallVec, smallvec};

use crate::policy::{Cost, Layers, Origin};

/// The first columns, in the order of `KEYS`.
#[derive(Clone, Copy)]
pub enum Field {
    Time,
    Method,
    Path,
    Host,
    Address,
    Forwarded,
    Status,
    Flags,
    Details,
    Duration,
    RequestId,
    UserAgent,
    Subject,
    Upgrade,
}

/// Each field's keys in JSON, the most trusted first.
const KEYS: [&[&str]; 14] = [
    &["start_time", "timestamp", "time", "ts", "time_iso8601", "time_local"],
    &["method", "request_method", "http_method"],
    &["path", "x_envoy_origin_path", "x_envoy_original_path", "request_path", "request_uri", "uri", "url"],
    &["authority", "host", "http_host"],
    &[
        "ip",
        "downstream_remote_address",
        "downstream_remote_address_without_port",
        "remote_address",
        "client_ip",
        "remote_addr",
    ],
    &["x_forwarded_for", "forwarded_for", "xff", "http_x_forwarded_for"],
    &["response_code", "status", "status_code"],
    &["response_flags"],
    &["response_code_details"],
    &["duration", "duration_ms"],
    &["request_id", "x_request_id"],
    &["user_agent", "http_user_agent"],
    &["subject", "remote_user"],
    &["upgrade"],
];

/// Any of these makes a caller authenticated, so they matter even to a policy that names none.
pub const OF_TOKEN: [&str; 3] = ["identity", "subject", "issuer"];

/// A fact, and where a line may have it.
pub struct Wanted {
    pub fact: String,
    pub columns: SmallVec<[usize; 2]>,
    /// The parameter of the query that it comes from.
    pub parameter: Option<String>,
}

pub struct Columns {
    /// To the column, and the key's rank among that column's.
    by_key: HashMap<Box<[u8]>, (usize, u8), foldhash::fast::RandomState>,
    pub(super) count: usize,
    /// Beside the address, which takes more than a look-up.
    pub(super) of_request: Vec<Wanted>,
    pub(super) of_response: Vec<Wanted>,
}

/// `:authority`, `@timestamp` and `User-Agent` are as good as `authority`, `timestamp` and `user_agent`.
fn normal_key(key: &str) -> SmallVec<[u8; 64]> {
    let plain = |byte: u8| if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() };
    key.trim_start_matches([':', '@']).bytes().map(plain).collect()
}

impl Columns {
    pub fn for_policies<'a>(policies: impl IntoIterator<Item = &'a Layers>) -> Self {
        let ranked = |(column, keys): (usize, &'static [&str])| {
            keys.iter().zip(0..).map(move |(key, rank)| (key.as_bytes().into(), (column, rank)))
        };
        let by_key = KEYS.into_iter().enumerate().flat_map(ranked).collect();
        let mut columns = Self { by_key, count: KEYS.len(), of_request: Vec::new(), of_response: Vec::new() };
        for layers in policies {
            columns.want_for(layers);
        }
        columns
    }

    fn want_for(&mut self, layers: &Layers) {
        let keys = layers.keyed_rules().flat_map(|(_, key)| &key.facts).map(String::as_str);
        let compared = layers.conditions().flat_map(|condition| condition.facts_read());
        let always = ["method", "path", "host"].into_iter().chain(OF_TOKEN);
        for fact in always.chain(keys).chain(compared).filter(|fact| !matches!(*fact, "ip" | "principal")) {
            self.want(fact, false, layers);
        }
        for limit in layers.limits.all() {
            if let Cost::Fact(fact) = &limit.cost {
                self.want(fact, limit.charge_after, layers);
            }
        }
        if !layers.logins.all().is_empty() || !layers.signups.all().is_empty() {
            ["location", "cookies", "result"].into_iter().for_each(|fact| self.want(fact, true, layers));
        }
    }

    fn want(&mut self, fact: &str, is_of_response: bool, layers: &Layers) {
        let source = layers.facts.iter().find(|source| source.fact == fact);
        let named = |origin| source.filter(|source| source.origin == origin).map(|source| &source.name);
        let header = named(if is_of_response { Origin::ResponseHeader } else { Origin::Header });
        let mut columns: SmallVec<_> = smallvec![self.column_for(fact)];
        columns.extend(header.map(|name| self.column_for(name)));
        let list = if is_of_response { &mut self.of_response } else { &mut self.of_request };
        if list.iter().all(|wanted| wanted.fact != fact) {
            list.push(Wanted { fact: fact.into(), columns, parameter: named(Origin::Query).cloned() });
        }
    }

    fn column_for(&mut self, key: &str) -> usize {
        let (column, _) = *self.by_key.entry(normal_key(key).as_slice().into()).or_insert((self.count, 0));
        self.count = self.count.max(column + 1);
        column
    }

    pub(super) fn find(&self, key: &str) -> Option<(usize, u8)> {
        self.by_key.get(&normal_key(key)[..]).copied()
    }
}

/// A value, after the rank of its key.
type Ranked<'a> = (u8, Cow<'a, [u8]>);

/// One line's values, by column.
pub struct Row<'a>(SmallVec<[Option<Ranked<'a>>; 24]>);

impl<'a> Row<'a> {
    pub fn new(columns: &Columns) -> Self {
        Self(smallvec![None; columns.count])
    }

    pub fn set(&mut self, field: Field, value: impl Into<Cow<'a, [u8]>>) {
        self.offer((field as usize, 0), value.into());
    }

    /// Proxies write `-` for nothing. A value beats none, and then the better key wins.
    pub fn offer(&mut self, (column, rank): (usize, u8), value: Cow<'a, [u8]>) {
        let (rank, value) = if matches!(&*value, b"" | b"-") { (u8::MAX, Cow::default()) } else { (rank, value) };
        if self.0[column].as_ref().is_none_or(|(held, _)| rank < *held) {
            self.0[column] = Some((rank, value));
        }
    }

    pub fn get(&self, field: Field) -> Option<&[u8]> {
        self.at(field as usize).filter(|value| !value.is_empty())
    }

    /// Empty where the line has a place for the column, and nothing in it.
    pub fn at(&self, column: usize) -> Option<&[u8]> {
        self.0[column].as_ref().map(|(_, value)| &**value)
    }
}
