//! Where the rules come from: the `RUNTIME_*` folder, or an xDS server.

use std::fs;
use std::os::unix::fs::symlink;

use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitRequest;
use envoy_types::pb::google::protobuf::Any;
use envoy_types::pb::ratelimit::config::ratelimit::v3::{
    RateLimitConfig, RateLimitDescriptor, RateLimitPolicy, RateLimitUnit,
};
use tokio::net::TcpStream;

use super::{Pod, RULES, assert_has_lines};
use crate::support::ads::{Ads, Issuer, resource};
use crate::support::metrics::Scrape;
use crate::support::process::{Process, edgeward};
use crate::support::{Facts, eventually, tls};

const MORE: &str = "{domain: shop, descriptors: [{key: more, rate_limit: {unit: year, requests_per_unit: 0}}]}";

async fn wait_for_stat(pod: &Pod, line: &str) {
    eventually(line, async || pod.debug_page("/stats").await.contains(line)).await;
}

fn pushed(key: &str) -> Vec<Any> {
    let limit = RateLimitPolicy { unit: RateLimitUnit::Year.into(), requests_per_unit: 1, ..Default::default() };
    let rule = RateLimitDescriptor { key: key.into(), rate_limit: Some(limit), ..Default::default() };
    vec![resource(&RateLimitConfig { name: "gateway".into(), domain: "shop".into(), descriptors: vec![rule] })]
}

#[tokio::test]
async fn a_changed_config_map_is_taken_up_and_a_faulty_one_is_not() {
    let pod = Pod::new().await;
    let _process = pod.start(&[]).await;
    pod.ask(&[("PATH", "/cart")]).await;
    pod.mount("..second", &RULES.replace("requests_per_unit: 2", "requests_per_unit: 9"));
    wait_for_stat(&pod, "config_load_success: 2").await;
    assert_eq!(pod.ask(&[("PATH", "/cart")]).await.statuses[0].limit_remaining, 7);

    pod.mount("..third", &RULES.replace("year", "fortnight"));
    wait_for_stat(&pod, "config_load_error: 1").await;
    assert_eq!(pod.ask(&[("PATH", "/cart")]).await.statuses[0].limit_remaining, 6);
    assert_eq!(pod.health().await.0, 200);
}

#[tokio::test]
async fn a_swapped_root_is_taken_up_and_health_can_wait_for_a_domain() {
    let pod = Pod::new().await;
    fs::create_dir_all(pod.path("empty/ratelimit/config")).unwrap();
    let root = pod.path("current");
    symlink("empty", &root).unwrap();
    let variables =
        [("RUNTIME_ROOT", &*root), ("RUNTIME_WATCH_ROOT", "true"), ("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED", "1")];
    let _process = pod.start(&variables).await;
    assert_eq!(pod.ask(&[("PATH", "/cart")]).await.statuses[0].current_limit, None);
    assert_eq!(pod.health().await.0, 500);

    symlink("data", pod.path("next")).unwrap();
    fs::rename(pod.path("next"), &root).unwrap();
    pod.wait_for_health(200).await;
    assert_eq!(pod.ask(&[("PATH", "/cart")]).await.statuses[0].limit_remaining, 1);
}

#[tokio::test]
async fn files_of_any_name_count_and_share_a_domain_only_if_merged() {
    let pod = Pod::new().await;
    fs::write(pod.config().join("..data/more.conf"), MORE).unwrap();
    assert!(pod.refusal(&[]).await.contains("more.conf"));
    let folder = pod.config().display().to_string();
    for (flags, is_valid) in [(&["--ratelimit"][..], false), (&["--ratelimit", "--merge-domains"], true)] {
        let mut check = Process::spawn(edgeward(&["check", &folder]).args(flags));
        assert_eq!(check.exit_status().await.success(), is_valid);
    }
    let _process = pod.start(&[("MERGE_DOMAIN_CONFIG", "true")]).await;
    assert_eq!((pod.ask(&[("more", "x")]).await.status, pod.ask(&[("PATH", "/")]).await.status), (429, 200));
}

