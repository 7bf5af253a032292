//! Resources for an Istio gateway.

use super::text::{TYPES, indent, item, quote, quote_all};
use super::{Jwks, MANAGER, Needs, Wiring, clusters, filters};

/// Where Istio's JWT filter leaves the claims.
pub const PAYLOAD_KEY: &str = "payload";

pub struct Workload {
    pub namespace: String,
    pub selector: Vec<(String, String)>,
}

pub fn resources(needs: &Needs<'_>, wiring: &Wiring, workload: &Workload) -> String {
    let pairs: Vec<_> =
        workload.selector.iter().map(|(key, value)| format!("{}: {}", quote(key), quote(value))).collect();
    let (selector, namespace) = (pairs.join(", "), quote(&workload.namespace));
    let mut text = super::heading("istio", "Needs a proxy built on Envoy 1.36 or later.", needs, wiring);
    text += &format!(
        "apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: {{name: edgeward, namespace: {namespace}}}
spec:
  workloadSelector:
    labels: {{{selector}}}
  configPatches:
{}",
        indent(2, &patches(needs, wiring))
    );
    if let Some(tokens) = wiring.tokens.as_ref().filter(|_| needs.reads_tokens()) {
        let keys = match &tokens.jwks {
            Jwks::Inline(keys) => format!("jwks: {}", quote(keys)),
            Jwks::Remote(url) => format!("jwksUri: {}", quote(url.as_str())),
        };
        text += &format!(
            "---
# A request without a token is anonymous. One with a bad token gets 401.
apiVersion: security.istio.io/v1
kind: RequestAuthentication
metadata: {{name: edgeward, namespace: {namespace}}}
spec:
  selector:
    matchLabels: {{{selector}}}
  jwtRules:
  - issuer: {}
    audiences: {}
    {keys}
    forwardOriginalToken: true\n",
            quote(&tokens.issuer),
            quote_all(&tokens.audiences)
        );
    }
    text
}

fn patches(needs: &Needs<'_>, wiring: &Wiring) -> String {
    let mut text = "# Istio's own cluster for a headless Service goes to a connection's original address, which a filter's call lacks.\n".to_owned();
    text += &patch("CLUSTER", "", "ADD", &clusters::service(&wiring.service));
    text += "# Each goes just before the router, and so after Istio's authentication and authorization.\n";
    let manager = format!("listener:\n  filterChain:\n    filter:\n      name: {MANAGER}\n");
    let router = format!("{manager}      subFilter: {{name: envoy.filters.http.router}}\n");
    for filter in filters::chain(needs, wiring, None) {
        text += &patch("HTTP_FILTER", &router, "INSERT_BEFORE", &filter.for_mesh(needs));
    }
    let fields = filters::manager_fields(needs, None);
    if !fields.is_empty() {
        let kind = format!("{TYPES}.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager");
        let value = format!("typed_config:\n  \"@type\": {kind}\n{}", indent(2, &fields));
        text += &patch("NETWORK_FILTER", &manager, "MERGE", &value);
    }
    for (route, labels) in wiring.labels_by_route() {
        let named = format!("routeConfiguration: {{vhost: {{route: {{name: {}}}}}}}\n", quote(route));
        let value = format!("metadata: {{filter_metadata: {{edgeward: {{label: {}}}}}}}\n", quote(&labels));
        text += &patch("HTTP_ROUTE", &named, "MERGE", &value);
    }
    text
}

fn patch(target: &str, matching: &str, operation: &str, value: &str) -> String {
    let (matching, value) = (indent(2, matching), indent(4, value));
    item(&format!(
        "applyTo: {target}\nmatch:\n  context: GATEWAY\n{matching}patch:\n  operation: {operation}\n  value:\n{value}"
    ))
}
