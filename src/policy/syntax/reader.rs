//! Typed reading of YAML nodes, with messages that name the fix.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use super::units::{parse_count, parse_duration, parse_rate};
use super::{Fault, Kind, Node, Parsed, Position, Rate};
use crate::clock::Millis;

/// The known word that `word` is most likely a slip for.
pub fn closest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    let near = known.into_iter().filter(|known| known.len() <= word.len() + 16);
    let scored = near.map(|known| (strsim::damerau_levenshtein(&word, &known.to_lowercase()), known));
    scored.min().filter(|(distance, known)| *distance <= known.len().div_ceil(3).min(3)).map(|(_, known)| known)
}

fn suggestion(word: &str, known: &[&str]) -> String {
    match closest(word, known.iter().copied()) {
        Some(known) => format!("did you mean `{known}`?"),
        None => format!("use one of {}", known.join(", ")),
    }
}

impl Node {
    pub fn fault(&self, message: impl Into<String>) -> Fault {
        self.at.fault(message)
    }

    /// Any scalar, as it is spelled.
    pub fn text(&self) -> Parsed<&str> {
        match self.scalar() {
            Some(text) if self.is_null() || text.trim().is_empty() => {
                Err(self.fault("the value is blank: give one or remove it"))
            }
            Some(text) => Ok(text),
            None => Err(self.fault("this is a list or a map: write a single value")),
        }
    }

    /// A list's items. A single value counts as a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.kind {
            Kind::List(items) => items,
            _ if self.is_null() => &[],
            _ => std::slice::from_ref(self),
        }
    }

    /// Reads a list that must not be empty.
    pub fn each<'a, T>(&'a self, read: impl FnMut(&'a Node) -> Parsed<T>) -> Parsed<Vec<T>> {
        match self.items() {
            [] => Err(self.fault("the list is empty, so nothing could match it: add an item or remove the key")),
            items => items.iter().map(read).collect(),
        }
    }

    pub fn flag(&self) -> Parsed<bool> {
        match self.text()?.to_ascii_lowercase().as_str() {
            "true" | "yes" | "y" | "on" => Ok(true),
            "false" | "no" | "n" | "off" => Ok(false),
            other => Err(self.fault(format!("`{other}` is not a flag: write true or false"))),
        }
    }

    pub fn count(&self, range: RangeInclusive<u32>) -> Parsed<u32> {
        let text = self.text()?;
        let (least, most) = (range.start(), range.end());
        let fault = || self.fault(format!("`{text}` does not fit here: write a whole number from {least} to {most}"));
        parse_count(text).ok().filter(|count| range.contains(count)).ok_or_else(fault)
    }

    pub fn duration(&self) -> Parsed<Millis> {
        self.parse(parse_duration)
    }

    pub fn rate(&self) -> Parsed<Rate> {
        self.parse(parse_rate)
    }

    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Parsed<T> {
        parse(self.text()?).map_err(|message| self.fault(message))
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Parsed<T> {
        let text = self.text()?;
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        chosen.map(|(_, value)| *value).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.fault(format!("`{text}` is not known here: {}", suggestion(text, &names)))
        })
    }

    /// A map's entries, whatever their keys, none of them twice.
    pub fn pairs(&self, what: &str) -> Parsed<Vec<(&str, &Node, &Node)>> {
        let Kind::Map(entries) = &self.kind else {
            return Err(self.fault(format!("{what} must be a map: write it as `key: value` lines or {{key: value}}")));
        };
        let mut seen = HashSet::new();
        let pairs = entries.iter().map(|(key, value)| match key.text()? {
            name if seen.insert(name) => Ok((name, key, value)),
            name => {
                Err(key.fault(format!("`{name}` is given twice in {what}: remove one, or start a new item with `-`")))
            }
        });
        pairs.collect()
    }

    /// A map that has only the `known` keys. `what` names it in messages.
    pub fn fields<'a>(&'a self, what: &'a str, known: &[&str]) -> Parsed<Fields<'a>> {
        let pairs = self.pairs(what)?;
        match pairs.iter().find(|(name, ..)| !known.contains(name)) {
            Some((name, key, _)) => {
                Err(key.fault(format!("unknown key `{name}` in {what}: {}", suggestion(name, known))))
            }
            None => Ok(Fields { at: self.at, what, pairs }),
        }
    }
}

pub struct Fields<'a> {
    pub at: Position,
    what: &'a str,
    pairs: Vec<(&'a str, &'a Node, &'a Node)>,
}

impl<'a> Fields<'a> {
    pub fn get(&self, name: &str) -> Option<&'a Node> {
        self.pairs.iter().find(|(key, ..)| *key == name).map(|(_, _, value)| *value)
    }

    pub fn optional<T>(&self, name: &str, read: impl FnOnce(&'a Node) -> Parsed<T>) -> Parsed<Option<T>> {
        self.get(name).map(read).transpose()
    }

    pub fn or<T>(&self, name: &str, default: T, read: impl FnOnce(&'a Node) -> Parsed<T>) -> Parsed<T> {
        Ok(self.optional(name, read)?.unwrap_or(default))
    }

    /// The items of a list that may be left out, but not be empty.
    pub fn list<T>(&self, name: &str, read: impl FnMut(&'a Node) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.or(name, Vec::new(), |node| node.each(read))
    }

    pub fn required(&self, name: &str, example: &str) -> Parsed<&'a Node> {
        self.get(name).ok_or_else(|| self.at.fault(format!("{} has no `{name}`: add `{name}: {example}`", self.what)))
    }

    /// Refuses a key that would have no effect.
    pub fn forbid(&self, name: &str, reason: &str) -> Parsed<()> {
        match self.pairs.iter().find(|(key, ..)| *key == name) {
            Some((_, key, _)) => Err(key.fault(format!("`{name}` {reason}"))),
            None => Ok(()),
        }
    }
}
