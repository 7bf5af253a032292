//! A line of JSON. Only the values of known keys are looked at, and none is copied unless it has escapes.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::Skip;
use super::columns::{Columns, Field, Row};

/// Tells whether the keys are nginx's.
pub fn parse<'a>(line: &'a str, columns: &Columns, row: &mut Row<'a>) -> Result<bool, Skip> {
    // An export may be an array with one object on each line.
    let mut parser = serde_json::Deserializer::from_str(line.trim_end_matches(','));
    let Signs { has_level, is_nginx } = parser.deserialize_map(Object { columns, row }).map_err(|_| Skip::BadJson)?;
    parser.end().map_err(|_| Skip::BadJson)?;
    match (row.at(Field::Method as usize), row.at(Field::Path as usize)) {
        (Some(_), Some(_)) => Ok(is_nginx),
        _ if has_level => Err(Skip::ProxyMessage),
        _ => Err(Skip::NoRequest),
    }
}

#[derive(Default)]
struct Signs {
    /// As a program's own messages do.
    has_level: bool,
    is_nginx: bool,
}

struct Object<'a, 'r> {
    columns: &'r Columns,
    row: &'r mut Row<'a>,
}

impl<'a> Visitor<'a> for Object<'a, '_> {
    type Value = Signs;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Signs, A::Error> {
        let mut signs = Signs::default();
        while let Some(Text(key)) = map.next_key()? {
            signs.has_level |= key == "level";
            signs.is_nginx |= key == "remote_addr";
            match self.columns.find(&key) {
                Some(column) => match map.next_value()? {
                    Text(Cow::Borrowed(value)) => self.row.offer(column, value.as_bytes().into()),
                    Text(Cow::Owned(value)) => self.row.offer(column, value.into_bytes().into()),
                },
                None => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(signs)
    }
}

/// A scalar as text. Anything else is empty, since Envoy makes no fact of it.
#[derive(Default)]
struct Text<'a>(Cow<'a, str>);

impl<'a> Deserialize<'a> for Text<'a> {
    fn deserialize<D: Deserializer<'a>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_any(Text::default())
    }
}

impl<'a> Visitor<'a> for Text<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_borrowed_str<E>(self, value: &'a str) -> Result<Self, E> {
        Ok(Self(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Self, E> {
        Ok(Self(value.to_owned().into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self, E> {
        Ok(Self(value.to_string().into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self, E> {
        Ok(Self(value.to_string().into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self, E> {
        Ok(Self(value.to_string().into()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self, E> {
        Ok(Self(if value { "true" } else { "false" }.into()))
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'a>>(self, items: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| self)
    }

    fn visit_map<A: MapAccess<'a>>(self, entries: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_map(entries).map(|_| self)
    }
}
