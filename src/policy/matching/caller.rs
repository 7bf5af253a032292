//! A caller as an operator reads it: the facts that its key is made of.

use std::fmt::{self, Write};
use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use super::{KeySpec, Request, push_address};
use crate::policy::FactSource;

const MAX_FACTS: usize = 8;
const MAX_VALUE_CHARS: usize = 200;
/// Descriptor rules declare no facts, yet Envoy is often told to send these headers.
const ALWAYS_SECRET: [&str; 2] = ["authorization", "cookie"];

/// Bounded in size, and free of secrets. Empty for a counter that all callers share.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallerName(Vec<(String, String)>);

impl CallerName {
    /// A secret is shown as a fingerprint, which tells callers apart and is too short to test guesses against.
    pub fn of_facts<'a>(facts: impl IntoIterator<Item = (&'a [u8], &'a [u8])>, sources: &[FactSource]) -> Self {
        let show = |(name, value): (&[u8], &[u8])| {
            let name = text_of(name);
            let is_secret = sources.iter().any(|source| source.secret && source.fact == name)
                || ALWAYS_SECRET.iter().any(|secret| name.eq_ignore_ascii_case(secret));
            (name, if is_secret { format!("#{}", &blake3::hash(value).to_hex()[..4]) } else { text_of(value) })
        };
        Self(facts.into_iter().take(MAX_FACTS).map(show).collect())
    }

    pub fn of_key(key: &KeySpec, request: &Request<'_>, sources: &[FactSource]) -> Self {
        let mut parts = Vec::new();
        key.resolve(request, |part| parts.push(part.to_vec()));
        Self::of_parts(parts, key.ipv6_prefix, sources)
    }

    pub fn of_address(address: Option<IpAddr>, ipv6_prefix: u8) -> Self {
        let mut parts = Vec::new();
        address.into_iter().for_each(|address| push_address(address, ipv6_prefix, &mut |part| parts.push(part.into())));
        Self::of_parts(parts, ipv6_prefix, &[])
    }

    pub fn of_account(account: &str) -> Self {
        Self(vec![("account".into(), text_of(account.as_bytes()))])
    }

    pub fn is_everyone(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, fact: &str) -> bool {
        self.0.iter().any(|(name, _)| name == fact)
    }

    /// Reads back what [`KeySpec::resolve`] hands over, so that a name cannot differ from its key.
    fn of_parts(parts: Vec<Vec<u8>>, ipv6_prefix: u8, sources: &[FactSource]) -> Self {
        let (mut parts, mut facts) = (parts.into_iter(), Vec::new());
        while let Some(name) = parts.find(|name| !name.is_empty()) {
            let value = parts.next().unwrap_or_default();
            let issuer = matches!(&name[..], b"identity" | b"subject").then(|| parts.next()).flatten();
            let value = if name == b"ip" { address_text(&value, ipv6_prefix).into_bytes() } else { value };
            facts.push((name, value));
            facts.extend(issuer.filter(|issuer| !issuer.is_empty()).map(|issuer| (b"issuer".into(), issuer)));
        }
        Self::of_facts(facts.iter().map(|(name, value)| (&name[..], &value[..])), sources)
    }
}

fn address_text(octets: &[u8], ipv6_prefix: u8) -> String {
    match (<[u8; 4]>::try_from(octets), <[u8; 16]>::try_from(octets)) {
        (Ok(octets), _) => IpAddr::from(octets).to_string(),
        (_, Ok(octets)) => format!("{}/{ipv6_prefix}", Ipv6Addr::from(octets)),
        _ => String::new(),
    }
}

fn text_of(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(4 * MAX_VALUE_CHARS + 4)]);
    let mut chars = text.chars();
    let mut shown: String = chars.by_ref().take(MAX_VALUE_CHARS).collect();
    shown.extend(chars.next().map(|_| '…'));
    shown
}

/// `name=value` pairs that are safe in a terminal or a log line.
impl fmt::Display for CallerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "._-:/@+#".contains(c));
        let mut line = String::new();
        for (name, value) in &self.0 {
            for (before, text) in [(if line.is_empty() { "" } else { " " }, name), ("=", value)] {
                if is_plain(text) { write!(line, "{before}{text}") } else { write!(line, "{before}{text:?}") }?;
            }
        }
        f.pad(if line.is_empty() { "all" } else { &line })
    }
}
