//! `edgeward envoy`, `edgeward istio` and `edgeward envoy-gateway`.

use std::io::Write;
use std::net::SocketAddr;

use anyhow::{Context, anyhow, bail};
use ipnet::IpNet;

use super::chosen::Chosen;
use crate::policy::Severity;
use crate::proxy::{Endpoint, Jwks, Label, Needs, Tokens, Wiring, bootstrap, gateway, istio};

const IN_CLUSTER: &str = "edgeward.edgeward.svc.cluster.local:8081";

#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    chosen: Chosen,
    /// Verify tokens with the keys at this URL, or in this file, which is copied into the output
    #[arg(long, value_name = "URL|FILE", requires = "issuer")]
    jwks: Option<String>,
    /// The `iss` of those tokens
    #[arg(long, value_name = "NAME", requires = "jwks")]
    issuer: Option<String>,
    /// Take only tokens with this `aud`; may be repeated
    #[arg(long, value_name = "NAME", requires = "jwks")]
    audience: Vec<String>,
    /// Let logins and sign-ups through while edgeward is unreachable
    #[arg(long)]
    fail_open: bool,
}

#[derive(clap::Args)]
pub struct Envoy {
    #[command(flatten)]
    common: Common,
    /// Where Envoy listens
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:10000")]
    listen: SocketAddr,
    /// The application
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:3000")]
    upstream: Endpoint,
    /// edgeward's gRPC port
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8081")]
    service: Endpoint,
    /// Give a path a label, as in costly=/api/export/**; may be repeated
    #[arg(long, value_name = "LABEL=PATH")]
    label: Vec<Label>,
    /// Allow WebSockets on this path; may be repeated
    #[arg(long, value_name = "PATH")]
    websocket: Vec<String>,
    /// How many proxies in front of Envoy add to X-Forwarded-For
    #[arg(long, value_name = "N", default_value_t = 0, group = "forwarded")]
    trusted_hops: u32,
    /// Take the client's address from this header, such as cf-connecting-ip
    #[arg(long, value_name = "NAME", group = "forwarded", requires = "trusted_network")]
    client_header: Option<http::HeaderName>,
    /// Believe only these peers about the client's address; may be repeated
    #[arg(long, value_name = "CIDR", requires = "forwarded", conflicts_with = "fragments")]
    trusted_network: Vec<IpNet>,
    /// The authorities that a JWKS server's certificate is checked against, on Envoy's machine
    #[arg(long, value_name = "PATH", default_value = "/etc/ssl/certs/ca-certificates.crt")]
    jwks_ca: String,
    /// The `payload_in_metadata` of the JWT filter
    #[arg(long, value_name = "KEY", default_value = "jwt")]
    jwt_payload: String,
    /// Have Envoy write an access log for `edgeward replay` to this file, such as /dev/stdout
    #[arg(long, value_name = "FILE")]
    access_log: Option<String>,
    /// Print the pieces to add to an existing configuration
    #[arg(long, conflicts_with = "client_header")]
    fragments: bool,
}

#[derive(clap::Args)]
pub struct Istio {
    #[command(flatten)]
    common: Common,
    /// edgeward's gRPC port
    #[arg(long, value_name = "HOST:PORT", default_value = IN_CLUSTER)]
    service: Endpoint,
    /// The namespace of the gateway's pods
    #[arg(long, value_name = "NAME", default_value = "istio-system")]
    namespace: String,
    /// A label of those pods; may be repeated
    #[arg(long, value_name = "KEY=VALUE", default_value = "istio=ingressgateway", value_parser = pair('='))]
    selector: Vec<(String, String)>,
    /// Give a label to a VirtualService's route of this name; may be repeated
    #[arg(long, value_name = "LABEL=ROUTE")]
    label: Vec<Label>,
}

#[derive(clap::Args)]
pub struct EnvoyGateway {
    #[command(flatten)]
    common: Common,
    /// edgeward's gRPC port
    #[arg(long, value_name = "HOST:PORT", default_value = IN_CLUSTER)]
    service: Endpoint,
    /// The Gateway
    #[arg(long, value_name = "NAMESPACE/NAME", default_value = "default/eg", value_parser = pair('/'))]
    gateway: (String, String),
    /// A listener's xDS name, such as default/eg/https or tcp-443; may be repeated [default: NAMESPACE/NAME/http]
    #[arg(long, value_name = "NAME")]
    listener: Vec<String>,
    /// The xDS name of a route configuration with labelled routes; may be repeated [default: as the listeners]
    #[arg(long, value_name = "NAME")]
    route_config: Vec<String>,
    /// Give a label to an HTTPRoute or GRPCRoute; may be repeated
    #[arg(long, value_name = "LABEL=NAMESPACE/NAME")]
    label: Vec<Label>,
    /// The name of the JWT provider in the SecurityPolicy
    #[arg(long, value_name = "NAME", default_value = "jwt")]
    jwt_provider: String,
}

