//! JSON bodies.
//!
//! No tree is built. A lookup walks the text and skips other values undecoded, so it sees duplicate
//! keys, and a huge number or a lone surrogate in another field does no harm.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor};

use super::fields::Found;
use super::media::Charset;
use super::name::Relation;
use super::{FieldName, Unreadable};

/// The lowest limit among common servers, ASP.NET's.
const MAX_DEPTH: usize = 64;

/// The text of one valid JSON object.
pub(super) struct Document {
    text: String,
    charset: Charset,
}

impl Document {
    pub fn parse(body: &[u8], charset: Charset) -> Result<Self, Unreadable> {
        let text = Charset::Utf8.decode(body)?;
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        serde_json::from_str::<BTreeMap<String, IgnoredAny>>(text).map_err(|_| Unreadable::Malformed)?;
        if is_too_deep(text) {
            return Err(Unreadable::TooComplex);
        }
        Ok(Self { text: text.to_owned(), charset })
    }

    pub fn find(&self, name: &FieldName) -> Vec<Found> {
        let mut found = Vec::new();
        let walk = Walk { name, step: 0, certain: true, charset: self.charset, found: &mut found };
        // The syntax is valid, so the walk fails only on a value or parent of the wrong kind.
        if walk.deserialize(&mut serde_json::Deserializer::from_str(&self.text)).is_err() {
            found.push(Found { value: Err(Unreadable::NotText), certain: false });
        }
        found
    }
}

/// serde_json sets no limit on values that it skips.
fn is_too_deep(text: &str) -> bool {
    let (mut depth, mut in_string) = (0usize, false);
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_DEPTH {
            return true;
        }
    }
    false
}

/// Looks for the rest of `name`, from `step` on, in one value.
struct Walk<'a> {
    name: &'a FieldName,
    step: usize,
    certain: bool,
    charset: Charset,
    found: &'a mut Vec<Found>,
}

impl Walk<'_> {
    fn descend(&mut self, step: usize, certain: bool) -> Walk<'_> {
        Walk { name: self.name, step, certain: self.certain && certain, charset: self.charset, found: self.found }
    }
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if self.step < self.name.depth() {
            return deserializer.deserialize_map(self);
        }
        let text = deserializer.deserialize_any(Text)?;
        let value = self.charset.decode(text.as_bytes()).map(str::to_owned);
        self.found.push(Found { value, certain: self.certain });
        Ok(())
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        let mut seen = false;
        while let Some(key) = map.next_key::<String>()? {
            if let Some(relation) = self.name.relate_step(self.step, &key) {
                // Of two parents, servers keep the first, keep the last or merge them.
                if std::mem::replace(&mut seen, true) {
                    self.found.push(Found { value: Err(Unreadable::Repeated), certain: false });
                }
                map.next_value_seed(self.descend(self.step + 1, relation == Relation::Exact))?;
            } else if self.step == 0 && matches!(self.name.relate(&key), Some(Relation::Exact | Relation::Variant)) {
                // Some frameworks expand a key such as `user[email]` in JSON as they do in a form.
                map.next_value_seed(self.descend(self.name.depth(), false))?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}

/// Accepts a string or an integer.
struct Text;

impl Visitor<'_> for Text {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or an integer")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<String, E> {
        Ok(text.to_owned())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }
}
