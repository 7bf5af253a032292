//! Resources for Envoy Gateway.

use super::text::{TYPES, indent, item, quote, quote_all};
use super::{Jwks, MANAGER, Needs, Wiring, clusters, filters};

const LISTENER: &str = "listener.v3.Listener";

pub struct Gateway {
    pub namespace: String,
    pub name: String,
    /// The names that Envoy Gateway gives these in xDS.
    pub listeners: Vec<String>,
    pub route_configs: Vec<String>,
}

pub fn resources(needs: &Needs<'_>, wiring: &Wiring, gateway: &Gateway) -> Result<String, String> {
    let metadata = format!("metadata: {{name: edgeward, namespace: {}}}", quote(&gateway.namespace));
    let target = format!("{{group: gateway.networking.k8s.io, kind: Gateway, name: {}}}", quote(&gateway.name));
    let requirement =
        "Needs Envoy 1.36 or later,\nand `extensionApis.enableEnvoyPatchPolicy: true` in Envoy Gateway's settings.";
    let mut text = super::heading("envoy-gateway", requirement, needs, wiring);
    text += &format!(
        "apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyPatchPolicy
{metadata}
spec:
  targetRef: {target}
  type: JSONPatch
  jsonPatches:
{}",
        indent(2, &patches(needs, wiring, gateway)?)
    );
    if let Some(tokens) = wiring.tokens.as_ref().filter(|_| needs.reads_tokens()) {
        let keys = match &tokens.jwks {
            Jwks::Inline(keys) => format!("localJWKS: {{type: Inline, inline: {}}}", quote(keys)),
            Jwks::Remote(url) => format!("remoteJWKS: {{uri: {}}}", quote(url.as_str())),
        };
        text += &format!(
            "---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
{metadata}
spec:
  targetRefs: [{target}]
  jwt:
    optional: true # a request without a token is anonymous; one with a bad token gets 401
    providers:
    - name: {} # the key under which the descriptor finds the claims
      issuer: {}
      audiences: {}
      {keys}\n",
            quote(&wiring.payload_key),
            quote(&tokens.issuer),
            quote_all(&tokens.audiences)
        );
    }
    Ok(text)
}

fn patches(needs: &Needs<'_>, wiring: &Wiring, gateway: &Gateway) -> Result<String, String> {
    let mut text = add("cluster.v3.Cluster", "edgeward", "path: \"\"\n", &clusters::service(&wiring.service));
    let router = "jsonPath: \"..http_filters[?(@.name=='envoy.filters.http.router')]\"\n";
    let in_manager = |path| format!("jsonPath: \"..filters[?(@.name=='{MANAGER}')].typed_config\"\npath: {path}\n");
    for listener in &gateway.listeners {
        text += "# Each goes just before the router, and so after Envoy Gateway's authentication and authorization.\n";
        for filter in filters::chain(needs, wiring, None) {
            text += &add(LISTENER, listener, router, &filter.for_mesh(needs));
        }
        if let Some(mapper) = filters::block_mapper(needs) {
            text += &add(LISTENER, listener, &in_manager("/local_reply_config/mappers/-"), &mapper);
        }
        if let Some((options, logger)) = filters::heartbeats(needs) {
            text += &add(LISTENER, listener, &in_manager("/access_log_options"), &options);
            text += &add(LISTENER, listener, &in_manager("/access_log/-"), &logger);
        }
    }
    for (route, labels) in wiring.labels_by_route() {
        // It goes into a regex within a JSONPath, so it is held to what Kubernetes allows in names.
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'));
        if !route.split_once('/').is_some_and(|(namespace, name)| is_name(namespace) && is_name(name)) {
            return Err(format!("{route:?} is not a route: write --label LABEL=NAMESPACE/NAME"));
        }
        let routes = format!("..routes[?(@.name =~ '^(http|grpc)route/{}/')]", route.replace('.', "[.]"));
        let place = format!("jsonPath: \"{routes}\"\npath: /metadata/filter_metadata/edgeward\n");
        for config in &gateway.route_configs {
            text += &add("route.v3.RouteConfiguration", config, &place, &format!("label: {}\n", quote(&labels)));
        }
    }
    Ok(text)
}

fn add(kind: &str, name: &str, place: &str, value: &str) -> String {
    let (name, place, value) = (quote(name), indent(2, place), indent(4, value));
    item(&format!("type: {TYPES}.config.{kind}\nname: {name}\noperation:\n  op: add\n{place}  value:\n{value}"))
}
