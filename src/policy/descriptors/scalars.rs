//! Scalars as the reference's YAML 1.1 parser reads them.

use serde_json::Value;

use crate::policy::syntax::{Kind, Node, Parsed};

/// As it is spelled, so `007` stays `007`. Null is empty.
pub fn spelling(node: &Node) -> Parsed<&str> {
    match node.scalar() {
        Some(_) if node.is_null() => Ok(""),
        Some(text) => Ok(text),
        None => node.text(),
    }
}

/// `1_000`, `0x10`, `0b11`, and `010`, which is octal.
fn integer(text: &str) -> Option<i128> {
    let digits = text.replace('_', "");
    let (sign, digits) = digits.strip_prefix('-').map_or((1, digits.trim_start_matches('+')), |rest| (-1, rest));
    let (radix, digits) = match digits.to_ascii_lowercase().as_bytes() {
        [b'0', b'x', ..] => (16, &digits[2..]),
        [b'0', b'b', ..] => (2, &digits[2..]),
        [b'0', b'o', ..] => (8, &digits[2..]),
        [b'0', _, ..] => (8, &digits[1..]),
        _ => (10, digits),
    };
    u64::from_str_radix(digits, radix).ok().map(|number| sign * i128::from(number))
}

pub fn count(node: &Node) -> Parsed<u32> {
    let text = node.text()?.trim();
    let fault = || node.fault(format!("`{text}` does not fit here: write a whole number from 0 to {}", u32::MAX));
    integer(text).and_then(|number| number.try_into().ok()).ok_or_else(fault)
}

pub fn json(node: &Node) -> Parsed<Value> {
    Ok(match &node.kind {
        _ if node.is_null() => Value::Null,
        Kind::Scalar { text, plain: true } if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            let number = integer(text).map(|number| number as f64).or_else(|| text.replace('_', "").parse().ok());
            number.filter(|number| number.is_finite()).map_or_else(|| Value::from(&**text), Value::from)
        }
        Kind::Scalar { text, plain: true } => node.flag().map_or_else(|_| Value::from(&**text), Value::from),
        Kind::Scalar { text, .. } => Value::from(&**text),
        Kind::List(items) => items.iter().map(json).collect::<Parsed<_>>()?,
        Kind::Map(entries) => {
            let entries = entries.iter().map(|(key, value)| Ok((spelling(key)?.to_owned(), json(value)?)));
            Value::Object(entries.collect::<Parsed<_>>()?)
        }
    })
}
