//! The servers that Envoy calls.

use url::Url;

use super::Endpoint;
use super::text::{TYPES, quote};

pub fn socket_address(host: &str, port: u16) -> String {
    let host = if host.parse::<std::net::Ipv4Addr>().is_ok() { host.into() } else { quote(host) };
    format!("{{socket_address: {{address: {host}, port_value: {port}}}}}")
}

pub fn plain(name: &str, endpoint: &Endpoint) -> String {
    let discovery = "type: STRICT_DNS # takes each address of the name in turn\ndns_lookup_family: V4_PREFERRED\n";
    let discovery = if endpoint.is_named() { discovery } else { "" };
    let address = socket_address(&endpoint.host, endpoint.port);
    format!(
        "name: {name}
{discovery}connect_timeout: 1s
load_assignment:
  cluster_name: {name}
  endpoints: [{{lb_endpoints: [{{endpoint: {{address: {address}}}}}]}}]\n"
    )
}

pub fn service(endpoint: &Endpoint) -> String {
    format!(
        r#"{}typed_extension_protocol_options:
  envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
    "@type": {TYPES}.extensions.upstreams.http.v3.HttpProtocolOptions
    explicit_http_config: {{http2_protocol_options: {{}}}}
"#,
        plain("edgeward", endpoint)
    )
}

pub fn jwks(url: &Url, authorities: &str) -> Option<String> {
    let endpoint = Endpoint::new(url.host()?, url.port_or_known_default()?);
    let mut cluster = plain("jwks", &endpoint);
    if url.scheme() == "https" {
        let (host, authorities) = (quote(&endpoint.host), quote(authorities));
        let kind = if endpoint.is_named() { "DNS" } else { "IP_ADDRESS" };
        cluster += &format!(
            r#"transport_socket:
  name: envoy.transport_sockets.tls
  typed_config:
    "@type": {TYPES}.extensions.transport_sockets.tls.v3.UpstreamTlsContext
    sni: {host}
    common_tls_context:
      validation_context: # without it, Envoy takes keys from any server
        trusted_ca: {{filename: {authorities}}}
        match_typed_subject_alt_names: [{{san_type: {kind}, matcher: {{exact: {host}}}}}]
"#
        );
    }
    Some(cluster)
}