#[tokio::test]
async fn a_missing_folder_stops_the_start() {
    let pod = Pod::new().await;
    assert!(pod.refusal(&[("RUNTIME_APPDIRECTORY", "absent")]).await.contains("data/ratelimit/absent"));
}

#[tokio::test]
async fn the_ports_wait_for_the_first_good_rules_over_xds() {
    let (pod, mut ads) = (Pod::new().await, Ads::start(None).await);
    let variables = [("CONFIG_TYPE", "GRPC_XDS_SOTW"), ("CONFIG_GRPC_XDS_SERVER_URL", &ads.address.to_string())];
    let mut stopped = pod.spawn(&variables);
    let _stream = ads.subscriber().await;
    stopped.signal("TERM");
    assert!(stopped.exit_status().await.success());

    let mut process = pod.spawn(&variables);
    let mut subscriber = ads.subscriber().await;
    assert!(subscriber.send("1", pushed("")).await.error_detail.is_some());
    assert!(TcpStream::connect(pod.grpc.address()).await.is_err());
    assert!(subscriber.send("2", pushed("user")).await.error_detail.is_none());
    process.wait_until_listening(pod.http.address()).await;
    for status in [200, 429] {
        assert_eq!(pod.ask(&[("user", "ann")]).await.status, status);
    }
    let loads = ["ratelimit.service.config_load_error: 1", "ratelimit.service.config_load_success: 1"];
    assert_has_lines(&pod.debug_page("/stats").await, &loads);
}

#[tokio::test]
async fn the_deployment_of_envoy_gateway_starts_empty_and_takes_its_rules_over_mutual_tls() {
    let (pod, issuer) = (Pod::new().await, Issuer::new());
    let mut ads = Ads::start(Some(issuer.server("127.0.0.1"))).await;
    let [ca, cert, key] = issuer.write(tls::SERVER, pod.root.path()).map(|path| path.display().to_string());
    let mapper = pod.path("mapper.yaml");
    let mapping = "{match: ratelimit.service.rate_limit.*.*.over_limit, name: refused, labels: {rule: $2}}";
    fs::write(&mapper, format!("mappings: [{mapping}]")).unwrap();
    let variables = [
        ("CONFIG_TYPE", "GRPC_XDS_SOTW"),
        ("CONFIG_GRPC_XDS_SERVER_URL", &ads.address.to_string()),
        ("CONFIG_GRPC_XDS_NODE_ID", "envoy-ratelimit"),
        ("FORCE_START_WITHOUT_INITIAL_CONFIG", "true"),
        ("CONFIG_GRPC_XDS_SERVER_USE_TLS", "true"),
        ("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", &cert),
        ("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", &key),
        ("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", &ca),
        ("GRPC_SERVER_USE_TLS", "true"),
        ("GRPC_SERVER_TLS_CERT", &cert),
        ("GRPC_SERVER_TLS_KEY", &key),
        ("GRPC_SERVER_TLS_CA_CERT", &ca),
        ("USE_PROMETHEUS", "true"),
        ("PROMETHEUS_MAPPER_YAML", &mapper),
    ];
    let _process = pod.start(&variables).await;
    pod.wait_for_health(200).await;
    let client = tls::connect(pod.grpc.address(), issuer.client("envoy")).await.unwrap();
    let descriptors = vec![Facts::of(&[("user", "ann")]).descriptor()];
    let request = RateLimitRequest { domain: "shop".into(), descriptors, hits_addend: 0 };
    assert_eq!(client.call(request.clone()).await.unwrap_err().message(), "no rate limit configuration loaded");

    let mut subscriber = ads.subscriber().await;
    assert_eq!(subscriber.first.node.as_ref().unwrap().id, "envoy-ratelimit");
    subscriber.send("1", pushed("user")).await;
    for status in [200, 429] {
        assert_eq!(client.call(request.clone()).await.unwrap().status, status);
    }
    assert_has_lines(&Scrape::of(pod.prometheus.address()).await.0, &[r#"refused{rule="user"} 1"#]);
}
