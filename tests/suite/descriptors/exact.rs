//! `counting: exact`: edgeward's counting under the reference's tree.

use super::*;
use crate::support::SECOND;

on_both_stores!(
    refused_requests_cost_a_shared_limit_nothing,
    a_request_refused_by_its_quotas_costs_the_other_limits_nothing,
    a_burst_and_a_sustained_rate_hold_on_one_key,
    a_window_may_have_any_length,
    a_sliding_window_frees_one_segment_at_a_time,
    a_token_bucket_gives_its_burst_and_then_its_rate,
    joined_keys_cannot_collide,
    a_descriptor_sent_twice_must_fit_twice,
    a_cost_of_zero_only_looks,
);

async fn serve_exact(store: StoreKind, rules: &str) -> Service {
    serve(store, &format!("{rules}\ncounting: exact")).await
}

async fn admitted(service: &Service, times: usize, descriptors: &[RateLimitDescriptor]) -> usize {
    let mut passed = 0;
    for _ in 0..times {
        passed += usize::from(send(service, descriptors).await.starts_with("OK"));
    }
    passed
}

async fn refused_requests_cost_a_shared_limit_nothing(store: StoreKind) {
    let rules =
        "[{key: site, rate_limit: {unit: hour, requests_per_unit: 10}}, {key: user, rate_limit: {rate: 3/hour}}]";
    let service = serve_exact(store, rules).await;
    assert_eq!(admitted(&service, 20, &[descriptor("site=all"), descriptor("user=a")]).await, 3);
    assert_eq!(admitted(&service, 3, &[descriptor("site=all"), descriptor("user=b")]).await, 3);
    assert_eq!(send(&service, &[costing("site=all", 0)]).await, "OK: 4/10");
}

async fn a_request_refused_by_its_quotas_costs_the_other_limits_nothing(store: StoreKind) {
    let rules = "[{key: site, rate_limit: {rate: 10/hour}}, {key: user, quota_mode: true, rate_limit: {rate: 1/hour}}]";
    let service = serve_exact(store, rules).await;
    assert_eq!(admitted(&service, 5, &[descriptor("site=all"), descriptor("user=a")]).await, 1);
    assert_eq!(send(&service, &[costing("site=all", 0)]).await, "OK: 9/10");
}

async fn a_burst_and_a_sustained_rate_hold_on_one_key(store: StoreKind) {
    let service = serve_exact(store, "[{key: user, rate_limit: {rate: [2/s, 5/min]}}]").await;
    for expected in [2, 2, 1, 0] {
        assert_eq!(admitted(&service, 3, &[descriptor("user=a")]).await, expected);
        service.clock.advance(SECOND);
    }
    let reply = call(&service, request(&[descriptor("user=a")])).await;
    assert_eq!((&*summary(&reply), reset_seconds(&reply)), ("OVER: 0/5 over", 56));
}

async fn a_window_may_have_any_length(store: StoreKind) {
    let service = serve_exact(store, "[{key: user, rate_limit: {rate: 3/5m}}]").await;
    assert_eq!(admitted(&service, 4, &[descriptor("user=a")]).await, 3);
    service.clock.advance(61 * SECOND);
    let reply = call(&service, request(&[descriptor("user=a")])).await;
    assert_eq!((&*summary(&reply), reset_seconds(&reply)), ("OVER: 0/3 over", 239));
    assert_eq!(reply.statuses[0].current_limit.as_ref().unwrap().unit(), Unit::Unknown);
    service.clock.advance(239 * SECOND);
    expect(&service, &[("user=a", "OK: 2/3")]).await;
}

async fn a_sliding_window_frees_one_segment_at_a_time(store: StoreKind) {
    let rules =
        "[{key: user, rate_limit: {unit: minute, requests_per_unit: 4, algorithm: sliding_window, segments: 6}}]";
    let service = serve_exact(store, rules).await;
    for (seconds, sent, expected) in [(10, 1, 1), (40, 5, 3), (10, 5, 0), (10, 5, 1), (40, 5, 3)] {
        service.clock.advance(seconds * SECOND);
        assert_eq!(admitted(&service, sent, &[descriptor("user=a")]).await, expected);
    }
}

async fn a_token_bucket_gives_its_burst_and_then_its_rate(store: StoreKind) {
    let service = serve_exact(store, "[{key: user, rate_limit: {rate: 1/s, algorithm: token_bucket, burst: 5}}]").await;
    for (seconds, expected) in [(0, 5), (2, 2), (60, 5)] {
        service.clock.advance(seconds * SECOND);
        assert_eq!(admitted(&service, 7, &[descriptor("user=a")]).await, expected);
    }
}

async fn joined_keys_cannot_collide(store: StoreKind) {
    let service = serve_exact(store, "[{key: a, descriptors: [{key: b, rate_limit: {rate: 1/hour}}]}]").await;
    let timeline = [("a=x_b_y,b=z", "OK: 0/1"), ("a=x,b=y_b_z", "OK: 0/1"), ("a=x,b=y_b_z", "OVER: 0/1 over")];
    expect(&service, &timeline).await;
}

async fn a_descriptor_sent_twice_must_fit_twice(store: StoreKind) {
    let service = serve_exact(store, "[{key: user, rate_limit: {rate: 3/hour}}]").await;
    let timeline =
        [("user=a user=a", "OK: 1/3, 1/3"), ("user=a user=a", "OVER: 0/3 over, 0/3 over"), ("user=a", "OK: 0/3")];
    expect(&service, &timeline).await;
}

async fn a_cost_of_zero_only_looks(store: StoreKind) {
    let service = serve_exact(store, "[{key: user, rate_limit: {rate: 3/hour}}]").await;
    for (cost, expected) in [(0, "OK: 3/3"), (4, "OVER: 0/3 over"), (3, "OK: 0/3"), (0, "OK: 0/3")] {
        assert_eq!(send(&service, &[costing("user=a", cost)]).await, expected);
    }
}
