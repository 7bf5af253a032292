//! The patches for Istio and Envoy Gateway, applied to a listener like theirs in a real Envoy.
//!
//! No control plane runs. The listeners follow those projects' source: filter order, metadata key and path settings.

use edgeward::policy::Policy;
use edgeward::proxy::Needs;
use edgeward::proxy::audit::{audit, parse};
use serde_json::{Value, json};

use super::{JWKS, POLICY, assert_enforced};
use crate::support::envoy::{EnvoyConfig, generate, with_long_deadlines};
use crate::support::*;

const TYPES: &str = "type.googleapis.com/envoy.extensions.filters";
const ROUTER: &str = "envoy.filters.http.router";
const MANAGER: &str = "envoy.filters.network.http_connection_manager";

fn resources(command: &str, service: &Service, label: &str) -> Vec<Value> {
    let address = format!("--service=localhost:{}", service.grpc_addresses()[0].port());
    parse(&with_long_deadlines(generate(command, POLICY, &[JWKS, "--issuer=lab", &address, label]))).unwrap()
}

fn filter(name: &str, message: &str) -> Value {
    json!({"name": format!("envoy.filters.http.{name}"), "typed_config": {"@type": format!("{TYPES}.http.{name}.v3.{message}")}})
}

fn jwt_filter(issuer: &Value, keys: &Value, payload_key: &Value) -> Value {
    let mut filter = filter("jwt_authn", "JwtAuthentication");
    let provider = json!({"issuer": issuer, "local_jwks": {"inline_string": keys}, "payload_in_metadata": payload_key});
    let optional = json!({"requires_any": {"requirements": [{"provider_name": "p"}, {"allow_missing": {}}]}});
    filter["typed_config"]["providers"] = json!({"p": provider});
    filter["typed_config"]["rules"] = json!([{"match": {"prefix": "/"}, "requires": optional}]);
    filter
}

/// Its first route is `/export`.
fn manager(filters: &[Value]) -> Value {
    let route = |prefix| json!({"match": {"prefix": prefix}, "route": {"cluster": "app"}});
    json!({
        "@type": format!("{TYPES}.network.http_connection_manager.v3.HttpConnectionManager"),
        "stat_prefix": "gateway",
        "use_remote_address": true,
        "normalize_path": true,
        "upgrade_configs": [{"upgrade_type": "websocket"}],
        "route_config": {"virtual_hosts": [{"name": "app", "domains": ["*"], "routes": [route("/export"), route("/")]}]},
        "http_filters": filters,
    })
}

fn insert_before_router(manager: &mut Value, filter: &Value) {
    let filters = manager["http_filters"].as_array_mut().unwrap();
    filters.insert(filters.iter().position(|filter| filter["name"] == ROUTER).unwrap(), filter.clone());
}

fn first_route(manager: &mut Value) -> &mut Value {
    &mut manager["route_config"]["virtual_hosts"][0]["routes"][0]
}

async fn start(service: Service, manager: &Value, cluster: &Value) -> Site {
    let endpoints = |port| {
        format!(
            "[{{lb_endpoints: [{{endpoint: {{address: {{socket_address: {{address: 127.0.0.1, port_value: {port}}}}}}}}}]}}]"
        )
    };
    let (own, app) = (endpoints(8081), endpoints(3000));
    // Both projects raise the limit on a regex's size, Istio to this.
    let text = format!(
        "node: {{id: gateway, cluster: mesh}}
layered_runtime: {{layers: [{{name: mesh, static_layer: {{re2.max_program_size.error_level: 32768}}}}]}}
static_resources:
  listeners:
  - address: {{socket_address: {{address: 127.0.0.1, port_value: 10000}}}}
    filter_chains: [{{filters: [{{name: {MANAGER}, typed_config: {manager}}}]}}]
  clusters:
  - {cluster}
  - {{name: discovered, load_assignment: {{cluster_name: discovered, endpoints: {own}}}}}
  - {{name: app, load_assignment: {{cluster_name: app, endpoints: {app}}}}}"
    );
    let policy = Policy::from_text("policy", POLICY).unwrap();
    let report = audit(&Needs::of(policy.domains().next().unwrap()), &parse(&text).unwrap(), false);
    assert!(report.findings.is_empty(), "{:?}", report.findings);
    Site::around(service, EnvoyConfig::written(text)).await
}

