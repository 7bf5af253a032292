//! `edgeward explain`.

use anyhow::ensure;
use url::{Position, Url, form_urlencoded};

use super::chosen::Chosen;
use crate::explain::{Question, explain};
use crate::policy::{Facts, parse_address};

type Pair = (String, String);

#[derive(clap::Args)]
pub struct Explain {
    #[command(flatten)]
    chosen: Chosen,
    /// Such as GET
    #[arg(required_unless_present = "descriptor", requires = "path", value_parser = parse_method)]
    method: Option<String>,
    /// A path, or a whole URL
    #[arg(value_parser = parse_target)]
    path: Option<String>,
    /// The client's address
    #[arg(long, value_name = "ADDRESS", default_value = "192.0.2.1", value_parser = parse_ip)]
    ip: String,
    /// The request's host [default: the URL's]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// The caller's verified identity
    #[arg(long, value_name = "NAME")]
    identity: Option<String>,
    /// The `sub` of a verified token
    #[arg(long, value_name = "NAME")]
    subject: Option<String>,
    /// The `iss` of a verified token
    #[arg(long, value_name = "NAME")]
    issuer: Option<String>,
    /// A label of Envoy's route; may be repeated
    #[arg(long, value_name = "NAME")]
    label: Vec<String>,
    /// The request asks for an upgrade, as a WebSocket does
    #[arg(long)]
    upgrade: bool,
    /// Any other fact; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_fact)]
    fact: Vec<Pair>,
    /// A field of the body, for logins and sign-ups; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_pair)]
    field: Vec<Pair>,
    /// A header, for logins that take the account from one; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_pair)]
    header: Vec<Pair>,
    /// A descriptor for the rules under `descriptors`; may be repeated
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = parse_descriptor)]
    descriptor: Vec<Entries>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone)]
struct Entries(Vec<Pair>);

fn parse_method(text: &str) -> Result<String, &'static str> {
    let is_method = http::Method::try_from(text).is_ok();
    is_method.then(|| text.into()).ok_or("the method comes first, as in GET /api/items")
}

fn parse_target(text: &str) -> Result<String, &'static str> {
    let is_target = text.starts_with('/') || Url::parse(text).is_ok_and(|url| url.has_host());
    is_target.then(|| text.into()).ok_or("begin the path with a slash, or give a whole URL")
}

fn parse_ip(text: &str) -> Result<String, &'static str> {
    parse_address(text.as_bytes()).map(|_| text.into()).ok_or("write an address such as 192.0.2.1 or 2001:db8::1")
}

fn parse_pair(text: &str) -> Result<Pair, &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.trim().is_empty()).ok_or("write it as name=value")?;
    Ok((name.trim().into(), value.into()))
}

fn parse_fact(text: &str) -> Result<Pair, String> {
    let (name, value) = parse_pair(text)?;
    match name.as_str() {
        "ip" | "remote_address" => Err("the address has an option of its own: use --ip".into()),
        "method" | "path" => Err(format!("the {name} is an argument of its own, as in GET /api/items")),
        _ => Ok((name, value)),
    }
}

fn parse_descriptor(text: &str) -> Result<Entries, &'static str> {
    text.split(',').map(parse_pair).collect::<Result<_, _>>().map(Entries)
}

fn as_bytes(pairs: &[Pair]) -> Facts<'_> {
    pairs.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect()
}

impl Explain {
    pub fn run(self) -> anyhow::Result<()> {
        self.chosen.announce_default();
        let policy = self.chosen.policy()?;
        let domain = self.chosen.domain_of(&policy)?;
        let facts = self.facts();
        for (index, (name, _)) in facts.iter().enumerate() {
            ensure!(facts[..index].iter().all(|(other, _)| other != name), "{name:?} is given twice: keep one");
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.field).finish();
        let question = Question {
            facts: as_bytes(&facts),
            headers: as_bytes(&self.header),
            body: body.as_bytes(),
            descriptors: self.descriptor.iter().map(|Entries(entries)| as_bytes(entries)).collect(),
        };
        super::print_report(&explain(domain, &question), self.json)
    }

    fn facts(&self) -> Vec<Pair> {
        let Some(path) = &self.path else { return Vec::new() };
        let host_of_url = || Url::parse(path).ok().map(|url| url[Position::BeforeHost..Position::AfterHost].to_owned());
        let built_in = [
            ("method", self.method.clone()),
            ("path", Some(path.clone())),
            ("host", self.host.clone().or_else(host_of_url)),
            ("ip", Some(self.ip.clone())),
            ("identity", self.identity.clone()),
            ("subject", self.subject.clone()),
            ("issuer", self.issuer.clone()),
            ("label", (!self.label.is_empty()).then(|| self.label.join(","))),
            ("upgrade", self.upgrade.then(|| "websocket".into())),
        ];
        let given = built_in.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        given.chain(self.fact.iter().cloned()).collect()
    }
}
