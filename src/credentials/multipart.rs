//! `multipart/form-data` bodies.
//!
//! multer reads the parts. Like every multipart parser it forgives things that others read in
//! another way, and it hides them, so the framing and the headers are first checked in the raw body.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use percent_encoding::percent_decode_str;

use super::Unreadable::{self, AmbiguousBody, Malformed};
use super::fields::{Entry, MAX_FIELDS};
use super::media::{Charset, Header};

pub(super) fn parse(body: &[u8], boundary: &str) -> Result<Vec<Entry>, Unreadable> {
    let parts = split(body, boundary)?;
    let whole = stream::iter([Ok::<_, Infallible>(Bytes::copy_from_slice(body))]);
    let mut reader = multer::Multipart::new(whole, boundary);
    let entries = parts.into_iter().map(|raw| {
        let part = Part::check(raw)?;
        // The whole body is at hand, so no future has to wait.
        let field = reader.next_field().now_or_never().and_then(Result::ok).flatten().ok_or(Malformed)?;
        if field.name() != Some(part.name) {
            return Err(AmbiguousBody);
        }
        let content = field.bytes().now_or_never().and_then(Result::ok).ok_or(Malformed)?;
        // Some servers percent-decode names.
        let key = percent_decode_str(part.name).decode_utf8_lossy().into_owned();
        let value = part.text.and_then(|charset| charset.decode(&content).map(str::to_owned));
        Ok(Entry { certain: key == part.name, key, value })
    });
    entries.collect()
}

/// The raw parts. Django splits at the boundary wherever it stands and Go after a bare LF, so it may
/// stand nowhere but on a line of its own. Some parsers read parts before the first or after the last.
fn split<'a>(body: &'a [u8], boundary: &str) -> Result<Vec<&'a [u8]>, Unreadable> {
    let delimiter = format!("--{boundary}");
    let (preamble, mut rest) = split_once(body, delimiter.as_bytes()).ok_or(Malformed)?;
    if !matches!(preamble, b"" | b"\r\n") {
        return Err(AmbiguousBody);
    }
    let mut parts = Vec::new();
    loop {
        if let Some(epilogue) = rest.strip_prefix(b"--") {
            return if epilogue.trim_ascii().is_empty() { Ok(parts) } else { Err(AmbiguousBody) };
        }
        if parts.len() == MAX_FIELDS {
            return Err(Unreadable::TooComplex);
        }
        let (part, tail) = split_once(rest, delimiter.as_bytes()).ok_or(Malformed)?;
        parts.push(part.strip_prefix(b"\r\n").and_then(|part| part.strip_suffix(b"\r\n")).ok_or(AmbiguousBody)?);
        rest = tail;
    }
}

struct Part<'a> {
    name: &'a str,
    /// The charset of the content, or why it is not plain text.
    text: Result<Charset, Unreadable>,
}

impl<'a> Part<'a> {
    fn check(raw: &'a [u8]) -> Result<Self, Unreadable> {
        let (head, content) = split_once(raw, b"\r\n\r\n").ok_or(Malformed)?;
        // A second mention would be a part or a name to a parser that frames or searches differently.
        let marker = b"content-disposition:";
        if raw.windows(marker.len()).filter(|window| window.eq_ignore_ascii_case(marker)).count() > 1 {
            return Err(AmbiguousBody);
        }
        let [disposition, content_type, encoding, length] = headers(Charset::Utf8.decode(head)?)?;
        if length.is_some_and(|length| length.parse() != Ok(content.len())) {
            return Err(AmbiguousBody);
        }
        let (name, is_file) = disposition_of(disposition.ok_or(Malformed)?).ok_or(AmbiguousBody)?;
        let content_type = Header::parse(content_type.unwrap_or("text/plain")).ok_or(AmbiguousBody)?;
        // Rack's pattern for the name runs on into later lines.
        if content_type.parameters.iter().any(|(key, value)| key == "name" || mentions_name(value)) {
            return Err(AmbiguousBody);
        }
        let is_encoded = encoding
            .is_some_and(|encoding| !["7bit", "8bit", "binary"].iter().any(|one| encoding.eq_ignore_ascii_case(one)));
        // Android code often labels a text part with the type of the whole body.
        let text = if is_file || !matches!(content_type.value.as_str(), "text/plain" | "multipart/form-data") {
            Err(Unreadable::NotText)
        } else if is_encoded || content_type.get("boundary").is_some() {
            Err(AmbiguousBody)
        } else {
            content_type.charset()
        };
        Ok(Self { name, text })
    }
}

/// The values of the headers that clients send, each at most once, with no folded lines or bare LF.
fn headers(head: &str) -> Result<[Option<&str>; 4], Unreadable> {
    const NAMES: [&str; 4] = ["content-disposition", "content-type", "content-transfer-encoding", "content-length"];
    let mut values = [None; 4];
    for line in head.split("\r\n") {
        let (name, value) = line.split_once(':').ok_or(AmbiguousBody)?;
        let index = NAMES.iter().position(|known| name.eq_ignore_ascii_case(known)).ok_or(AmbiguousBody)?;
        if value.contains(['\r', '\n', '\0']) || values[index].replace(value.trim_ascii()).is_some() {
            return Err(AmbiguousBody);
        }
    }
    Ok(values)
}

/// The part's name and whether it is a file.
fn disposition_of(text: &str) -> Option<(&str, bool)> {
    let header = Header::parse(text).filter(|header| header.value == "form-data")?;
    let name = header.get("name")?;
    let is_plain = header
        .parameters
        .iter()
        .all(|(key, value)| matches!(key.as_str(), "name" | "filename" | "filename*") && !mentions_name(value));
    // Only some servers undo backslash escapes and the encoded words of RFC 2047.
    (is_plain && !name.contains(['\\', ';']) && !name.contains("=?")).then_some((name, header.parameters.len() > 1))
}

/// Whether a parser that splits at `;` without regard to quotes would find a `name` in this value.
fn mentions_name(value: &str) -> bool {
    value
        .split(';')
        .skip(1)
        .filter_map(|piece| piece.split_once('='))
        .any(|(key, _)| key.trim().split('*').next().is_some_and(|key| key.eq_ignore_ascii_case("name")))
}

/// Linear in `text`, since no separator is longer than a boundary.
fn split_once<'a>(text: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = text.windows(separator.len()).position(|window| window == separator)?;
    Some((&text[..at], &text[at + separator.len()..]))
}
