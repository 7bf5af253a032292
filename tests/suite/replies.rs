//! What a reply tells the caller about the limits.

use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::Code;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::rate_limit::Unit;

use crate::algorithms::limit;
use crate::support::StoreKind::Memory;
use crate::support::*;

#[tokio::test]
async fn the_headers_and_the_status_describe_the_tightest_limit() {
    let service = Service::start(Memory, &limit("rate: [100/min, 2/hour, 50/day]")).await;
    service.clock.advance(10 * MINUTE);
    let reply = service.ask(&Facts::get("/")).await;
    let headers = ["ratelimit-limit", "ratelimit-remaining", "ratelimit-reset"].map(|name| reply.number(name));
    assert_eq!(headers, [Some(2), Some(1), Some(3000)]);

    let [status] = &reply.statuses[..] else { panic!("one descriptor has one status: {reply:?}") };
    let rate = status.current_limit.as_ref().unwrap();
    assert_eq!((status.code(), status.limit_remaining), (Code::Ok, 1));
    assert_eq!((rate.requests_per_unit, rate.unit()), (2, Unit::Hour));
}

#[tokio::test]
async fn the_ietf_headers_can_replace_the_separate_ones() {
    let service = Service::start(Memory, &(limit("rate: 2/min") + "headers: ietf")).await;
    let reply = service.ask(&Facts::get("/")).await;
    assert_eq!(reply.header("ratelimit-policy"), Some(r#""cap";q=2;w=60"#));
    assert_eq!(reply.header("ratelimit"), Some(r#""cap";r=1;t=60"#));
    assert_eq!(reply.remaining(), None);
}

#[tokio::test]
async fn without_headers_a_refusal_still_says_when_to_retry() {
    let service = Service::start(Memory, &(limit("rate: 1/min") + "headers: none")).await;
    assert_eq!(service.ask(&Facts::get("/")).await.headers, []);
    let refusal = service.ask(&Facts::get("/")).await;
    assert_eq!((refusal.retry_after(), refusal.remaining()), (Some(60), None));
}

#[tokio::test]
async fn a_rule_can_word_its_own_refusal() {
    let refuse = "refuse: {body: Slow down, headers: {content-type: text/plain, x-help: /docs}}";
    let site = Site::start(Memory, &limit(&format!("rate: 0/min, {refuse}"))).await;
    let refusal = site.send(&Request::get("/")).await;
    assert_eq!((refusal.status, &*refusal.text()), (429, "Slow down"));
    assert_eq!((refusal.header("content-type"), refusal.header("x-help")), (Some("text/plain"), Some("/docs")));
}
