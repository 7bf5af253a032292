//! From a file's bytes to its lines, through gzip and UTF-16.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::Skip;

pub const MAX_LINE: usize = 1 << 20;
const BUFFER: usize = 64 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const OTHER_PACKINGS: [(&[u8], &str); 4] =
    [(b"\x28\xb5\x2f\xfd", "zstd -dc"), (b"\xfd7zX", "xz -dc"), (b"BZh", "bzip2 -dc"), (b"PK\x03\x04", "unzip -p")];

pub struct Lines {
    text: BufReader<Box<dyn Read>>,
    line: Vec<u8>,
    has_ended: bool,
    /// Of the latest line, counted from 1.
    pub number: u64,
}

pub struct Line<'a> {
    pub text: &'a [u8],
    /// It ends in a newline, so its writer had finished it.
    pub is_whole: bool,
}

/// The first bytes, and the stream with them put back.
fn peek(mut bytes: Box<dyn Read>) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut head = Vec::new();
    bytes.by_ref().take(4).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(bytes))))
}

impl Lines {
    pub fn open(bytes: Box<dyn Read>) -> io::Result<Self> {
        let (mut head, mut bytes) = peek(bytes)?;
        if head.starts_with(b"\x1f\x8b") {
            (head, bytes) = peek(Box::new(MultiGzDecoder::new(bytes)))?;
        }
        if let Some((_, command)) = OTHER_PACKINGS.iter().find(|(magic, _)| head.starts_with(magic)) {
            return Err(io::Error::other(format!("only gzip is unpacked: pipe it through `{command}` to `-`")));
        }
        let encoding = match head[..] {
            [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => Some(UTF_16LE),
            [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => Some(UTF_16BE),
            _ => None,
        };
        if encoding.is_some() {
            bytes = Box::new(DecodeReaderBytesBuilder::new().encoding(encoding).build(bytes));
        }
        Ok(Self { text: BufReader::with_capacity(BUFFER, bytes), line: Vec::new(), has_ended: false, number: 0 })
    }

    /// Nothing at the end of the file.
    pub fn read(&mut self) -> io::Result<Option<Result<Line<'_>, Skip>>> {
        if self.has_ended {
            return Ok(None);
        }
        self.number += 1;
        match self.fill() {
            // A gzip file that is still being written.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                self.has_ended = true;
                return Ok(Some(Err(Skip::Cut)));
            }
            filled => filled?,
        }
        self.has_ended = self.line.is_empty();
        if self.line.len() > MAX_LINE {
            return Ok(Some(Err(Skip::TooLong)));
        }
        // Files that were joined have a mark in the middle.
        let text = self.line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.line).trim_ascii_start();
        Ok(Some(Ok(match text {
            [text @ .., b'\n' | b'\r'] => Line { text, is_whole: true },
            text => Line { text, is_whole: false },
        })))
    }

    /// Keeps no more of a line than shows it to be too long.
    fn fill(&mut self) -> io::Result<()> {
        let follows_return = self.line.ends_with(b"\r");
        self.line.clear();
        if follows_return && self.text.fill_buf()?.starts_with(b"\n") {
            self.text.consume(1);
        }
        loop {
            let ahead = self.text.fill_buf()?;
            let end = memchr::memchr2(b'\n', b'\r', ahead);
            let taken = end.map_or(ahead.len(), |end| end + 1);
            if self.line.len() <= MAX_LINE {
                self.line.extend_from_slice(&ahead[..taken]);
            }
            self.text.consume(taken);
            if end.is_some() || taken == 0 {
                return Ok(());
            }
        }
    }
}
