//! `edgeward ratelimit` as Envoy Gateway deploys it: rules over xDS, calls from Envoy, and mutual TLS on both.

use std::fs;
use std::path::Path;
use std::process::Command;

use envoy_types::pb::google::protobuf::Any;
use envoy_types::pb::ratelimit::config::ratelimit::v3::{
    RateLimitConfig, RateLimitDescriptor, RateLimitPolicy, RateLimitUnit,
};
use tempfile::TempDir;

use crate::support::ads::{Ads, Issuer, resource};
use crate::support::metrics::Scrape;
use crate::support::process::{Port, Process, edgeward};
use crate::support::redis::Redis;
use crate::support::{Request, envoy};

const DOMAIN: &str = "default/gateway/http";
/// Text that a careless trip through YAML would change.
const USER: &str = "null: \"007\" #é\\";

/// Envoy sends what passes to the service's own health check, and answers 500 if the service fails.
const ENVOY: &str = r#"
static_resources:
  listeners:
  - address: {socket_address: {address: 127.0.0.1, port_value: LISTENER}}
    filter_chains:
    - filters:
      - name: http
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: http
          route_config:
            virtual_hosts:
            - name: all
              domains: ["*"]
              routes:
              - match: {prefix: /}
                route:
                  cluster: backend
                  rate_limits:
                  - actions:
                    - generic_key: {descriptor_key: route, descriptor_value: route}
                    - request_headers: {header_name: x-user, descriptor_key: user}
          http_filters:
          - name: ratelimit
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
              domain: default/gateway/http
              timeout: 20s
              failure_mode_deny: true
              enable_x_ratelimit_headers: DRAFT_VERSION_03
              rate_limit_service: {transport_api_version: V3, grpc_service: {envoy_grpc: {cluster_name: limiter}}}
          - name: router
            typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
  clusters:
  - name: backend
    connect_timeout: 20s
    load_assignment:
      cluster_name: backend
      endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: BACKEND}}}}]}]
  - name: limiter
    connect_timeout: 20s
    http2_protocol_options: {}
    load_assignment:
      cluster_name: limiter
      endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: LIMITER}}}}]}]
    transport_socket:
      name: tls
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
        common_tls_context:
          tls_certificates: [{certificate_chain: {filename: tls.crt}, private_key: {filename: tls.key}}]
          validation_context: {trusted_ca: {filename: ca.crt}}
"#;

fn rules(unit: RateLimitUnit, requests_per_unit: u32) -> Vec<Any> {
    let rule =
        |key: &str, value: &str| RateLimitDescriptor { key: key.into(), value: value.into(), ..Default::default() };
    let rate_limit = Some(RateLimitPolicy { unit: unit.into(), requests_per_unit, ..Default::default() });
    let route = RateLimitDescriptor {
        descriptors: vec![RateLimitDescriptor { rate_limit, ..rule("user", USER) }],
        ..rule("route", "route")
    };
    vec![resource(&RateLimitConfig { name: DOMAIN.into(), domain: DOMAIN.into(), descriptors: vec![route] })]
}

fn start_envoy(folder: &Path, ports: [(&str, &Port); 3]) -> Process {
    let config =
        ports.iter().fold(ENVOY.to_owned(), |text, (name, port)| text.replace(name, &port.number().to_string()));
    fs::write(folder.join("envoy.yaml"), config).unwrap();
    let mut command = Command::new(envoy::program());
    command.args([
        "--concurrency",
        "1",
        "--disable-hot-restart",
        "--log-level",
        "error",
        "--config-path",
        "envoy.yaml",
    ]);
    Process::spawn(command.current_dir(folder))
}

