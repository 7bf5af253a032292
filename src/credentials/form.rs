//! URL-encoded bodies and queries.

use percent_encoding::percent_decode;
use serde::de::IgnoredAny;

use super::Unreadable;
use super::fields::{Entry, MAX_FIELDS};

pub(super) fn parse_body(body: &[u8]) -> Result<Vec<Entry>, Unreadable> {
    if could_be_json(body) {
        return Err(Unreadable::AmbiguousBody);
    }
    parse_query(body)
}

pub(super) fn parse_query(query: &[u8]) -> Result<Vec<Entry>, Unreadable> {
    let entries: Vec<Entry> = pairs(query).take(MAX_FIELDS + 1).collect();
    // Empty pairs count towards the servers' limits too.
    if entries.len() > MAX_FIELDS || query.split(|&byte| byte == b'&').count() > MAX_FIELDS {
        return Err(Unreadable::TooComplex);
    }
    Ok(entries)
}

/// Every pair that some server sees: those between `&`, and those that older ones find between `;`.
pub(super) fn pairs(text: &[u8]) -> impl Iterator<Item = Entry> {
    text.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty()).flat_map(|pair| {
        let repeats_key = !split_pair(pair).0.contains(&b';');
        let pieces = pair.split(|&byte| byte == b';').skip(usize::from(repeats_key));
        let hidden = pieces.filter(|piece| !piece.is_empty()).map(|piece| Entry { certain: false, ..entry(piece) });
        std::iter::once(entry(pair)).chain(hidden)
    })
}

fn split_pair(pair: &[u8]) -> (&[u8], &[u8]) {
    let mut halves = pair.splitn(2, |&byte| byte == b'=');
    (halves.next().unwrap_or_default(), halves.next().unwrap_or_default())
}

fn entry(pair: &[u8]) -> Entry {
    let (key, value) = split_pair(pair);
    let value = if value.contains(&b';') || has_stray_percent(value) {
        Err(Unreadable::AmbiguousBody)
    } else {
        String::from_utf8(decode(value)).map_err(|_| Unreadable::Charset)
    };
    let key = decode(key);
    let key = String::from_utf8_lossy(&key);
    let lenient = decode_wide_escapes(&key);
    Entry { certain: lenient == key, key: lenient, value }
}

fn decode(text: &[u8]) -> Vec<u8> {
    let spaced: Vec<u8> = text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    percent_decode(&spaced).collect()
}

/// ASP.NET and Jetty read `%u0065` as `e`.
fn decode_wide_escapes(key: &str) -> String {
    let text = key.replace("%U", "%u");
    let mut pieces = text.split("%u");
    let mut key = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let escape = piece
            .split_at_checked(4)
            .and_then(|(digits, rest)| Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, rest)));
        match escape {
            Some((c, rest)) => key.extend(std::iter::once(c).chain(rest.chars())),
            None => key.extend(["%u", piece]),
        }
    }
    key
}

/// Servers keep such an escape, decode it, drop the pair or leave the whole value undecoded.
fn has_stray_percent(text: &[u8]) -> bool {
    text.split(|&byte| byte == b'%')
        .skip(1)
        .any(|rest| !rest.get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)))
}

/// Many handlers decode JSON whatever the content type. Go's stops after the first value, and others
/// accept comments, UTF-16 and looser syntax, so the opening decides.
fn could_be_json(body: &[u8]) -> bool {
    let is_padding = |byte: &u8| *byte <= b' ' || [0xEF, 0xBB, 0xBF, 0xFE, 0xFF].contains(byte);
    let start = body.iter().take_while(|byte| is_padding(byte)).count();
    match &body[start..] {
        [b'{' | b'/' | b'#', ..] => true,
        array @ [b'[', ..] => {
            matches!(serde_json::Deserializer::from_slice(array).into_iter::<IgnoredAny>().next(), Some(Ok(_)))
        }
        _ => false,
    }
}
