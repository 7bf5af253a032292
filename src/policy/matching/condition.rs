//! `when`, `unless`, and the items of `exempt` and `block`.

use std::collections::HashSet;

use wildcard::{Wildcard, WildcardBuilder};

use super::address::{Networks, parse_network};
use super::request::normal_host;
use super::{PathPattern, Request};
use crate::credentials::{FieldName, fold_account};
use crate::policy::syntax::{Node, Parsed, Position, closest};

const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"];

/// Which of Envoy's calls a rule is matched against.
#[derive(Clone, Copy, PartialEq)]
pub enum Seen {
    ByRateLimit,
    /// Has a body, but no label and no verified token.
    ByAuthz,
}

/// The values that one fact may have.
pub struct OneOf {
    pub fact: String,
    pub exact: HashSet<Box<[u8]>, foldhash::fast::RandomState>,
    pub globs: Vec<Wildcard<'static>>,
}

impl OneOf {
    fn new(fact: &str, values: impl IntoIterator<Item = Vec<u8>>) -> Self {
        let (globs, exact): (Vec<_>, Vec<_>) = values.into_iter().partition(|value| value.contains(&b'*'));
        let glob = |text| WildcardBuilder::from_owned(text).without_one_metasymbol().without_escape().build().ok();
        let exact = exact.into_iter().map(Vec::into_boxed_slice).collect();
        Self { fact: fact.to_owned(), exact, globs: globs.into_iter().filter_map(glob).collect() }
    }

    fn has(&self, value: &[u8]) -> bool {
        self.exact.contains(value) || self.globs.iter().any(|glob| glob.is_match(value))
    }

    fn matches(&self, request: &Request<'_>) -> bool {
        match self.fact.as_str() {
            "label" => request.labels().any(|label| self.has(label)),
            fact => request.fact(fact).is_some_and(|value| self.has(&value)),
        }
    }

    fn covers(&self, other: &Self) -> bool {
        self.fact == other.fact
            && other.exact.iter().all(|value| self.has(value))
            && other.globs.iter().all(|glob| self.has(glob.pattern()))
    }
}

/// A part of a condition that a request fails.
pub enum Unmet<'a> {
    Caller,
    Fact(&'a OneOf),
    Path,
    Upgrade,
    Network,
}

/// Every part that is given must hold.
#[derive(Default)]
pub struct Condition {
    pub at: Position,
    pub paths: Vec<PathPattern>,
    pub methods: Vec<String>,
    /// Hosts, labels and other facts.
    pub facts: Vec<OneOf>,
    pub authenticated: Option<bool>,
    pub upgrade: Option<bool>,
    networks: Option<Networks>,
    /// Body fields and their folded values. Only the engine has a body to compare them with.
    pub fields: Vec<(FieldName, Vec<String>)>,
}

impl Condition {
    pub fn read(node: &Node, what: &str, seen: Seen) -> Parsed<Self> {
        let keys = ["paths", "methods", "hosts", "labels", "networks", "caller", "upgrade", "facts", "fields"];
        let fields = node.fields(what, &keys)?;
        if seen == Seen::ByAuthz {
            let reason =
                "could never match here, since ext_authz gets no label or token: select by paths, hosts or fields";
            ["labels", "caller", "facts"].iter().try_for_each(|key| fields.forbid(key, reason))?;
        } else {
            fields.forbid("fields", "could never match here, since only logins and signups see the body: remove it")?;
        }
        let bytes = |node: &Node| Ok(node.text()?.as_bytes().to_vec());
        let mut facts = Vec::new();
        facts.extend(fields.optional("hosts", |node| Ok(OneOf::new("host", node.each(read_host)?)))?);
        facts.extend(fields.optional("labels", |node| Ok(OneOf::new("label", node.each(read_label)?)))?);
        for (name, key, values) in fields.or("facts", Vec::new(), |node| node.pairs("`facts`"))? {
            let own_keys =
                [("ip", "networks"), ("path", "paths"), ("method", "methods"), ("host", "hosts"), ("label", "labels")];
            if matches!(name, "principal" | "all") {
                return Err(key.fault(format!(
                    "`{name}` is a key, and no request has it as a fact: use `subject` or `identity`"
                )));
            }
            if let Some((_, own)) =
                own_keys.iter().chain(&[("remote_address", "networks")]).find(|(fact, _)| *fact == name)
            {
                return Err(key.fault(format!("`{name}` has a condition of its own: use `{own}`")));
            }
            facts.push(OneOf::new(name, values.each(bytes)?));
        }
        let body_field = |(_, key, values): (_, &Node, &Node)| {
            Ok((key.parse(FieldName::parse)?, values.each(|value| Ok(fold_account(value.text()?, false)))?))
        };
        let body_fields = fields.or("fields", Vec::new(), |node| node.pairs("`fields`"))?;
        Ok(Self {
            at: node.at,
            paths: fields.list("paths", |node| node.parse(|text| PathPattern::parse(text, seen == Seen::ByAuthz)))?,
            methods: fields.list("methods", Self::read_method)?,
            facts,
            authenticated: fields
                .optional("caller", |node| node.choice(&[("anonymous", false), ("authenticated", true)]))?,
            upgrade: fields.optional("upgrade", Node::flag)?,
            networks: fields.optional("networks", |node| Ok(Networks::new(node.each(|n| n.parse(parse_network))?)))?,
            fields: body_fields.into_iter().map(body_field).collect::<Parsed<_>>()?,
        })
    }

    pub fn read_method(node: &Node) -> Parsed<String> {
        node.parse(parse_method)
    }

