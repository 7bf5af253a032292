//! `block`.

use std::net::Ipv4Addr;

use crate::support::envoy::EnvoyConfig;
use crate::support::*;

const POLICY: &str = "domain: edge
facts: {agent: {header: user-agent}}
block:
  - networks: [127.0.0.8/30]
  - paths: [/wp-admin/**]
  - labels: [costly]
  - facts: {agent: ['*BadBot*']}
exempt:
  - paths: [/health]
limits:
  - {name: site, key: all, rate: 2/hour}
";

#[tokio::test]
async fn a_block_is_answered_403_beats_an_exemption_and_costs_nothing() {
    let config = EnvoyConfig::default()
        .edit("descriptor_key: origin, header_name: origin", "descriptor_key: agent, header_name: user-agent");
    let site = Site::around(Service::start(StoreKind::Redis, POLICY).await, config).await;
    for request in [
        Request::get("/").source(9),
        Request::get("/health").source(11),
        Request::get("/wp-admin"),
        Request::get("/x/..//WP-%61dmin/setup.php?step=1"),
        Request::get("/api/export"),
        Request::get("/").header("user-agent", "Mozilla/5.0 (BadBot 2.1)"),
    ] {
        let refusal = site.send(&request).await;
        assert_eq!((refusal.status, &*refusal.code(), refusal.retry_after()), (403, "blocked", None));
        assert_eq!(refusal.header("content-type"), Some("application/problem+json"));
        assert_eq!(refusal.json()["status"], 403);
    }
    assert_eq!(site.application.reached(), 0);

    let allowed = Request::get("/").source(12).header("user-agent", "Mozilla/5.0");
    assert_eq!(site.admitted(3, &allowed).await, 2);
    assert_eq!(site.send(&allowed).await.status, 429);
}

#[tokio::test]
async fn a_list_of_100_000_networks_blocks_exactly_those() {
    // Every other /28 from 10.0.0.0 on.
    let start_of = |index: u32| Ipv4Addr::new(10, 0, 0, 0).to_bits() + index * 32;
    let list: String = (0..100_000).map(|index| format!("    - {}/28\n", Ipv4Addr::from(start_of(index)))).collect();
    let policy = format!("domain: edge\nblock:\n  - networks:\n{list}    - 2001:db8:bad::/48\n");
    let service = Service::start(StoreKind::Memory, &policy).await;
    let is_blocked = async |address: &str| service.ask(&Facts::get("/").ip(address)).await.code() == "blocked";

    for index in (0..100_000).step_by(1_999).chain([99_999]) {
        for (offset, listed) in [(0, true), (15, true), (16, false), (31, false)] {
            let address = Ipv4Addr::from(start_of(index) + offset).to_string();
            assert_eq!(is_blocked(&address).await, listed, "{address}");
        }
    }
    assert!(is_blocked("::ffff:10.0.0.1").await && is_blocked("2001:db8:bad:1::1").await);
    assert!(!is_blocked("2001:db8:bae::1").await);
}
