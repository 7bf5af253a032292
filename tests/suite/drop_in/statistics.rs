//! Prometheus, statsd and DogStatsD.

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::RateLimitOverride;
use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitRequest;
use envoy_types::pb::envoy::r#type::v3::RateLimitUnit;
use futures_util::future::join_all;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, UdpSocket};
use tokio::time::timeout;

use super::{Pod, assert_has_lines};
use crate::support::metrics::Scrape;
use crate::support::process::Port;
use crate::support::{Facts, PATIENCE, eventually};

#[tokio::test]
async fn prometheus_has_the_names_and_labels_that_dashboards_expect() {
    let pod = Pod::new().await;
    let _process = pod.start(&[("USE_PROMETHEUS", "true")]).await;
    for _ in 0..3 {
        pod.ask(&[("PATH", "/cart")]).await;
    }
    pod.ask(&[("plan", "free"), ("user", "192.0.2.7")]).await;
    pod.client().call(RateLimitRequest::default()).await.unwrap_err();
    let lines = [
        r#"ratelimit_service_rate_limit_total_hits{domain="shop",key1="PATH_/cart"} 3"#,
        r#"ratelimit_service_rate_limit_within_limit{domain="shop",key1="PATH_/cart"} 2"#,
        r#"ratelimit_service_rate_limit_near_limit{domain="shop",key1="PATH_/cart"} 1"#,
        r#"ratelimit_service_rate_limit_over_limit{domain="shop",key1="PATH_/cart"} 1"#,
        r#"ratelimit_service_rate_limit_total_hits{domain="shop",key1="plan_free",key2="user_192_0_2_7"} 1"#,
        r#"ratelimit_service_total_requests{grpc_method="ShouldRateLimit"} 5"#,
        r#"ratelimit_service_response_time_seconds_bucket{grpc_method="ShouldRateLimit",le="+Inf"} 5"#,
        r#"ratelimit_service_response_time_seconds_count{grpc_method="ShouldRateLimit"} 5"#,
        r#"ratelimit_service_should_rate_limit_error{err_type="service_error"} 1"#,
        "ratelimit_service_config_load_success 1",
        "edgeward_store_degraded 0",
    ];
    assert_has_lines(&Scrape::of(pod.prometheus.address()).await.0, &lines);
}

#[tokio::test]
async fn series_stay_capped_whatever_values_overrides_and_domains_callers_send() {
    const VALUES: u64 = 20_000;
    let pod = Pod::new().await;
    let _process = pod.start(&[("USE_PROMETHEUS", "true"), ("LOG_LEVEL", "warn")]).await;
    let client = pod.client();
    let limit = Some(RateLimitOverride { requests_per_unit: 5, unit: RateLimitUnit::Year.into() });
    for first in (0..VALUES).step_by(100) {
        let values: Vec<_> = (first..first + 100).map(|value| format!("v{value}")).collect();
        let descriptors = values.iter().flat_map(|value| {
            let mut overridden = Facts::of(&[("token", value)]).descriptor();
            overridden.limit = limit;
            [overridden, Facts::of(&[("plan", "free"), ("user", value)]).descriptor()]
        });
        let request = RateLimitRequest { domain: "shop".into(), descriptors: descriptors.collect(), hits_addend: 0 };
        client.call(request).await.unwrap();
        let facts = Facts::of(&[("any", "thing")]);
        join_all(values.iter().map(|domain| client.ask_in(domain, &facts))).await;
    }
    pod.ask(&[("PATH", "/cart")]).await;

    let (scrape, hits) = (Scrape::of(pod.prometheus.address()).await, "ratelimit_service_rate_limit_total_hits");
    let is_series =
        |line: &&str| line.starts_with(hits) || (line.contains("domain_not_found") && !line.starts_with('#'));
    assert!((1_000..=2_000).contains(&scrape.0.lines().filter(is_series).count()));
    assert!(scrape.0.lines().count() < 10_000);
    assert_eq!(scrape.sum(hits, &[]), 2 * VALUES + 1, "no hit is lost");
    assert!(scrape.sum(hits, &[("domain", "_overflow"), ("key1", "_overflow")]) >= 2 * VALUES - 2_000);
    assert!(scrape.sum("ratelimit_service_rate_limit__overflow_domain_not_found", &[]) >= VALUES - 2_000);
    assert_eq!(scrape.sum(hits, &[("key1", "PATH_/cart")]), 1, "the policy's own rule still finds room");
}

#[tokio::test]
async fn statsd_is_told_each_rise_once_even_if_it_comes_up_late() {
    let (pod, port) = (Pod::new().await, Port::reserve());
    let variables = [
        ("USE_STATSD", "true"),
        ("STATSD_HOST", "127.0.0.1"),
        ("STATSD_PORT", &port.number().to_string()),
        ("STATS_FLUSH_INTERVAL", "20ms"),
        ("EXTRA_TAGS", "zone:eu"),
    ];
    let process = pod.start(&variables).await;
    pod.ask(&[("PATH", "/cart")]).await;
    pod.ask(&[("PATH", "/cart")]).await;
    eventually("a flush has failed", async || process.output().contains("cannot reach statsd")).await;

    let sink = TcpListener::bind(port.address()).await.unwrap();
    for rise in [2, 1] {
        let (name, mut text) = ("ratelimit.service.rate_limit.shop.PATH_/cart.total_hits.__zone=eu", String::new());
        while !text.contains(name) {
            let (mut stream, _) = timeout(PATIENCE, sink.accept()).await.unwrap().unwrap();
            stream.read_to_string(&mut text).await.unwrap();
        }
        assert_has_lines(&text, &[&format!("{name}:{rise}|c")]);
        pod.ask(&[("PATH", "/cart")]).await;
    }
}

#[tokio::test]
async fn dogstatsd_gets_mogrified_names_and_a_last_flush_at_the_stop() {
    let (pod, sink) = (Pod::new().await, UdpSocket::bind("127.0.0.1:0").await.unwrap());
    let variables = [
        ("USE_DOG_STATSD", "true"),
        ("STATSD_HOST", "127.0.0.1"),
        ("STATSD_PORT", &sink.local_addr().unwrap().port().to_string()),
        ("STATS_FLUSH_INTERVAL", "1h"),
        ("EXTRA_TAGS", "zone:eu"),
        ("USE_DOG_STATSD_MOGRIFIERS", "hits"),
        ("DOG_STATSD_MOGRIFIER_HITS_PATTERN", r"^ratelimit\.service\.rate_limit\.(\w+)\.(.*)\.total_hits$"),
        ("DOG_STATSD_MOGRIFIER_HITS_NAME", "$1_hits"),
        ("DOG_STATSD_MOGRIFIER_HITS_TAGS", "rule:$2"),
    ];
    let mut process = pod.start(&variables).await;
    pod.ask(&[("plan", "free"), ("user", "a,b:1|c\nd")]).await;
    process.signal("TERM");

    let mut datagram = [0; 2_000];
    let length = timeout(PATIENCE, sink.recv(&mut datagram)).await.unwrap().unwrap();
    let text = std::str::from_utf8(&datagram[..length]).unwrap();
    let lines = [
        "shop_hits:1|c|#zone:eu,rule:plan_free.user_a_b_1_c_d",
        "ratelimit_server.ShouldRateLimit.total_requests:1|c|#zone:eu",
    ];
    assert_has_lines(text, &lines);
    let time = text.lines().find_map(|line| line.strip_prefix("ratelimit_server.ShouldRateLimit.response_time:"));
    assert!(time.unwrap().ends_with("|ms|#zone:eu"));
}
