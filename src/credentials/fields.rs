//! One value for a field from all the places where a server might look for it.

use std::fmt;

use super::media::Charset;
use super::name::Relation;
use super::{FieldName, Unreadable, json};

/// PHP and qs silently drop the fields after this many.
pub(super) const MAX_FIELDS: usize = 1000;

/// The fields of a request's body and query.
pub struct Fields {
    body: Body,
    query: Vec<Entry>,
    /// False for methods whose body most servers ignore.
    body_is_expected: bool,
}

pub(super) enum Body {
    Json(json::Document),
    Form(Vec<Entry>),
}

/// A pair of a form or a query, or a part of a multipart body.
pub(super) struct Entry {
    pub key: String,
    /// A fault here matters only if this field is asked for, which a password never is.
    pub value: Result<String, Unreadable>,
    /// Whether all servers see this key here.
    pub certain: bool,
}

/// One place where a field is given.
pub(super) struct Found {
    pub value: Result<String, Unreadable>,
    pub certain: bool,
}

pub(super) struct Reading {
    pub value: String,
    /// False if the application may not have read the value at all.
    pub certain: bool,
}

impl Fields {
    pub(super) fn new(body: Body, query: Vec<Entry>, body_is_expected: bool) -> Self {
        Self { body, query, body_is_expected }
    }

    /// The field's value, or `None` if it is absent.
    ///
    /// A field that is only in the query, or only in a spelling that just some servers accept, is
    /// returned like any other: the application may read it, so it has to count.
    pub fn get(&self, name: &FieldName) -> Result<Option<String>, Unreadable> {
        Ok(self.read(name)?.map(|reading| reading.value))
    }

    /// Like [`Self::get`], but also follows model binders that add or drop a prefix. That would be too
    /// eager for other fields, where `type` may well stand beside `device[type]`.
    pub(super) fn account(&self, name: &FieldName) -> Result<Option<Reading>, Unreadable> {
        let mut reading = self.read(name)?;
        // ASP.NET and Rails' `wrap_parameters` fall back from `user.email` to `email`.
        if let (None, Some(bare)) = (&reading, name.without_prefix()) {
            reading = self.read(&bare)?.map(|reading| Reading { certain: false, ..reading });
        }
        // ASP.NET prefers `model.email` to `email`, where only the application knows the word `model`.
        let form = match &self.body {
            Body::Form(entries) => entries.as_slice(),
            Body::Json(_) => &[],
        };
        let prefixed = form.iter().chain(&self.query).filter(|entry| name.is_prefixed_in(&entry.key));
        confirm(reading, prefixed.map(|entry| entry.value.clone()))
    }

    fn read(&self, name: &FieldName) -> Result<Option<Reading>, Unreadable> {
        let mut in_body = self.body.find(name).into_iter();
        let reading = match (in_body.next(), in_body.next()) {
            (None, _) => None,
            (Some(found), None) => {
                Some(Reading { value: found.value?, certain: found.certain && self.body_is_expected })
            }
            (Some(_), Some(_)) => return Err(Unreadable::Repeated),
        };
        let mut in_query = self.query.iter().filter_map(|entry| entry.read_as(name));
        match (in_query.next(), in_query.next()) {
            (found, None) => confirm(reading, found.map(|found| found.value)),
            (_, Some(_)) => Err(Unreadable::Repeated),
        }
    }
}

/// Values that only some servers read must agree with the reading, and stand in for a missing one.
fn confirm(
    mut reading: Option<Reading>,
    others: impl IntoIterator<Item = Result<String, Unreadable>>,
) -> Result<Option<Reading>, Unreadable> {
    for other in others {
        match &reading {
            None => reading = Some(Reading { value: other?, certain: false }),
            Some(reading) if other.as_ref() == Ok(&reading.value) => {}
            Some(_) => return Err(Unreadable::Repeated),
        }
    }
    Ok(reading)
}

/// Shows nothing, since a password is among the fields.
impl fmt::Debug for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fields").finish_non_exhaustive()
    }
}

impl Body {
    /// Applies the charset of the header and any that the form names in `_charset_` (RFC 7578, section 4.6).
    pub fn form(mut entries: Vec<Entry>, mut charset: Charset) -> Result<Self, Unreadable> {
        for entry in entries.iter().filter(|entry| entry.key.eq_ignore_ascii_case("_charset_")) {
            let label = entry.value.as_deref().map_err(|_| Unreadable::Charset)?;
            if !label.is_empty() && Charset::parse(label)? == Charset::Latin1 {
                charset = Charset::Latin1;
            }
        }
        for entry in &mut entries {
            if entry.value.as_ref().is_ok_and(|value| charset.decode(value.as_bytes()).is_err()) {
                entry.value = Err(Unreadable::Charset);
            }
        }
        Ok(Self::Form(entries))
    }

    pub fn find(&self, name: &FieldName) -> Vec<Found> {
        match self {
            Self::Json(document) => document.find(name),
            Self::Form(entries) => entries.iter().filter_map(|entry| entry.read_as(name)).collect(),
        }
    }
}

impl Entry {
    pub fn read_as(&self, name: &FieldName) -> Option<Found> {
        let relation = name.relate(&self.key)?;
        let value = if relation == Relation::Reshapes { Err(Unreadable::NotText) } else { self.value.clone() };
        Some(Found { value, certain: self.certain && relation == Relation::Exact })
    }
}
