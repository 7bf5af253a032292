//! A whole Envoy configuration, or its pieces.

use std::net::SocketAddr;

use ipnet::IpNet;

use super::routes::{self, Routes};
use super::text::{TYPES, indent, item, quote};
use super::{Endpoint, Jwks, Needs, Wiring, access_log, clusters, filters};

const PATHS: &str = "normalize_path: true\nmerge_slashes: true\npath_with_escaped_slashes_action: REJECT_REQUEST\n";
const REGEX_LIMIT: &str = "layered_runtime: # a route's regex may be over the default size, which is 100
  layers: [{name: edgeward, static_layer: {re2.max_program_size.error_level: 32768}}]\n";

pub struct Listener {
    pub address: SocketAddr,
    pub upstream: Endpoint,
    pub websockets: Vec<String>,
    pub trusted_hops: u32,
    /// Names the client in place of X-Forwarded-For.
    pub client_header: Option<String>,
    /// If there are any, only these peers are believed about the client.
    pub trusted_networks: Vec<IpNet>,
    /// The file of certificates that a JWKS server is checked against.
    pub authorities: String,
    pub access_log: Option<String>,
}

struct Pieces {
    manager: String,
    filters: String,
    routes: Routes,
    clusters: String,
}

impl Pieces {
    fn new(needs: &Needs<'_>, wiring: &Wiring, listener: &Listener) -> Result<Self, String> {
        let tokens = wiring.tokens.as_ref().filter(|_| needs.reads_tokens());
        let mut clusters = item(&clusters::service(&wiring.service));
        if let Some(Jwks::Remote(url)) = tokens.map(|tokens| &tokens.jwks) {
            clusters += &item(&clusters::jwks(url, &listener.authorities).ok_or("the JWKS URL has no host: add one")?);
        }
        let logger = listener.access_log.as_ref().map(|path| access_log::logger(path, needs, wiring));
        Ok(Self {
            manager: PATHS.to_owned() + &filters::manager_fields(needs, logger),
            filters: filters::chain(needs, wiring, tokens)
                .iter()
                .map(|filter| item(&filter.for_own_routes()))
                .collect(),
            routes: routes::build(needs, wiring, &listener.websockets)?,
            clusters,
        })
    }
}

pub fn whole(needs: &Needs<'_>, wiring: &Wiring, listener: &Listener) -> Result<String, String> {
    let Pieces { manager, filters, routes, clusters } = Pieces::new(needs, wiring, listener)?;
    let has_two_chains = !listener.trusted_networks.is_empty();
    let (routes_anchor, filters_anchor) = if has_two_chains { (" &routes", " &filters") } else { ("", "") };
    let fields = format!(
        r#"{}{manager}route_config:{routes_anchor}
  virtual_hosts:
  - name: app
    domains: ["*"]
    routes:
{}    - match: {{prefix: /}}
      route: {{cluster: app}}
http_filters:{filters_anchor}
{filters}- name: envoy.filters.http.router
  typed_config: {{"@type": {TYPES}.extensions.filters.http.router.v3.Router}}
"#,
        client_address(listener),
        indent(4, &routes.text)
    );
    let chains = if has_two_chains {
        let range = |net: &IpNet| {
            format!("- {{address_prefix: {}, prefix_len: {}}}\n", quote(&net.network().to_string()), net.prefix_len())
        };
        let ranges = indent(2, &listener.trusted_networks.iter().map(range).collect::<String>());
        let direct = format!("use_remote_address: true\n{manager}route_config: *routes\nhttp_filters: *filters\n");
        format!(
            "# Envoy would believe any peer about the client, so the trusted networks have a chain of their own.
filter_chains:
{}# Any other peer is the client, whatever its headers say.
default_filter_chain:
{}",
            item(&format!("filter_chain_match:\n  source_prefix_ranges:\n{ranges}{}", chain("trusted", &fields))),
            indent(2, &chain("direct", &direct))
        )
    } else {
        format!("filter_chains:\n{}", item(&chain("edge", &fields)))
    };
    Ok(format!(
        "{}node: {{id: edge-1, cluster: edge}}
{}static_resources:
  listeners:
  - name: edge
    address: {}
{}  clusters:
{}",
        heading(needs, wiring),
        if routes.has_large_regex { REGEX_LIMIT } else { "" },
        clusters::socket_address(&listener.address.ip().to_string(), listener.address.port()),
        indent(4, &chains),
        indent(2, &(clusters + &item(&clusters::plain("app", &listener.upstream))))
    ))
}

pub fn fragments(needs: &Needs<'_>, wiring: &Wiring, listener: &Listener) -> Result<String, String> {
    let Pieces { manager, filters, routes, clusters } = Pieces::new(needs, wiring, listener)?;
    let mut text = heading(needs, wiring);
    text += "\n# Fields of the HttpConnectionManager.\nhttp_connection_manager:\n";
    text += &indent(2, &(client_address(listener) + &manager));
    text += &format!("\n# In this order, after any authentication and before the router.\nhttp_filters:\n{filters}");
    if !routes.text.is_empty() {
        text += "\n# First in each virtual host. Put your cluster in place of `app`.\n";
        text += &format!("routes:\n{}", routes.text);
    }
    text += &format!("\n# Beside your own.\nclusters:\n{clusters}");
    if routes.has_large_regex {
        text += &format!("\n# In the bootstrap.\n{REGEX_LIMIT}");
    }
    Ok(text)
}

fn heading(needs: &Needs<'_>, wiring: &Wiring) -> String {
    super::heading("envoy", "Needs Envoy 1.36 or later.", needs, wiring)
}

fn client_address(listener: &Listener) -> String {
    match &listener.client_header {
        None => format!(
            "use_remote_address: true\nxff_num_trusted_hops: {} # the number of proxies in front of Envoy\n",
            listener.trusted_hops
        ),
        Some(header) => format!(
            r#"original_ip_detection_extensions:
- name: envoy.http.original_ip_detection.custom_header
  typed_config:
    "@type": {TYPES}.extensions.http.original_ip_detection.custom_header.v3.CustomHeaderConfig
    header_name: {}
"#,
            quote(header)
        ),
    }
}

fn chain(name: &str, fields: &str) -> String {
    format!(
        r#"filters:
- name: envoy.filters.network.http_connection_manager
  typed_config:
    "@type": {TYPES}.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
    stat_prefix: {name}
{}"#,
        indent(4, fields)
    )
}
