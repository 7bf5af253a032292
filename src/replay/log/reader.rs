//! One file's requests, in the order of its lines.

use std::io;

use super::columns::{Columns, Row};
use super::lines::Lines;
use super::wrappers::Unwrapper;
use super::{Format, LogFile, LogSettings, Reading, Record, Skip, json, text};

pub struct Reader<'c> {
    name: String,
    lines: Lines,
    unwrapper: Unwrapper,
    columns: &'c Columns,
    settings: LogSettings,
}

fn failed(name: &str, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot read {name}: {error}"))
}

impl<'c> Reader<'c> {
    pub fn open(LogFile { name, bytes }: LogFile, columns: &'c Columns, settings: LogSettings) -> io::Result<Self> {
        let lines = Lines::open(bytes).map_err(|error| failed(&name, &error))?;
        Ok(Self { name, lines, unwrapper: Unwrapper::default(), columns, settings })
    }

    /// Nothing at the end of the file.
    pub fn read(&mut self, reading: &mut Reading) -> io::Result<Option<Record<'c>>> {
        while let Some(line) = self.lines.read().map_err(|error| failed(&self.name, &error))? {
            let record = match line {
                Ok(line) => {
                    let Some(text) =
                        self.unwrapper.unwrap(line.text).map(<[u8]>::trim_ascii).filter(|text| !text.is_empty())
                    else {
                        continue;
                    };
                    parse(text, self.columns, self.settings, reading).map_err(|cause| match cause {
                        Skip::UnknownFormat | Skip::BadJson if !line.is_whole && !reading.formats.is_empty() => {
                            Skip::Cut
                        }
                        cause => cause,
                    })
                }
                Err(cause) => Err(cause),
            };
            reading.lines += 1;
            match record {
                Ok(record) => return Ok(Some(record)),
                Err(cause) => self.skip(cause, reading),
            }
        }
        Ok(None)
    }

    /// Notes why the latest line is left out.
    pub fn skip(&self, cause: Skip, reading: &mut Reading) {
        reading.skip(cause, &self.name, self.lines.number);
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