#[tokio::test]
async fn istios_patches_enforce_the_policy() {
    let service = Service::start(StoreKind::Memory, POLICY).await;
    let [patches, authentication] = &resources("istio", &service, "--label=costly=export")[..] else { panic!() };
    let rule = &authentication["spec"]["jwt_rules"][0];
    let mut manager = manager(&[
        jwt_filter(&rule["issuer"], &rule["jwks"], &json!("payload")),
        filter("grpc_stats", "FilterConfig"),
        filter("fault", "HTTPFault"),
        filter("cors", "Cors"),
        filter("router", "Router"),
    ]);
    let mut cluster = &Value::Null;
    for patch in patches["spec"]["config_patches"].as_array().unwrap() {
        let (value, matching) = (&patch["patch"]["value"], &patch["match"]);
        let matched = &matching["listener"]["filter_chain"]["filter"];
        assert_eq!(matching["context"], "GATEWAY");
        match (patch["apply_to"].as_str().unwrap(), patch["patch"]["operation"].as_str().unwrap()) {
            ("CLUSTER", "ADD") => cluster = value,
            ("HTTP_FILTER", "INSERT_BEFORE") if matched["sub_filter"]["name"] == ROUTER => {
                insert_before_router(&mut manager, value);
            }
            ("NETWORK_FILTER", "MERGE") if matched["name"] == MANAGER => {
                manager.as_object_mut().unwrap().extend(value["typed_config"].as_object().unwrap().clone());
            }
            ("HTTP_ROUTE", "MERGE") if matching["route_configuration"]["vhost"]["route"]["name"] == "export" => {
                first_route(&mut manager)["metadata"] = value["metadata"].clone();
            }
            _ => panic!("{patch}"),
        }
    }
    // Istio neither merges slashes nor refuses escaped ones.
    assert_enforced(&start(service, &manager, cluster).await, &["/auth%2Flogin", "/auth%5clogin"]).await;
}

#[tokio::test]
async fn envoy_gateways_patches_enforce_the_policy() {
    let service = Service::start(StoreKind::Memory, POLICY).await;
    let [patches, security] = &resources("envoy-gateway", &service, "--label=costly=shop/export")[..] else { panic!() };
    let provider = &security["spec"]["jwt"]["providers"][0];
    let jwt = jwt_filter(&provider["issuer"], &provider["local_j_w_k_s"]["inline"], &provider["name"]);
    let mut manager = manager(&[filter("cors", "Cors"), jwt, filter("router", "Router")]);
    manager["merge_slashes"] = true.into();
    manager["path_with_escaped_slashes_action"] = "UNESCAPE_AND_REDIRECT".into();
    let mut cluster = &Value::Null;
    for patch in patches["spec"]["json_patches"].as_array().unwrap() {
        let (operation, value) = (&patch["operation"], &patch["operation"]["value"]);
        let (selects, path) = (operation["json_path"].as_str().unwrap_or_default(), operation["path"].as_str());
        assert_eq!(operation["op"], "add");
        assert_eq!(patch["name"], if path == Some("") { "edgeward" } else { "default/eg/http" });
        match path {
            Some("") => cluster = value,
            None if selects.contains(ROUTER) => insert_before_router(&mut manager, value),
            Some(path) if selects.contains(MANAGER) => add(&mut manager, path, value),
            Some(path) if selects.contains("route/shop/export/") => add(first_route(&mut manager), path, value),
            _ => panic!("{patch}"),
        }
    }
    assert_enforced(&start(service, &manager, cluster).await, &[]).await;
}

/// JSON Patch's `add`, making what is missing on the way, as Envoy Gateway does.
fn add(target: &mut Value, path: &str, value: &Value) {
    let (keys, value) = path.strip_suffix("/-").map_or((path, value.clone()), |list| (list, json!([value])));
    *keys.split('/').skip(1).fold(target, |target, key| &mut target[key]) = value;
}
