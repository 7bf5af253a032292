//! What a policy cannot say about a deployment.

use std::net::IpAddr;
use std::str::FromStr;

use url::{Host, Url};

#[derive(Clone)]
pub struct Endpoint {
    /// A DNS name, or an address without brackets.
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    pub fn new(host: Host<impl Into<String>>, port: u16) -> Self {
        let host = match host {
            Host::Domain(name) => name.into(),
            Host::Ipv4(address) => address.to_string(),
            Host::Ipv6(address) => address.to_string(),
        };
        Self { host, port }
    }

    pub fn is_named(&self) -> bool {
        self.host.parse::<IpAddr>().is_err()
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |(host, port): (&str, &str)| Some(Self::new(Host::parse(host).ok()?, port.parse().ok()?));
        let endpoint = text.rsplit_once(':').and_then(read).filter(|endpoint| endpoint.port != 0);
        endpoint.ok_or("write HOST:PORT, as in app:3000 or [::1]:3000")
    }
}

/// A label, and the path or route that carries it.
#[derive(Clone)]
pub struct Label {
    pub name: String,
    pub place: String,
}

impl FromStr for Label {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('=') {
            Some((name, place)) if !name.is_empty() && !name.contains(',') && !place.is_empty() => {
                Ok(Self { name: name.into(), place: place.into() })
            }
            _ => Err("write one label, `=`, and where it goes"),
        }
    }
}

pub enum Jwks {
    Inline(String),
    Remote(Url),
}

pub struct Tokens {
    pub jwks: Jwks,
    pub issuer: String,
    pub audiences: Vec<String>,
}

/// The settings that every kind of proxy takes.
pub struct Wiring {
    pub service: Endpoint,
    pub tokens: Option<Tokens>,
    /// Where in its metadata the JWT filter leaves a token's claims.
    pub payload_key: String,
    pub labels: Vec<Label>,
    /// Logins and sign-ups pass while edgeward is unreachable.
    pub fail_open: bool,
}

impl Wiring {
    /// For a mesh, which labels routes by name: each route, and its labels with commas between.
    pub(super) fn labels_by_route(&self) -> indexmap::IndexMap<&str, String> {
        let mut routes = indexmap::IndexMap::<_, Vec<_>>::new();
        for label in &self.labels {
            routes.entry(label.place.as_str()).or_default().push(label.name.as_str());
        }
        routes.into_iter().map(|(route, labels)| (route, labels.join(","))).collect()
    }
}
