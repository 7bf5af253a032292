//! Ports, endpoints, signals and the start.

use serde_json::json;
use tokio::net::UnixStream;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::{Pod, assert_has_lines};
use crate::support::application::Application;
use crate::support::envoy::{Envoy, EnvoyConfig};
use crate::support::grpc::Client;
use crate::support::process::{Process, edgeward};
use crate::support::{Facts, Request, eventually};

pub async fn grpc_health(pod: &Pod) -> ServingStatus {
    let request = HealthCheckRequest { service: "ratelimit".into() };
    HealthClient::new(pod.client().channel).check(request).await.unwrap().into_inner().status()
}

#[tokio::test]
async fn the_deployment_of_istios_sample_limits_envoys_traffic() {
    let pod = Pod::new().await;
    let process = pod.start(&[]).await;
    let application = Application::start().await;
    let config = EnvoyConfig::from_text(include_str!("envoy.yaml"));
    let envoy = Envoy::start(config, &[pod.grpc.address()], application.address).await;

    for (path, limit) in [("/cart", 2), ("/shelf", 5), ("/till", 5)] {
        for turn in 0..limit + 2 {
            let status = Request::get(path).send(envoy.address()).await.status;
            assert_eq!(status, if turn < limit { 200 } else { 429 }, "request {turn} to {path}");
        }
    }
    assert_eq!(application.reached(), 12);
    let key = pod.redis.command(&["KEYS", "shop_PATH_/cart_*"]);
    assert_eq!(pod.redis.command(&["GET", &key]), "4");
    assert_eq!(pod.health().await, (200, "OK".into()));
    assert_eq!(grpc_health(&pod).await, ServingStatus::Serving);
    assert!(!process.output().contains("has no effect"));
}

#[tokio::test]
async fn json_counts_and_answers_in_proto3_json() {
    let pod = Pod::new().await;
    let _process = pod.start(&[]).await;
    let entries = json!([{"key": "plan", "value": "free"}, {"key": "user", "value": "ann"}]);
    let body = json!({"domain": "shop", "descriptors": [{"entries": entries}, {"entries": [{"key": "other"}]}]});
    for (status, code) in [(200, "OK"), (429, "OVER_LIMIT")] {
        let response = pod.json(&body.to_string()).await;
        assert_eq!((response.status, response.header("content-type")), (status, Some("application/json")));
        let reset = response.json()["statuses"][0]["durationUntilReset"].as_str().unwrap().to_owned();
        assert!(reset.strip_suffix('s').unwrap().parse::<u32>().unwrap() > 0);
        let limit = json!({"name": "free", "requestsPerUnit": 1, "unit": "YEAR"});
        let statuses = json!([{"code": code, "currentLimit": limit, "durationUntilReset": reset}, {"code": "OK"}]);
        assert_eq!(response.json(), json!({"overallCode": code, "statuses": statuses}));
    }
}

#[tokio::test]
async fn json_takes_both_spellings_of_costs_and_overrides() {
    let pod = Pod::new().await;
    let _process = pod.start(&[]).await;
    let entries = json!([{"key": "any", "value": "é"}]);
    let camel = json!({"entries": entries, "hitsAddend": "3", "limit": {"requestsPerUnit": 10, "unit": "YEAR"}});
    let snake = json!({"entries": entries, "limit": {"requests_per_unit": 10, "unit": 6}});
    for (descriptor, remaining) in [(camel, 7), (snake, 5)] {
        let body = json!({"domain": "shop", "hits_addend": 2, "descriptors": [descriptor]});
        assert_eq!(pod.json(&body.to_string()).await.json()["statuses"][0]["limitRemaining"], remaining);
    }
}

#[tokio::test]
async fn json_that_is_not_a_valid_call_gets_400() {
    let pod = Pod::new().await;
    let _process = pod.start(&[]).await;
    let valid = r#"{"domain": "shop", "descriptors": [{}]}"#;
    assert_eq!(pod.json(valid).await.status, 200);
    let (trailing, unknown) = (format!("{valid} x"), valid.replace("{}", r#"{"colour": 1}"#));
    for body in ["", "{", "[]", "{}", r#"{"domain": "shop"}"#, r#"{"domain": 1}"#, &trailing, &unknown] {
        assert_eq!(pod.json(body).await.status, 400, "{body}");
    }
}

#[tokio::test]
async fn the_debug_port_lists_the_limits_and_the_counters() {
    let pod = Pod::new().await;
    let _process = pod.start(&[]).await;
    pod.ask(&[("PATH", "/cart")]).await;
    assert!(pod.debug_page("/").await.contains("/rlconfig"));
    let limits = [
        "shop.plan_free.user: unit=YEAR requests_per_unit=1, shadow_mode: false, quota_mode: false",
        "shop.staff: unit=UNKNOWN requests_per_unit=0, shadow_mode: false, quota_mode: false",
    ];
    assert_has_lines(&pod.debug_page("/rlconfig").await, &limits);
    let counters =
        ["ratelimit.service.rate_limit.shop.PATH_/cart.total_hits: 1", "ratelimit.service.config_load_success: 1"];
    assert_has_lines(&pod.debug_page("/stats").await, &counters);
}

#[tokio::test]
async fn grpc_is_served_on_a_unix_socket_even_after_a_crash() {
    let pod = Pod::new().await;
    let socket = pod.path("grpc.sock");
    for remaining in [1, 0] {
        let _killed_when_dropped = pod.start(&[("GRPC_UDS", &socket)]).await;
        let client = Client::over(UnixStream::connect(&socket).await.unwrap()).await.unwrap();
        let reply = client.ask_in("shop", &Facts::of(&[("PATH", "/cart")])).await;
        assert_eq!((reply.status, reply.statuses[0].limit_remaining), (200, remaining));
    }
}

#[tokio::test]
async fn each_of_three_signals_is_a_clean_stop() {
    let pod = Pod::new().await;
    for signal in ["TERM", "INT", "HUP"] {
        let mut process = pod.start(&[]).await;
        process.signal(signal);
        assert!(process.exit_status().await.success(), "{signal}");
    }
}

#[tokio::test]
async fn while_it_drains_it_fails_the_health_check_and_still_answers() {
    let pod = Pod::new().await;
    let mut process = pod.start(&[("EDGEWARD_DRAIN_DELAY", "1h")]).await;
    process.signal("TERM");
    eventually("the health check fails", async || pod.health().await == (500, String::new())).await;
    assert!(pod.ask(&[("PATH", "/cart")]).await.passed());
}

#[tokio::test]
async fn an_unsupported_variable_is_named_and_is_fatal_if_it_bears_on_decisions() {
    let pod = Pod::new().await;
    assert!(pod.refusal(&[("BACKEND_TYPE", "memcache")]).await.contains("BACKEND_TYPE is not supported"));
    let process = pod.start(&[("REDIS_POOL_SIZE", "4"), ("LOG_LEVEL", ""), ("LOG_FORMAT", "json")]).await;
    let line: serde_json::Value = serde_json::from_str(process.output().lines().next().unwrap()).unwrap();
    assert!(line["message"].as_str().unwrap().starts_with("REDIS_POOL_SIZE has no effect"));
}

#[tokio::test]
async fn the_subcommand_reads_the_same_variables() {
    let mut process = Process::spawn(edgeward(&["ratelimit"]).env("BACKEND_TYPE", "memcache"));
    assert_eq!(process.exit_status().await.code(), Some(1));
    assert!(process.output().contains("BACKEND_TYPE is not supported"));
}
