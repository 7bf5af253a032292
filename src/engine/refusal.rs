//! A refusal as the client sees it: a problem document, a page, or a redirect.

use std::borrow::Cow;

use http::StatusCode;

use crate::clock::{Millis, SECOND};
use crate::credentials::Unreadable;
use crate::policy::{Refuse, Request};

pub type Header = (Cow<'static, str>, String);

#[derive(Debug)]
pub struct HttpReply {
    /// As in the problem document; empty for an answer that is no refusal.
    pub code: &'static str,
    pub status: u16,
    pub headers: Vec<Header>,
    pub body: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cause<'a> {
    RateLimited,
    TooManyOpen,
    Blocked,
    LockedOut,
    Busy,
    SignupLimit,
    ChallengeRequired,
    Unreadable(Unreadable),
    MissingFact(&'a str),
}

impl Cause<'_> {
    fn code(self) -> &'static str {
        match self {
            Self::RateLimited => "rate_limited",
            Self::TooManyOpen => "too_many_open",
            Self::Blocked => "blocked",
            Self::LockedOut => "locked_out",
            Self::Busy => "busy",
            Self::SignupLimit => "signup_limit",
            Self::ChallengeRequired => "challenge_required",
            Self::Unreadable(_) | Self::MissingFact(_) => "unreadable_request",
        }
    }

    fn status(self) -> u16 {
        match self {
            Self::Blocked | Self::ChallengeRequired => 403,
            Self::Unreadable(unreadable) => unreadable.status(),
            _ => 429,
        }
    }

    fn detail(self) -> Cow<'static, str> {
        match self {
            Self::RateLimited => "There have been too many requests.".into(),
            Self::TooManyOpen => "Too many connections are open.".into(),
            Self::Blocked => "This request is not allowed.".into(),
            Self::LockedOut => "There have been too many failed attempts to sign in.".into(),
            Self::Busy => "The request could not be checked just now.".into(),
            Self::SignupLimit => "There have been too many sign-ups.".into(),
            Self::ChallengeRequired => "A solved challenge is needed. Load the page again and resend the form.".into(),
            Self::Unreadable(unreadable) => unreadable.to_string().into(),
            Self::MissingFact(fact) => format!("The request lacks `{fact}`, which it is counted by.").into(),
        }
    }

    /// The refusal that a rule exists to give, and so the one that its `status` and `body` replace.
    fn is_the_rules_own(self) -> bool {
        matches!(self, Self::RateLimited | Self::TooManyOpen | Self::LockedOut | Self::SignupLimit)
    }
}

#[derive(Clone, Copy)]
pub struct Refusal<'a> {
    pub cause: Cause<'a>,
    /// None where waiting cannot help, and 0 where nobody knows how long.
    pub wait: Option<Millis>,
    pub style: Option<&'a Refuse>,
    pub allow_origins: &'a [String],
}

