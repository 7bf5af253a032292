//! What a caller sends through Envoy earns neither a fresh counter nor a failure to count.

use std::net::Ipv4Addr;

use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use crate::support::StoreKind::Memory;
use crate::support::envoy::EnvoyConfig;
use crate::support::http::send_raw;
use crate::support::*;

const TWO_EACH: &str = "domain: edge\nlimits: [{name: cap, key: principal, rate: 2/min}]";

#[tokio::test]
async fn a_caller_without_a_token_is_still_counted() {
    let site = Site::start(Memory, TWO_EACH).await;
    assert_eq!(site.admitted(5, &Request::get("/")).await, 2);
    assert_eq!(site.admitted(5, &Request::get("/").source(2)).await, 2);
}

#[tokio::test]
async fn clients_behind_a_balancer_are_told_apart_and_cannot_pose_as_others() {
    const BALANCER: u8 = 2;
    let config = EnvoyConfig::shipped("behind-load-balancer.yaml");
    let site = Site::around(Service::start(Memory, TWO_EACH).await, config).await;
    let from = |peer, chain: &str| Request::get("/").source(peer).header("x-forwarded-for", chain);

    assert_eq!(site.admitted(3, &from(BALANCER, "192.0.2.1")).await, 2);
    assert_eq!(site.admitted(3, &from(BALANCER, "192.0.2.2")).await, 2);
    assert_eq!(site.admitted(1, &from(BALANCER, "198.51.100.9, 192.0.2.1")).await, 0);

    assert_eq!(site.admitted(3, &from(3, "192.0.2.3")).await, 2);
    assert_eq!(site.admitted(1, &from(3, "192.0.2.4")).await, 0);
}

#[tokio::test]
async fn invalid_utf8_in_a_header_is_counted_like_any_value() {
    let host = "- request_headers: {descriptor_key: host, header_name: \":authority\",";
    let api_key = "- request_headers: {descriptor_key: api_key, header_name: x-api-key,";
    let service = Service::start(Memory, "domain: edge\nlimits: [{name: cap, key: api_key, rate: 2/min}]").await;
    let site = Site::around(service, EnvoyConfig::default().edit(host, api_key)).await;
    for key in [b"key\xff", b"key\xfe"] {
        assert_eq!(site.admitted(4, &Request::get("/").header("x-api-key", key)).await, 2);
    }
}

#[tokio::test]
async fn invalid_utf8_in_a_path_does_not_get_past_a_limit() {
    let site = Site::start(Memory, TWO_EACH).await;
    assert_eq!(site.admitted(2, &Request::get("/api")).await, 2);
    for path in [b"/api/\xff".as_slice(), b"/api?q=\xff"] {
        assert_eq!(site.admitted(1, &Request::get(path)).await, 0);
        let body = timeout(PATIENCE, get_over_http2(&site, path)).await.unwrap();
        assert!(body.contains("rate_limited"), "{body}");
    }
}

/// Envoy lets such a path through on HTTP/2, but no client library will send one. Returns the body.
async fn get_over_http2(site: &Site, path: &[u8]) -> String {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const RESET: u8 = 3;
    const SETTINGS: u8 = 4;
    const END_STREAM: u8 = 1;
    const END_HEADERS: u8 = 4;
    let frame = |kind, flags, stream, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
    };
    // From HPACK's static table: GET, http, then literal values for :authority and :path.
    let fields = [b"\x82\x86\x01\x08app.test\x04".as_slice(), &[path.len() as u8], path].concat();
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    let bytes = [preface, frame(SETTINGS, 0, 0, &[]), frame(HEADERS, END_STREAM | END_HEADERS, 1, &fields)];
    let mut stream = send_raw(Ipv4Addr::LOCALHOST, site.envoy.address(), &bytes.concat()).await;
    loop {
        let mut head = [0; 9];
        stream.read_exact(&mut head).await.unwrap();
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        stream.read_exact(&mut payload).await.unwrap();
        if matches!(head[3], DATA | RESET) || (head[3] == HEADERS && head[4] & END_STREAM != 0) {
            return String::from_utf8_lossy(&payload).into_owned();
        }
    }
}
