//! The facts of one request, in their normal forms.

use std::borrow::Cow;
use std::net::IpAddr;

use super::{Path, parse_address};

/// Facts that need no declared source.
pub const BUILT_IN_FACTS: [&str; 10] =
    ["ip", "method", "path", "host", "label", "upgrade", "identity", "subject", "issuer", "bearer"];

/// Among a route's labels, it says that the path may not be that route's: the labels then lift nothing.
pub const LABELS_IN_DOUBT: &str = "?";

/// Names and values as Envoy sent them: bytes, not always text.
pub type Facts<'a> = Vec<(&'a [u8], &'a [u8])>;

pub struct Request<'a> {
    facts: &'a [(&'a [u8], &'a [u8])],
    pub ip: Option<IpAddr>,
    pub path: Option<Path<'a>>,
    pub method: Option<Cow<'a, [u8]>>,
    pub label: Option<&'a [u8]>,
    pub is_authenticated: bool,
}

impl<'a> Request<'a> {
    pub fn new(facts: &'a [(&'a [u8], &'a [u8])]) -> Self {
        let mut request = Self { facts, ip: None, path: None, method: None, label: None, is_authenticated: false };
        // Backwards, so that the first of two entries wins, as in `raw`.
        for &(name, value) in facts.iter().rev().filter(|(_, value)| !value.is_empty()) {
            match name {
                b"remote_address" | b"ip" => request.ip = parse_address(value),
                b"path" => request.path = Some(Path::new(value)),
                b"method" if value.iter().any(u8::is_ascii_lowercase) => {
                    request.method = Some(value.to_ascii_uppercase().into())
                }
                b"method" => request.method = Some(value.into()),
                b"label" => request.label = Some(value),
                b"identity" | b"subject" | b"issuer" => request.is_authenticated = true,
                _ => {}
            }
        }
        request
    }

    /// A fact as it was sent. An empty one is absent.
    pub fn raw(&self, name: &str) -> Option<&'a [u8]> {
        self.facts.iter().find(|(key, value)| *key == name.as_bytes() && !value.is_empty()).map(|(_, value)| *value)
    }

    /// A fact in the form in which it is compared and counted.
    pub fn fact(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        match name {
            "path" => self.path.as_ref().map(|path| path.resolved().into()),
            "method" => self.method.as_deref().map(Cow::from),
            "host" => self.raw(name).map(normal_host),
            "upgrade" => self.raw(name).map(|_| Cow::from(&b"true"[..])),
            _ => self.raw(name).map(Cow::from),
        }
    }

    /// A route carries one label, or several with commas between.
    pub fn labels(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.listed_labels().filter(|label| *label != LABELS_IN_DOUBT.as_bytes())
    }

    fn listed_labels(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.label.into_iter().flat_map(|labels| labels.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
    }

    pub fn is_ambiguous(&self) -> bool {
        self.path.as_ref().is_some_and(Path::is_ambiguous)
            || self.listed_labels().any(|label| label == LABELS_IN_DOUBT.as_bytes())
    }
}

/// Without case, port and trailing dot.
pub fn normal_host(host: &[u8]) -> Cow<'_, [u8]> {
    let port = host.iter().rposition(|&byte| byte == b':').filter(|&colon| !host[colon..].contains(&b']'));
    let mut host = &host[..port.unwrap_or(host.len())];
    while let Some(shorter) = host.strip_suffix(b".") {
        host = shorter;
    }
    if host.iter().any(u8::is_ascii_uppercase) { host.to_ascii_lowercase().into() } else { host.into() }
}