fn pair(separator: char) -> impl Fn(&str) -> Result<(String, String), String> + Clone {
    move |text| match text.split_once(separator) {
        Some((left, right)) if !left.is_empty() && !right.is_empty() => Ok((left.into(), right.into())),
        _ => Err(format!("write two parts with `{separator}` between")),
    }
}

impl Envoy {
    pub fn run(self) -> anyhow::Result<()> {
        if self.trusted_hops > 0 && self.trusted_network.is_empty() {
            warn("callers who reach Envoy directly can forge their address: add --trusted-network");
        }
        let listener = bootstrap::Listener {
            address: self.listen,
            upstream: self.upstream,
            websockets: self.websocket,
            trusted_hops: self.trusted_hops,
            client_header: self.client_header.map(|name| name.to_string()),
            trusted_networks: self.trusted_network,
            authorities: self.jwks_ca,
            access_log: self.access_log,
        };
        let write = if self.fragments { bootstrap::fragments } else { bootstrap::whole };
        self.common.print(self.service, self.jwt_payload, self.label, |needs, wiring| write(needs, wiring, &listener))
    }
}

impl Istio {
    pub fn run(self) -> anyhow::Result<()> {
        let workload = istio::Workload { namespace: self.namespace, selector: self.selector };
        self.common.print(self.service, istio::PAYLOAD_KEY.into(), self.label, |needs, wiring| {
            Ok(istio::resources(needs, wiring, &workload))
        })
    }
}

impl EnvoyGateway {
    pub fn run(self) -> anyhow::Result<()> {
        let (namespace, name) = self.gateway;
        let listeners = if self.listener.is_empty() { vec![format!("{namespace}/{name}/http")] } else { self.listener };
        let route_configs = if self.route_config.is_empty() { listeners.clone() } else { self.route_config };
        let target = gateway::Gateway { namespace, name, listeners, route_configs };
        self.common.print(self.service, self.jwt_provider, self.label, |needs, wiring| {
            gateway::resources(needs, wiring, &target)
        })
    }
}

impl Common {
    fn print(
        self,
        service: Endpoint,
        payload_key: String,
        labels: Vec<Label>,
        write: impl FnOnce(&Needs<'_>, &Wiring) -> Result<String, String>,
    ) -> anyhow::Result<()> {
        let policy = self.chosen.policy()?;
        let domain = self.chosen.domain_of(&policy)?;
        let jwks = self.jwks.as_deref().map(read_jwks).transpose()?;
        let tokens = jwks.zip(self.issuer).map(|(jwks, issuer)| Tokens { jwks, issuer, audiences: self.audience });
        let (needs, wiring) =
            (Needs::of(domain), Wiring { service, tokens, payload_key, labels, fail_open: self.fail_open });
        let text = needs.validate().and_then(|()| write(&needs, &wiring)).map_err(|error| anyhow!(error))?;
        for remark in policy.remarks.iter().filter(|remark| remark.severity == Severity::Warning) {
            _ = writeln!(std::io::stderr(), "{remark}");
        }
        needs.warnings(&wiring).iter().for_each(|warning| warn(warning));
        super::print(&text)
    }
}

fn warn(message: &str) {
    _ = writeln!(std::io::stderr(), "warning: {message}");
}

fn read_jwks(source: &str) -> anyhow::Result<Jwks> {
    if source.starts_with("https://") || source.starts_with("http://") {
        return Ok(Jwks::Remote(source.parse().context("--jwks is not a URL")?));
    }
    let text = std::fs::read_to_string(source).with_context(|| format!("cannot read the JWKS {source:?}"))?;
    match serde_json::from_str::<serde_json::Value>(&text) {
        Ok(keys) if keys["keys"].is_array() => Ok(Jwks::Inline(keys.to_string())),
        _ => bail!("{source:?} is not a JWKS: give a JSON file with a list of `keys`, or its URL"),
    }
}
