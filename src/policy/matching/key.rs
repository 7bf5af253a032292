//! `key` and `if_missing`: whose counter a request is charged to.

use std::net::IpAddr;

use super::Request;
use crate::policy::syntax::{Fields, Node, Parsed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfMissing {
    Skip,
    Ip,
    All,
    Refuse,
}

pub struct KeySpec {
    /// Sorted, so that their order in the policy does not matter. None for one counter.
    pub facts: Vec<String>,
    pub if_missing: IfMissing,
    pub ipv6_prefix: u8,
}

#[derive(PartialEq)]
pub enum Keyed<'a> {
    Yes,
    Skip,
    /// The fact that is missing.
    Refuse(&'a str),
}

/// One client owns a whole IPv6 network, so only the prefix counts.
pub fn push_address(address: IpAddr, ipv6_prefix: u8, push: &mut impl FnMut(&[u8])) {
    push(b"ip");
    match address {
        IpAddr::V4(address) => push(&address.octets()),
        IpAddr::V6(address) => push(&(address.to_bits() & !u128::MAX.unbounded_shr(ipv6_prefix.into())).to_be_bytes()),
    }
}

impl KeySpec {
    pub fn read(node: Option<&Node>, rule: &Fields<'_>, ipv6_prefix: u8) -> Parsed<Self> {
        let fact = |node: &Node| match node.text()?.trim() {
            "remote_address" => Ok("ip".to_owned()),
            name if name.contains([' ', ',', '+']) => {
                Err(node.fault(format!("`{name}` is not a fact: list several as in [ip, path]")))
            }
            name => Ok(name.to_owned()),
        };
        let mut facts = node.map_or(Ok(vec!["ip".to_owned()]), |node| node.each(fact))?;
        facts.sort();
        facts.dedup();
        if facts.iter().any(|fact| fact == "all") {
            if facts.len() > 1 {
                return Err(node
                    .map_or(rule.at, |node| node.at)
                    .fault("`all` is one counter: write it alone, or leave it out"));
            }
            facts.clear();
        }
        let choices =
            [("skip", IfMissing::Skip), ("ip", IfMissing::Ip), ("all", IfMissing::All), ("refuse", IfMissing::Refuse)];
        Ok(Self {
            facts,
            if_missing: rule.or("if_missing", IfMissing::Skip, |node| node.choice(&choices))?,
            ipv6_prefix,
        })
    }

    /// Hands over the parts of the key. Each value follows its kind, so that kinds never collide.
    pub fn resolve(&self, request: &Request<'_>, mut push: impl FnMut(&[u8])) -> Keyed<'_> {
        for fact in &self.facts {
            let name = match fact.as_str() {
                "principal" => {
                    ["identity", "subject"].into_iter().find(|name| request.raw(name).is_some()).unwrap_or("ip")
                }
                name => name,
            };
            let value = if name == "ip" { None } else { request.fact(name) };
            match (value, request.ip, self.if_missing) {
                (Some(value), ..) => {
                    push(name.as_bytes());
                    push(&value);
                    if matches!(name, "identity" | "subject") {
                        push(request.raw("issuer").unwrap_or_default());
                    }
                }
                (None, Some(ip), if_missing) if name == "ip" || if_missing == IfMissing::Ip => {
                    push_address(ip, self.ipv6_prefix, &mut push);
                }
                (None, _, if_missing) if if_missing == IfMissing::All || fact == "principal" => push(b""),
                (None, _, IfMissing::Refuse) => return Keyed::Refuse(fact),
                (None, ..) => return Keyed::Skip,
            }
        }
        Keyed::Yes
    }
}
