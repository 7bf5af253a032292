mod accounts;
mod bodies;
mod requests;

use super::Unreadable::*;
use super::*;

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data; boundary=XyZ";

#[derive(Clone, Debug, PartialEq)]
enum Seen {
    /// Counted, and a success may clear the count.
    Named(String),
    /// Counted, but a success clears nothing.
    Counted(String),
    Absent,
    Refused(Unreadable),
}
use Seen::{Absent, Refused};

fn named(name: &str) -> Seen {
    Seen::Named(name.into())
}

fn counted(name: &str) -> Seen {
    Seen::Counted(name.into())
}

#[derive(Clone)]
struct Request {
    method: &'static str,
    target: String,
    headers: Vec<(&'static str, Vec<u8>)>,
    body: Vec<u8>,
}

fn bare(method: &'static str) -> Request {
    Request { method, target: "/login".into(), headers: Vec::new(), body: Vec::new() }
}

fn post(content_type: &str, body: impl AsRef<[u8]>) -> Request {
    Request { body: body.as_ref().to_vec(), ..bare("POST") }.header("content-type", content_type)
}

impl Request {
    fn header(mut self, name: &'static str, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((name, value.as_ref().to_vec()));
        self
    }

    fn query(self, query: &str) -> Self {
        Self { target: format!("/login?{query}"), ..self }
    }

    fn with<T>(&self, read: impl FnOnce(&Submission) -> T) -> T {
        let headers: Vec<_> = self.headers.iter().map(|(name, value)| (name.as_bytes(), &value[..])).collect();
        read(&Submission { method: self.method, target: self.target.as_bytes(), headers: &headers, body: &self.body })
    }

    fn account(&self, source: &AccountSource) -> Seen {
        match self.with(|submission| source.read(submission, None, false)) {
            Ok(Some(Account { folded, spelled: Some(_) })) => Seen::Named(folded),
            Ok(Some(Account { folded, spelled: None })) => Seen::Counted(folded),
            Ok(None) => Absent,
            Err(cause) => Refused(cause),
        }
    }

    fn field(&self, name: &str) -> Seen {
        self.account(&AccountSource::Field(FieldName::parse(name).unwrap()))
    }
}

#[track_caller]
fn check(content_type: &str, field: &str, cases: &[(&str, Seen)]) {
    for (body, expected) in cases {
        assert_eq!(post(content_type, body).field(field), *expected, "{body}");
    }
}

/// Each part is what follows `form-data; ` in its headers, and its content.
fn multipart(parts: &[(&str, &str)]) -> String {
    let part = |(head, content): &(&str, &str)| {
        format!("--XyZ\r\nContent-Disposition: form-data; {head}\r\n\r\n{content}\r\n")
    };
    parts.iter().map(part).collect::<String>() + "--XyZ--\r\n"
}