impl Refusal<'_> {
    /// Of several refusals the client is told of the highest: the one that lasts longest. A challenge
    /// comes last, since solving it would not lift the others.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.cause != Cause::ChallengeRequired, self.wait.is_none(), self.wait)
    }

    /// Reads the facts `accept` and `origin`, where Envoy sends them.
    pub fn render(&self, request: &Request<'_>) -> HttpReply {
        let (code, seconds) = (self.cause.code(), self.wait.map(|wait| wait.div_ceil(SECOND).max(1)));
        let fill =
            |text: &str| text.replace("{code}", code).replace("{retry_after}", &seconds.unwrap_or(0).to_string());
        let own = self.style.filter(|_| self.cause.is_the_rules_own());
        let redirect = self.style.and_then(|style| style.redirect.as_ref().map(|to| (to, style.status)));
        let redirect = redirect.filter(|_| !matches!(self.cause, Cause::Unreadable(_) | Cause::MissingFact(_)));
        let status = match redirect {
            Some((_, status)) => status.unwrap_or(303),
            None => own.and_then(|style| style.status).unwrap_or(self.cause.status()),
        };
        let is_browser = request.raw("accept").is_some_and(|accept| accept.starts_with(b"text/html"));
        let (content_type, body) = match own.and_then(|style| style.body.as_deref()) {
            Some(body) => (content_type_of(body), fill(body)),
            None if is_browser => (HTML, page(&self.cause.detail(), seconds)),
            None => ("application/problem+json", self.problem(status)),
        };
        let mut headers: Vec<Header> = vec![("content-type".into(), content_type.into()), no_store()];
        headers.extend(seconds.map(|seconds| ("retry-after".into(), seconds.to_string())));
        headers.extend(redirect.map(|(to, _)| ("location".into(), fill(to))));
        headers.extend(cross_origin_headers(self.allow_origins, request));
        for (name, value) in self.style.iter().flat_map(|style| &style.headers) {
            if name != "content-type" || own.is_some() {
                headers.retain(|(other, _)| other != name);
                headers.push((name.clone().into(), fill(value)));
            }
        }
        HttpReply { code, status, headers, body }
    }

    fn problem(&self, status: u16) -> String {
        let title = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()).unwrap_or("Refused");
        let (code, detail) = (self.cause.code(), serde_json::Value::from(self.cause.detail()));
        format!(r#"{{"status":{status},"title":"{title}","code":"{code}","detail":{detail}}}"#)
    }
}

const HTML: &str = "text/html; charset=utf-8";

fn content_type_of(body: &str) -> &'static str {
    match body.trim_start().as_bytes() {
        [b'<', ..] => HTML,
        [b'{', b'"' | b' ' | b'\n', ..] => "application/json",
        _ => "text/plain; charset=utf-8",
    }
}

pub fn no_store() -> Header {
    ("cache-control".into(), "no-store".into())
}

/// Only a listed origin is echoed, so nothing that the caller wrote reaches a header.
pub fn cross_origin_headers(allowed: &[String], request: &Request<'_>) -> Vec<Header> {
    const EXPOSED: &str =
        "retry-after, ratelimit, ratelimit-policy, ratelimit-limit, ratelimit-remaining, ratelimit-reset";
    let listed = allowed.iter().find(|origin| request.raw("origin") == Some(origin.as_bytes()));
    let Some(origin) = listed.or_else(|| allowed.iter().find(|origin| *origin == "*")) else { return Vec::new() };
    let mut headers =
        vec![("access-control-allow-origin", origin.as_str()), ("access-control-expose-headers", EXPOSED)];
    if listed.is_some() {
        headers.extend([("access-control-allow-credentials", "true"), ("vary", "origin")]);
    }
    headers.into_iter().map(|(name, value)| (name.into(), value.to_owned())).collect()
}

fn page(detail: &str, seconds: Option<u64>) -> String {
    let (title, advice) = match seconds {
        None => ("Request refused", String::new()),
        Some(1) => ("Please wait", " Try again in a second.".into()),
        Some(seconds @ ..120) => ("Please wait", format!(" Try again in {seconds} seconds.")),
        Some(seconds @ ..7_200) => ("Please wait", format!(" Try again in {} minutes.", seconds.div_ceil(60))),
        Some(seconds) => ("Please wait", format!(" Try again in {} hours.", seconds.div_ceil(3_600))),
    };
    let detail = detail.replace('&', "&amp;").replace('<', "&lt;");
    format!(
        "<!doctype html><html lang=\"en\"><meta charset=\"utf-8\"><title>{title}</title>\
         <meta name=\"viewport\" content=\"width=device-width\"><meta name=\"color-scheme\" content=\"light dark\">\
         <body style=\"font: 1.1rem/1.5 system-ui, sans-serif; max-width: 32rem; margin: 20vh auto; padding: 0 1rem\">\
         <h1>{title}</h1><p>{detail}{advice}</p></body></html>"
    )
}
