//! A plain gateway's policy: a rate for each address and one ceiling on requests in flight.

use edgeward::policy::Policy;
use futures_util::future::join_all;

use crate::support::StoreKind::Redis;
use crate::support::envoy::EnvoyConfig;
use crate::support::http::Response;
use crate::support::*;

fn gateway(rate: &str, max: u32, more_exempt: &str) -> String {
    format!(
        "domain: edge
exempt: [{{paths: [/health/**, /alive/**, /.well-known/**{more_exempt}]}}]
limits: [{{name: address, key: ip, rate: {rate}}}]
concurrency: [{{name: in-flight, key: all, max: {max}}}]"
    )
}

#[tokio::test]
async fn the_rate_and_the_ceiling_are_as_given() {
    for (rate, seconds, max) in [(120, 60, 200), (42, 10, 7)] {
        let service = Service::start(Redis, &gateway(&format!("{rate}/{seconds}s"), max, "")).await;
        for _ in 0..rate {
            service.ask(&Facts::release(service.ask(&Facts::get("/")).await.lease())).await;
        }
        let refusal = service.ask(&Facts::get("/")).await;
        assert_eq!((&*refusal.code(), refusal.retry_after()), ("rate_limited", Some(seconds)));

        for host in 0..=max {
            let code = service.ask(&Facts::get("/").ip(&format!("198.51.100.{host}"))).await.code();
            assert_eq!(code, if host < max { "" } else { "too_many_open" });
        }
    }
}

#[tokio::test]
async fn exempt_prefixes_match_whole_segments_in_any_case() {
    let site = Site::start(Redis, &gateway("0/min", 200, ", /metrics/**, /status/**")).await;
    let built_in = ["/health", "/health/ready", "/alive", "/.well-known/jwks.json", "/HEALTH"];
    for path in built_in.into_iter().chain(["/metrics", "/METRICS/prometheus", "/status"]) {
        assert_eq!(site.send(&Request::get(path)).await.status, 200, "{path}");
    }
    for path in ["/healthz", "/", "/api/v1/orders", "/metrics2"] {
        assert_eq!(site.send(&Request::get(path)).await.status, 429, "{path}");
    }
}

#[test]
fn a_blank_prefix_is_a_load_error() {
    for blank in [", ''", ", '  '"] {
        assert_eq!(Policy::from_text("policy.yaml", &gateway("1/min", 1, blank)).err().unwrap().at.line, 2);
    }
}

#[tokio::test]
async fn an_anonymous_caller_is_limited_by_address_and_an_unknown_address_is_not() {
    let site = Site::start(Redis, &gateway("2/min", 200, "")).await;
    for source in [1, 3] {
        for status in [200, 200, 429] {
            assert_eq!(site.send(&Request::get("/").source(source)).await.status, status);
        }
    }
    assert_eq!(site.service.admitted(5, &Facts::get("/").without("remote_address")).await, 5);
}

#[tokio::test]
async fn all_addresses_paths_and_replicas_share_the_ceiling() {
    let service = Service::with_policy(&gateway("120/min", 2, "")).replicas(2).start().await;
    let site = Site::around(service, EnvoyConfig::default()).await;
    let first = Request::get("/a").source(3).held().begin(site.envoy.address()).await;
    let _second = Request::get("/b").source(4).held().begin(site.envoy.address()).await;
    eventually("both are in flight", async || site.application.reached() == 2).await;
    let third = Request::get("/c").source(5);
    for _ in &site.service.replicas {
        assert_eq!(site.send(&third).await.code(), "too_many_open");
    }

    site.application.release();
    assert_eq!(Response::read(first).await.status, 200);
    eventually("a slot is free", async || site.send(&third).await.status == 200).await;
}

#[tokio::test]
async fn exempt_requests_take_neither_a_permit_nor_a_slot() {
    let (site, probe) = (Site::start(Redis, &gateway("1/min", 1, "")).await, Request::get("/alive").held());
    let held = join_all((0..5).map(|_| probe.begin(site.envoy.address()))).await;
    eventually("all are in flight", async || site.application.reached() == 5).await;
    assert_eq!(site.send(&Request::get("/")).await.status, 200);
    site.application.release();
    for stream in held {
        assert_eq!(Response::read(stream).await.status, 200);
    }
}
