//! The text formats: Envoy's default, Istio's default, and nginx's `combined`.

use std::borrow::Cow;

use super::columns::{Field, Row};
use super::{Format, Skip};

pub fn parse<'a>(line: &'a [u8], row: &mut Row<'a>) -> Result<Format, Skip> {
    let format = if line.starts_with(b"[") { envoy(line, row).transpose()? } else { nginx(line, row) };
    format.ok_or_else(|| if is_proxy_message(line) { Skip::ProxyMessage } else { Skip::UnknownFormat })
}

pub fn split_once<'a>(text: &'a [u8], at: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let start = memchr::memchr_iter(at[0], text).find(|&start| text[start..].starts_with(at))?;
    Some((&text[..start], &text[start + at.len()..]))
}

/// Takes what comes before `end` from the front of `rest`.
fn take<'a>(rest: &mut &'a [u8], end: &[u8]) -> Option<&'a [u8]> {
    let (taken, after) = split_once(rest, end)?;
    *rest = after;
    Some(taken)
}

fn is_number(text: &[u8]) -> bool {
    text == b"-" || (!text.is_empty() && text.iter().all(u8::is_ascii_digit))
}

/// ```text
/// Envoy: [time] "request" code flags TIMINGS QUOTED
/// Istio: [time] "request" code flags details termination "failure" TIMINGS QUOTED cluster local local remote sni route
/// QUOTED: "forwarded" "agent" "id" "authority" "upstream"
/// ```
///
/// Envoy does not escape quotes, so a field ends only where the next begins.
fn envoy<'a>(line: &'a [u8], row: &mut Row<'a>) -> Option<Result<Format, Skip>> {
    let rest = &mut &line[1..];
    row.set(Field::Time, take(rest, b"] \"")?);
    row.set(Field::Method, take(rest, b" ")?);
    row.set(Field::Path, take(rest, b" ")?);
    take(rest, b"\" ")?;
    row.set(Field::Status, take(rest, b" ").filter(|status| is_number(status))?);
    row.set(Field::Flags, take(rest, b" ")?);
    let mut format = Format::Envoy;
    let duration = loop {
        if let Some((duration, after)) = timings(rest) {
            *rest = after;
            break duration;
        }
        format = Format::Istio;
        take(rest, b"\" ")?;
    };
    row.set(Field::Duration, duration);
    for field in [Field::Forwarded, Field::UserAgent, Field::RequestId, Field::Host] {
        row.set(field, take(rest, b"\" \"")?);
    }
    if split_once(rest, b"\" \"").is_some() {
        return Some(Err(Skip::SurplusFields));
    }
    let unquoted = &rest[memchr::memrchr(b'"', rest)? + 1..];
    if format == Format::Istio {
        let mut words = unquoted.split(|&byte| byte == b' ');
        row.set(Field::Address, words.nth(4)?);
        // Else the address itself may have been cut short.
        words.next()?;
    }
    Some(Ok(format))
}

/// `received sent duration upstream_time "`: the duration, and what follows the quote.
fn timings(mut rest: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut number = || take(&mut rest, b" ").filter(|word| is_number(word));
    let [_, _, duration, _] = [number()?, number()?, number()?, number()?];
    Some((duration, rest.strip_prefix(b"\"")?))
}

/// `address - user [time] "request" status bytes "referer" "agent"`, and in nginx's stock `main`, `"forwarded"`.
fn nginx<'a>(mut line: &'a [u8], row: &mut Row<'a>) -> Option<Format> {
    let rest = &mut line;
    row.set(Field::Address, take(rest, b" ")?);
    take(rest, b" ")?;
    // A user's name may hold a bracket, but no quote.
    let user_and_time = take(rest, b"] \"")?;
    let (user, time) = user_and_time.split_at(memchr::memrchr(b'[', user_and_time)?);
    row.set(Field::Subject, unescape(user.trim_ascii()));
    row.set(Field::Time, &time[1..]);
    let request = take(rest, b"\" ")?;
    if let Some((method, target)) = split_once(request, b" ")
        && let Some((path, _)) = split_once(target, b" HTTP/")
    {
        row.set(Field::Method, method);
        row.set(Field::Path, unescape(path));
    }
    // nginx's 499 is a client that hung up, for which Envoy has 0.
    let status = take(rest, b" ").filter(|status| is_number(status))?;
    row.set(Field::Status, if status == b"499" { b"0" } else { status });
    // Apache's common format stops at the bytes.
    if take(rest, b"\" \"").is_none() {
        return is_number(rest).then_some(Format::Nginx);
    }
    row.set(Field::UserAgent, unescape(take(rest, b"\"")?));
    if let Some(mut further) = rest.strip_prefix(b" \"") {
        row.set(Field::Forwarded, take(&mut further, b"\"")?);
    }
    Some(Format::Nginx)
}

/// nginx writes `\xHH` for a quote, a backslash and whatever is not printable ASCII.
fn unescape(mut text: &[u8]) -> Cow<'_, [u8]> {
    let mut plain = Vec::new();
    while let Some(before) = take(&mut text, b"\\x") {
        plain.extend(before);
        let byte = text.get(..2).and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
        match byte {
            Some(byte) => {
                plain.push(byte);
                text = &text[2..];
            }
            None => plain.extend(b"\\x"),
        }
    }
    if plain.is_empty() { text.into() } else { [&plain, text].concat().into() }
}

/// Envoy's `[time][thread][level]`, Istio's `time<tab>level<tab>`, or nginx's `date time [level]`.
fn is_proxy_message(line: &[u8]) -> bool {
    const LEVELS: [&str; 9] = ["trace", "debug", "info", "notice", "warn", "warning", "error", "crit", "critical"];
    let mut words = line.split(|byte| b"[]\t".contains(byte)).take(8);
    words.any(|word| LEVELS.iter().any(|level| level.as_bytes() == word))
}