#[tokio::test]
async fn rules_from_xds_limit_envoys_traffic_and_outlast_a_bad_update_and_a_lost_stream() {
    let (issuer, secret, envoy_folder) = (Issuer::new(), TempDir::new().unwrap(), TempDir::new().unwrap());
    let [ca, cert, key] = issuer.write("envoy-ratelimit", secret.path());
    issuer.write("envoy", envoy_folder.path());
    let (mut ads, redis) = (Ads::start(Some(issuer.server("127.0.0.1"))).await, Redis::start().await);
    let [grpc, http, debug, metrics, listener] = [(); 5].map(|()| Port::reserve());

    let mut command = edgeward(&["ratelimit"]);
    command.envs([
        ("RUNTIME_ROOT", "/data"),
        ("RUNTIME_SUBDIRECTORY", "ratelimit"),
        ("RUNTIME_IGNOREDOTFILES", "true"),
        ("RUNTIME_WATCH_ROOT", "false"),
        ("LOG_LEVEL", "info"),
        ("USE_STATSD", "false"),
        ("CONFIG_TYPE", "GRPC_XDS_SOTW"),
        ("CONFIG_GRPC_XDS_SERVER_URL", &ads.address.to_string()),
        ("CONFIG_GRPC_XDS_NODE_ID", "envoy-ratelimit"),
        ("CONFIG_GRPC_XDS_SERVER_USE_TLS", "true"),
        ("GRPC_SERVER_USE_TLS", "true"),
        ("FORCE_START_WITHOUT_INITIAL_CONFIG", "true"),
        ("REDIS_SOCKET_TYPE", "tcp"),
        ("REDIS_URL", redis.url().trim_start_matches("redis://")),
        ("USE_PROMETHEUS", "true"),
        ("PROMETHEUS_ADDR", &metrics.address().to_string()),
        ("EDGEWARD_REDIS_TIMEOUT", "20s"),
    ]);
    command.envs([
        ("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", &ca),
        ("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", &cert),
        ("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", &key),
        ("GRPC_SERVER_TLS_CA_CERT", &ca),
        ("GRPC_SERVER_TLS_CERT", &cert),
        ("GRPC_SERVER_TLS_KEY", &key),
        // Envoy Gateway does not set this one, without which the service asks Envoy for no certificate.
        ("GRPC_CLIENT_TLS_CACERT", &ca),
    ]);
    for (prefix, port) in [("", &http), ("GRPC_", &grpc), ("DEBUG_", &debug)] {
        command.env(format!("{prefix}HOST"), "127.0.0.1").env(format!("{prefix}PORT"), port.number().to_string());
    }
    let mut service = Process::spawn(&mut command);
    let mut envoy = start_envoy(envoy_folder.path(), [("LISTENER", &listener), ("BACKEND", &http), ("LIMITER", &grpc)]);
    for port in [&grpc, &http, &metrics] {
        service.wait_until_listening(port.address()).await;
    }
    envoy.wait_until_listening(listener.address()).await;
    let visit = async |user: &str| {
        let response = Request::get("/healthcheck").header("x-user", user).send(listener.address()).await;
        (response.status, response.number("x-ratelimit-remaining"))
    };

    let mut subscriber = ads.subscriber().await;
    assert_eq!(subscriber.first.node.as_ref().unwrap().id, "envoy-ratelimit");
    assert_eq!(Request::get("/healthcheck").send(http.address()).await.status, 200);
    assert_eq!(visit(USER).await, (500, None), "there are no rules yet");

    assert_eq!(subscriber.send("1", rules(RateLimitUnit::Year, 2)).await.error_detail, None);
    assert_eq!(
        [visit(USER).await, visit(USER).await, visit(USER).await],
        [(200, Some(1)), (200, Some(0)), (429, Some(0))]
    );
    assert_eq!(visit("other").await, (200, None));

    let refusal = subscriber.send("2", rules(RateLimitUnit::Unknown, 100)).await;
    assert_eq!(refusal.version_info, "1");
    assert!(refusal.error_detail.unwrap().message.contains("has no `unit`"));
    drop(subscriber);
    let mut subscriber = ads.subscriber().await;
    assert_eq!(visit(USER).await, (429, Some(0)));

    assert_eq!(subscriber.send("3", rules(RateLimitUnit::Year, 10)).await.error_detail, None);
    assert_eq!(visit(USER).await, (200, Some(5)));
    assert_eq!(subscriber.send("4", Vec::new()).await.error_detail, None);
    assert_eq!(visit(USER).await, (200, None));

    let scrape = Scrape::of(metrics.address()).await;
    let counts = ["config_load_success", "config_load_error", "rate_limit_over_limit"];
    assert_eq!(counts.map(|name| scrape.sum(&format!("ratelimit_service_{name}"), &[])), [3, 1, 2]);
}
