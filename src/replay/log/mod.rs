//! From access logs, as people save them, to requests in the order in which they began.

mod columns;
mod json;
mod lines;
mod order;
mod reader;
mod record;
mod text;
mod time;
mod wrappers;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use serde::Serialize;

pub use self::columns::Columns;
pub use self::order::Timeline;
pub use self::record::Record;
pub use self::time::format_time;
use crate::clock::Millis;

pub struct LogFile {
    pub name: String,
    pub bytes: Box<dyn Read + Send>,
}

#[derive(Clone, Copy)]
pub struct LogSettings {
    /// Without one, each line's own shape tells.
    pub format: Option<Format>,
    /// Without it, the address that the proxy logged is believed.
    pub trusted_hops: Option<usize>,
    /// How far out of order a line may be.
    pub reorder: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Envoy,
    Istio,
    Json,
    Nginx,
}

impl Format {
    pub const ALL: [Self; 4] = [Self::Envoy, Self::Istio, Self::Json, Self::Nginx];

    pub fn name(self) -> &'static str {
        ["envoy", "istio", "json", "nginx"][self as usize]
    }
}

/// Why a line is not replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Skip {
    UnknownFormat,
    OtherFormat,
    BadJson,
    NoTime,
    NoRequest,
    SurplusFields,
    TooLong,
    Cut,
    TooLate,
    NotHttp,
    ProxyMessage,
    Repeated,
}

impl Skip {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::UnknownFormat => "not Envoy's or Istio's default format, JSON, or nginx's combined format",
            Self::OtherFormat => "not in the format that --format names",
            Self::BadJson => "not one whole JSON object: put each on a line of its own, as `jq -c` does",
            Self::NoTime => "no time that can be read: log %START_TIME%, in JSON as `start_time`",
            Self::NoRequest => "no method or no path: log them as `method` and `path`",
            Self::SurplusFields => "more quoted fields than the format has, as when a header holds quotes: log in JSON",
            Self::TooLong => "longer than 1 MiB",
            Self::Cut => "the file ends in the middle",
            Self::TooLate => "too far out of order: give each proxy's log as a file of its own, or raise --reorder",
            Self::NotHttp => "a TCP connection, or a request that the proxy could not parse",
            Self::ProxyMessage => "the proxy's own message",
            Self::Repeated => "a further line about a stream that was still open",
        }
    }
}

#[derive(Serialize)]
pub struct Skipped {
    pub lines: u64,
    pub first_file: String,
    pub first_line: u64,
    pub explanation: &'static str,
}

/// What reading has found so far.
#[derive(Default, Serialize)]
pub struct Reading {
    /// Those that are not blank.
    pub lines: u64,
    pub formats: BTreeSet<Format>,
    pub skipped: BTreeMap<Skip, Skipped>,
    /// The `--reorder` that would have left no line too late.
    pub reorder_needed_ms: Option<Millis>,
    /// Some time was finer than a second.
    pub has_milliseconds: bool,
    /// For each column, whether some line had it.
    #[serde(skip)]
    seen: Vec<bool>,
}

impl Reading {
    fn new(columns: &Columns) -> Self {
        Self { seen: vec![false; columns.count], ..Self::default() }
    }

    /// Takes over what parsing has found. Lines are counted as they are put in order.
    fn absorb(&mut self, found: Self) {
        self.formats.extend(found.formats);
        self.has_milliseconds |= found.has_milliseconds;
        self.seen.iter_mut().zip(found.seen).for_each(|(seen, found)| *seen |= found);
    }

    fn skip(&mut self, cause: Skip, file: &str, line: u64) {
        let first =
            || Skipped { lines: 0, first_file: file.into(), first_line: line, explanation: cause.explanation() };
        self.skipped.entry(cause).or_insert_with(first).lines += 1;
    }
}