    pub fn matches(&self, request: &Request<'_>) -> bool {
        self.has_method(request) && self.matches_but_for_method(request)
    }

    pub fn has_method(&self, request: &Request<'_>) -> bool {
        let is_listed = |method: &[u8]| self.methods.iter().any(|listed| listed.as_bytes() == method);
        self.methods.is_empty() || request.method.as_deref().is_some_and(is_listed)
    }

    pub fn matches_but_for_method(&self, request: &Request<'_>) -> bool {
        self.unmet_but_for_method(request).is_none()
    }

    /// The first part that does not hold.
    pub fn unmet_but_for_method(&self, request: &Request<'_>) -> Option<Unmet<'_>> {
        let has_path = || request.path.as_ref().is_some_and(|path| self.paths.iter().any(|p| p.matches(path)));
        if self.authenticated.is_some_and(|authenticated| authenticated != request.is_authenticated) {
            Some(Unmet::Caller)
        } else if let Some(values) = self.facts.iter().find(|fact| !fact.matches(request)) {
            Some(Unmet::Fact(values))
        } else if !self.paths.is_empty() && !has_path() {
            Some(Unmet::Path)
        } else if self.upgrade.is_some_and(|upgrade| upgrade != request.raw("upgrade").is_some()) {
            Some(Unmet::Upgrade)
        } else if self.networks.as_ref().is_some_and(|networks| request.ip.is_none_or(|ip| !networks.contains(ip))) {
            Some(Unmet::Network)
        } else {
            None
        }
    }

    /// The facts that it looks at, beside the method, the path and whether the caller is authenticated.
    pub fn facts_read(&self) -> impl Iterator<Item = &str> {
        let compared = self.facts.iter().map(|values| values.fact.as_str());
        compared.chain(self.upgrade.map(|_| "upgrade")).chain(self.networks.as_ref().map(|_| "ip"))
    }

    /// Like `matches`, for a condition that lifts a rule: a path in doubt earns nothing.
    pub fn excuses(&self, request: &Request<'_>) -> bool {
        !request.is_ambiguous() && self.matches(request)
    }

    /// Whether the answer may depend on how the path is read. Envoy picks a route, and so a label, by the path.
    pub fn goes_by_path(&self) -> bool {
        !self.paths.is_empty() || self.facts.iter().any(|values| values.fact == "label")
    }

    pub fn spells(&self, request: &Request<'_>) -> bool {
        request.path.as_ref().is_some_and(|path| self.paths.iter().any(|pattern| pattern.spells(path)))
    }

    pub fn has_host(&self, request: &Request<'_>) -> bool {
        self.facts.iter().filter(|values| values.fact == "host").all(|hosts| hosts.matches(request))
    }

    /// The part of the path that a pattern names, so that a suffix or a further segment makes no new scope.
    pub fn stem_of<'a>(&self, request: &'a Request<'_>) -> Option<&'a [u8]> {
        self.paths.iter().find_map(|pattern| pattern.stem_of(request.path.as_ref()?))
    }

    /// Whether this surely matches every request that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        fn all_in<T>(own: &[T], others: &[T], covers: impl Fn(&T, &T) -> bool) -> bool {
            own.is_empty()
                || (!others.is_empty() && others.iter().all(|other| own.iter().any(|own| covers(own, other))))
        }
        self.authenticated.is_none_or(|_| self.authenticated == other.authenticated)
            && self.upgrade.is_none_or(|_| self.upgrade == other.upgrade)
            && self.fields.is_empty()
            && all_in(&self.methods, &other.methods, String::eq)
            && self.facts.iter().all(|own| other.facts.iter().any(|other| own.covers(other)))
            && all_in(&self.paths, &other.paths, PathPattern::covers)
            && self.networks.as_ref().is_none_or(|own| other.networks.as_ref().is_some_and(|other| own.covers(other)))
    }

    /// `covers` takes at most about the product of two conditions' sizes.
    pub fn size(&self) -> usize {
        let values = self.facts.iter().map(|values| values.exact.len() + values.globs.len()).sum::<usize>();
        1 + self.paths.len() + self.methods.len() + values + self.networks.as_ref().map_or(0, Networks::count)
    }

    pub fn matches_everything(&self) -> bool {
        self.covers(&Self::default())
    }
}

fn parse_method(text: &str) -> Result<String, String> {
    let method = text.trim().to_ascii_uppercase();
    if !method.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-') {
        return Err(format!("`{text}` is not a method: list them as in [GET, POST], or leave `methods` out"));
    }
    // Other methods exist, as in WebDAV, but none of them is one slip away from these.
    match closest(&method, METHODS).filter(|known| strsim::damerau_levenshtein(known, &method) == 1) {
        Some(known) => Err(format!("`{text}` is not a method: did you mean `{known}`?")),
        None => Ok(method),
    }
}

fn read_host(node: &Node) -> Parsed<Vec<u8>> {
    match node.text()?.trim() {
        text if text.contains(['/', ' ', ',']) || !text.is_ascii() => {
            Err(node
                .fault(format!("`{text}` could never be a host: write the name alone, in ASCII, as in *.example.com")))
        }
        text => Ok(normal_host(text.as_bytes()).into_owned()),
    }
}

fn read_label(node: &Node) -> Parsed<Vec<u8>> {
    match node.text()?.trim() {
        text if text.contains([',', '*']) => {
            Err(node.fault(format!("`{text}` could never be a label: list whole names, as in [grpc, internal]")))
        }
        text => Ok(text.as_bytes().to_vec()),
    }
}
