//! Puts requests in the order in which they began. Envoy stamps a line with the start, and writes it at the end.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::rc::Rc;

use super::reader::Reader;
use super::{Columns, LogFile, LogSettings, Reading, Record, Skip};
use crate::clock::{MINUTE, Millis};

/// For all files together. Beyond it the window narrows.
const MAX_HELD_BYTES: usize = 256 << 20;

const LATEST_LINES: usize = 15;

/// One file, read ahead by the window.
struct Sorted {
    reader: Reader,
    /// By start, then by arrival.
    held: BTreeMap<(Millis, u64), Rc<Record<'static>>>,
    held_bytes: usize,
    max_bytes: usize,
    window: Millis,
    latest_starts: VecDeque<Millis>,
    /// Their median, so that a few wrong dates spoil no other line.
    read_up_to: Millis,
    given_up_to: Millis,
    has_ended: bool,
    /// Long streams, of which more lines may come.
    streams: HashMap<u64, Rc<Record<'static>>, foldhash::fast::RandomState>,
}

impl Sorted {
    fn next(&mut self, reading: &mut Reading) -> io::Result<Option<Rc<Record<'static>>>> {
        while !self.has_ended && !self.is_first_due() {
            match self.reader.read(reading)? {
                Some(record) => self.hold(record, reading),
                None => self.has_ended = true,
            }
        }
        let Some((_, record)) = self.held.pop_first() else { return Ok(None) };
        (self.given_up_to, self.held_bytes) = (record.start, self.held_bytes - record.size());
        Ok(Some(record))
    }

    fn is_first_due(&self) -> bool {
        let is_due = |(&(start, _), _)| start + self.window < self.read_up_to || self.held_bytes > self.max_bytes;
        self.held.first_key_value().is_some_and(is_due)
    }

    fn advance_by(&mut self, start: Millis) {
        self.latest_starts.truncate(LATEST_LINES - 1);
        self.latest_starts.push_front(start);
        let mut starts = [0; LATEST_LINES];
        starts.iter_mut().zip(&self.latest_starts).for_each(|(place, start)| *place = *start);
        self.read_up_to = *starts.select_nth_unstable(LATEST_LINES / 2).1;
    }

    fn hold(&mut self, record: Record<'static>, reading: &mut Reading) {
        if let Some(earlier) = record.stream.and_then(|stream| self.streams.get(&stream)) {
            earlier.answer.replace(record.answer.into_inner());
            return self.reader.skip(Skip::Repeated, reading);
        }
        if record.start < self.given_up_to {
            let behind = self.read_up_to.max(self.given_up_to) - record.start;
            reading.reorder_needed_ms = reading.reorder_needed_ms.max(Some(behind));
            return self.reader.skip(Skip::TooLate, reading);
        }
        let record = Rc::new(record);
        if let Some(stream) = record.stream {
            if self.streams.len() == self.streams.capacity() {
                self.streams.retain(|_, stream| stream.end() + MINUTE >= self.given_up_to);
                self.streams.reserve(self.streams.len());
            }
            self.streams.insert(stream, record.clone());
        }
        self.advance_by(record.start);
        self.held_bytes += record.size();
        self.held.insert((record.start, reading.lines), record);
    }
}

/// Several files as one, whether they follow each other or come from proxies that ran side by side.
pub struct Timeline {
    files: Vec<Sorted>,
    /// The next request of each file, by its start and the file's index.
    heads: BTreeMap<(Millis, usize), Rc<Record<'static>>>,
    pub reading: Reading,
}

impl Timeline {
    pub fn open(logs: Vec<LogFile>, columns: &'static Columns, settings: LogSettings) -> io::Result<Self> {
        let max_bytes = MAX_HELD_BYTES / logs.len().max(1);
        let sorted = |log| {
            Ok(Sorted {
                reader: Reader::open(log, columns, settings)?,
                held: BTreeMap::new(),
                held_bytes: 0,
                max_bytes,
                window: settings.reorder,
                latest_starts: VecDeque::new(),
                read_up_to: 0,
                given_up_to: 0,
                has_ended: false,
                streams: HashMap::default(),
            })
        };
        let files = logs.into_iter().map(sorted).collect::<io::Result<_>>()?;
        let reading = Reading::new(columns);
        let mut timeline = Self { files, heads: BTreeMap::new(), reading };
        (0..timeline.files.len()).try_for_each(|file| timeline.advance(file))?;
        Ok(timeline)
    }

    /// Nothing once every file has ended.
    pub fn read(&mut self) -> io::Result<Option<Rc<Record<'static>>>> {
        let Some(((_, file), record)) = self.heads.pop_first() else { return Ok(None) };
        self.advance(file)?;
        Ok(Some(record))
    }

    fn advance(&mut self, file: usize) -> io::Result<()> {
        let next = self.files[file].next(&mut self.reading)?;
        self.heads.extend(next.map(|record| ((record.start, file), record)));
        Ok(())
    }
}
