//! The smaller configurations in `envoy/`.

use crate::support::envoy::EnvoyConfig;
use crate::support::*;

/// The examples trust 127.0.0.2.
const PROXY: u8 = 2;
const ADDRESS_HEADERS: [&str; 5] =
    ["x-forwarded-for", "cf-connecting-ip", "x-client-ip", "x-envoy-external-address", "x-real-ip"];
const BEHIND_PROXIES: [(&str, &str); 2] =
    [("behind-cdn.yaml", "cf-connecting-ip"), ("behind-load-balancer.yaml", "x-forwarded-for")];
const POLICY: &str = "domain: edge
block: [{paths: [/blocked]}]
limits: [{name: address, unless: {paths: [/auth/**]}, key: ip, rate: 2/min}]
logins:
  - name: login
    when: {paths: [/auth/login]}
    failure: {status: [401]}
    per_ip: {after: 2, within: 10m, lock_for: 1m, max_lock: 5m}
";

async fn start(example: &str) -> Site {
    Site::around(Service::start(StoreKind::Redis, POLICY).await, EnvoyConfig::shipped(example)).await
}

fn claiming_to_be(request: Request, host: u8) -> Request {
    ADDRESS_HEADERS.iter().fold(request, |request, name| request.header(name, format!("198.51.100.{host}")))
}

fn cacheable(path: &str) -> Request {
    Request::get(path).answered_with_header("cache-control", "public, max-age=3600")
}

#[tokio::test]
async fn a_forged_address_from_an_untrusted_peer_earns_no_fresh_counter() {
    for example in ["envoy.yaml", "behind-cdn.yaml", "behind-load-balancer.yaml", "with-cache.yaml"] {
        let site = start(example).await;
        for (host, status) in [(1, 200), (2, 200), (3, 429), (4, 429)] {
            assert_eq!(site.send(&claiming_to_be(Request::get("/"), host)).await.status, status, "{example}");
        }
        assert_eq!(site.send(&Request::get("/").source(3)).await.status, 200, "{example}");
    }
}

#[tokio::test]
async fn every_example_answers_a_block_with_403() {
    for example in ["behind-cdn.yaml", "behind-load-balancer.yaml", "with-cache.yaml"] {
        let site = start(example).await;
        for source in [1, PROXY] {
            let refusal = site.send(&Request::get("/blocked").source(source)).await;
            assert_eq!((refusal.status, &*refusal.code()), (403, "blocked"), "{example}");
        }
    }
}

#[tokio::test]
async fn behind_a_cdn_only_its_header_names_the_client() {
    let site = start("behind-cdn.yaml").await;
    // Without the header, the client is the CDN itself.
    for client in [Some("203.0.113.1"), Some("2001:db8::1"), None] {
        for (forged, status) in [("198.51.100.1", 200), ("198.51.100.2", 200), ("198.51.100.3", 429)] {
            let request = Request::get("/").source(PROXY).header("x-forwarded-for", forged);
            let request = client.iter().fold(request, |request, client| request.header("cf-connecting-ip", client));
            assert_eq!(site.send(&request).await.status, status, "{client:?}");
        }
    }
}

#[tokio::test]
async fn behind_a_balancer_only_the_entry_that_it_added_names_the_client() {
    let site = start("behind-load-balancer.yaml").await;
    for client in ["203.0.113.1", "2001:db8::1"] {
        for (forged, status) in [("198.51.100.1", 200), ("198.51.100.2", 200), ("198.51.100.3", 429)] {
            let request = Request::get("/").source(PROXY).header("x-forwarded-for", format!("{forged}, {client}"));
            assert_eq!(site.send(&request.header("cf-connecting-ip", forged)).await.status, status, "{client}");
        }
    }
}

#[tokio::test]
async fn behind_a_proxy_failed_logins_count_against_the_same_client() {
    for (example, header) in BEHIND_PROXIES {
        let (site, guess) = (start(example).await, Request::login("ann@example.com", "wrong"));
        let through_proxy = |client| guess.clone().source(PROXY).header(header, client);
        for (host, status) in [(1, 401), (2, 401), (3, 429)] {
            assert_eq!(site.attempt(&through_proxy("203.0.113.1")).await.status, status, "{example}");
            assert_eq!(site.attempt(&claiming_to_be(guess.clone(), host)).await.status, status, "{example}");
        }
        assert_eq!(site.attempt(&through_proxy("203.0.113.2")).await.status, 401, "{example}");
    }
}

#[tokio::test]
async fn the_cache_absorbs_anonymous_reads() {
    let site = start("with-cache.yaml").await;
    for _ in 0..20 {
        let response = site.send(&cacheable("/news").header("cache-control", "no-cache")).await;
        assert_eq!((response.status, &*response.text()), (200, "from the application"));
    }
    assert_eq!(site.application.reached(), 1);
    assert_eq!(site.service.metric("edgeward_decisions_total", &[]).await, 1);
}

#[tokio::test]
async fn a_cache_miss_is_limited_and_its_refusal_is_not_cached() {
    let site = start("with-cache.yaml").await;
    for (path, status) in [("/news?1", 200), ("/news?2", 200), ("/news?3", 429)] {
        assert_eq!(site.send(&cacheable(path)).await.status, status);
    }
    assert_eq!(site.send(&cacheable("/news?3").source(3)).await.status, 200);
}

#[tokio::test]
async fn a_request_with_credentials_neither_reads_nor_fills_the_cache() {
    let site = start("with-cache.yaml").await;
    let private = [
        cacheable("/news").bearer("token"),
        cacheable("/news").header("cookie", "session=1"),
        cacheable("/news?access_token=token"),
    ];
    for (source, request) in (3..).zip(&private) {
        assert_eq!(site.admitted(2, &request.clone().source(source)).await, 2);
    }
    assert_eq!(site.admitted(2, &cacheable("/news")).await, 1);
    for (source, request) in (10..).zip(private) {
        assert_eq!(site.admitted(1, &request.source(source)).await, 1);
    }
}
