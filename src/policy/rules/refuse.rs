//! `refuse`: how a rule's refusal looks.

use http::{HeaderName, HeaderValue};

use crate::policy::matching::Seen;
use crate::policy::syntax::{Node, Parsed};

#[derive(Default)]
pub struct Refuse {
    pub status: Option<u16>,
    pub redirect: Option<String>,
    /// Names in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Option<String>,
}

impl Refuse {
    pub fn read(node: &Node, seen: Seen) -> Parsed<Self> {
        let fields = node.fields("`refuse`", &["status", "redirect", "headers", "body"])?;
        let statuses = if fields.get("redirect").is_some() { 300..=399 } else { 200..=599 };
        let status = fields.optional("status", |node| Ok(node.count(statuses)? as u16))?;
        if seen == Seen::ByRateLimit {
            let reason = "cannot be set for a limit, since Envoy answers 429: use `body` and `headers`";
            fields.forbid("redirect", reason)?;
            if status != Some(429) {
                fields.forbid("status", reason)?;
            }
        }
        let header = |(name, key, value): (&str, &Node, &Node)| match HeaderName::try_from(name) {
            Ok(name) if matches!(name.as_str(), "content-length" | "transfer-encoding" | "connection" | "host") => {
                Err(key.fault(format!("Envoy sets `{name}` itself: remove it")))
            }
            Ok(name) => Ok((name.to_string(), header_value(value)?)),
            Err(_) => Err(key.fault(format!("`{name}` is not a header's name: use letters, digits and hyphens"))),
        };
        let headers = fields.or("headers", Vec::new(), |node| node.pairs("`headers`"))?;
        Ok(Self {
            status,
            redirect: fields.optional("redirect", header_value)?,
            headers: headers.into_iter().map(header).collect::<Parsed<_>>()?,
            body: fields.optional("body", |node| Ok(node.text()?.to_owned()))?,
        })
    }
}

fn header_value(node: &Node) -> Parsed<String> {
    let text = node.text()?.trim();
    match HeaderValue::from_str(text) {
        Ok(_) if text.is_ascii() => Ok(text.to_owned()),
        _ => Err(node.fault("this cannot stand in a header: write it on one line, in ASCII")),
    }
}
