//! One file's requests, in the order of its lines. A thread of its own parses them while the engine runs.

use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver};
use std::{thread, vec};

use super::columns::{Columns, Row};
use super::lines::Lines;
use super::wrappers::Unwrapper;
use super::{Format, LogFile, LogSettings, Reading, Record, Skip, json, text};

const BATCH_LINES: usize = 512;
/// So that long lines make short batches.
const BATCH_BYTES: usize = 1 << 20;
const BATCHES_AHEAD: usize = 2;

/// A line's number, and what it holds.
type Parsed = (u64, Result<Record<'static>, Skip>);

struct Batch {
    lines: Vec<Parsed>,
    /// What these lines showed of the log.
    found: Reading,
}

pub struct Reader {
    name: String,
    batches: Receiver<io::Result<Batch>>,
    batch: vec::IntoIter<Parsed>,
    line_number: u64,
}

impl Reader {
    pub fn open(
        LogFile { name, bytes }: LogFile,
        columns: &'static Columns,
        settings: LogSettings,
    ) -> io::Result<Self> {
        let (sender, batches) = mpsc::sync_channel(BATCHES_AHEAD);
        thread::Builder::new().spawn(move || {
            if let Err(error) = parse_file(bytes, columns, settings, |batch| sender.send(Ok(batch)).is_ok()) {
                _ = sender.send(Err(error));
            }
        })?;
        Ok(Self { name, batches, batch: vec::IntoIter::default(), line_number: 0 })
    }

    /// Nothing at the end of the file.
    pub fn read(&mut self, reading: &mut Reading) -> io::Result<Option<Record<'static>>> {
        loop {
            while let Some((number, record)) = self.batch.next() {
                (self.line_number, reading.lines) = (number, reading.lines + 1);
                match record {
                    Ok(record) => return Ok(Some(record)),
                    Err(cause) => self.skip(cause, reading),
                }
            }
            let failed =
                |cause: &dyn std::fmt::Display| io::Error::other(format!("cannot read {}: {cause}", self.name));
            let Batch { lines, found } =
                self.batches.recv().map_err(|error| failed(&error))?.map_err(|error| failed(&error))?;
            if lines.is_empty() {
                return Ok(None);
            }
            reading.absorb(found);
            self.batch = lines.into_iter();
        }
    }

    /// Notes why the latest line is left out.
    pub fn skip(&self, cause: Skip, reading: &mut Reading) {
        reading.skip(cause, &self.name, self.line_number);
    }
}

/// Hands over batches while they are taken. An empty one marks the end, so that a thread's death cannot pass for it.
fn parse_file(
    bytes: Box<dyn Read>,
    columns: &'static Columns,
    settings: LogSettings,
    take: impl Fn(Batch) -> bool,
) -> io::Result<()> {
    let (mut lines, mut unwrapper, mut has_requests) = (Lines::open(bytes)?, Unwrapper::default(), false);
    loop {
        let (mut batch, mut size) = (Batch { lines: Vec::with_capacity(BATCH_LINES), found: Reading::new(columns) }, 0);
        while batch.lines.len() < BATCH_LINES
            && size < BATCH_BYTES
            && let Some(line) = lines.read()?
        {
            let record = match line {
                Ok(line) => {
                    let text = unwrapper.unwrap(line.text).map(<[u8]>::trim_ascii);
                    let Some(text) = text.filter(|text| !text.is_empty()) else { continue };
                    size += text.len();
                    parse(text, columns, settings, &mut batch.found).map_err(|cause| match cause {
                        Skip::UnknownFormat | Skip::BadJson if !line.is_whole && has_requests => Skip::Cut,
                        cause => cause,
                    })
                }
                Err(cause) => Err(cause),
            };
            has_requests |= record.is_ok();
            batch.lines.push((lines.number, record));
        }
        let is_end = batch.lines.is_empty();
        if !take(batch) || is_end {
            return Ok(());
        }
    }
}

fn parse<'c>(
    line: &[u8],
    columns: &'c Columns,
    settings: LogSettings,
    reading: &mut Reading,
) -> Result<Record<'c>, Skip> {
    let repaired;
    let mut row = Row::new(columns);
    let (format, is_nginx) = if line.starts_with(b"{") {
        repaired = str::from_utf8(line).map_or_else(|_| String::from_utf8_lossy(line), Into::into);
        json::parse(&repaired, columns, &mut row).map(|is_nginx| (Format::Json, is_nginx))?
    } else {
        text::parse(line, &mut row).map(|format| (format, format == Format::Nginx))?
    };
    if settings.format.is_some_and(|only| only != format) {
        return Err(Skip::OtherFormat);
    }
    let record = Record::read(&row, (is_nginx, settings.trusted_hops), columns, reading)?;
    reading.formats.insert(format);
    Ok(record)
}
