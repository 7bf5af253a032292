//! `facts`: where further facts come from.

use super::syntax::{Node, Parsed};

const MAX_FACTS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Of a token that Envoy verified.
    Claim,
    Header,
    Cookie,
    Query,
    ResponseHeader,
}

const ORIGINS: [(&str, Origin); 5] = [
    ("claim", Origin::Claim),
    ("header", Origin::Header),
    ("cookie", Origin::Cookie),
    ("query", Origin::Query),
    ("response_header", Origin::ResponseHeader),
];

pub struct FactSource {
    pub fact: String,
    pub origin: Origin,
    /// The claim's, header's, cookie's or parameter's name.
    pub name: String,
    /// Its values must never be shown. Like all others, they are stored only as part of a hash.
    pub secret: bool,
    /// An earlier filter has checked it, so callers cannot make values up.
    pub verified: bool,
}

impl FactSource {
    pub fn read_all(node: &Node) -> Parsed<Vec<Self>> {
        let pairs = node.pairs("`facts`")?;
        if pairs.len() > MAX_FACTS {
            return Err(node.fault(format!("a domain has at most {MAX_FACTS} facts: remove those that no rule uses")));
        }
        pairs.into_iter().map(|(fact, key, source)| Self::read(fact, key, source)).collect()
    }

    fn read(fact: &str, key: &Node, source: &Node) -> Parsed<Self> {
        let is_of_token = matches!(fact, "identity" | "subject" | "issuer");
        let is_reserved = matches!(fact, "principal" | "all" | "edgeward" | "remote_address" | "lease" | "attempt");
        if is_reserved || (super::matching::BUILT_IN_FACTS.contains(&fact) && !is_of_token) {
            return Err(key.fault(format!("`{fact}` is built in: choose another name")));
        }
        let keys: Vec<_> = ORIGINS.iter().map(|(name, _)| *name).chain(["secret", "verified"]).collect();
        let fields = source.fields("a fact's source", &keys)?;
        let given: Vec<_> = ORIGINS.iter().filter_map(|(key, origin)| Some((*origin, fields.get(key)?))).collect();
        let [(origin, name)] = given[..] else {
            return Err(
                source.fault("a fact has one source: give one of claim, header, cookie, query, response_header")
            );
        };
        Ok(Self {
            fact: fact.to_owned(),
            origin,
            name: name.text()?.trim().to_owned(),
            secret: fields.or("secret", false, Node::flag)?,
            verified: origin == Origin::Claim || fields.or("verified", is_of_token, Node::flag)?,
        })
    }
}
