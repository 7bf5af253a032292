//! Statuses, errors, headers and dynamic metadata.

use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::DescriptorStatus;
use envoy_types::pb::google::protobuf::value::Kind;
use serde_json::{Value, json};

use super::*;
use crate::support::SECOND;

const RULES: &str = "
- {key: a, rate_limit: {name: first, unit: minute, requests_per_unit: 2}, metadata: {plan: a, cost: {in: 1}}}
- {key: b, rate_limit: {unit: hour, requests_per_unit: 1}, metadata: {plan: b, cost: {in: 2, out: 3}}}
- {key: c, detailed_metric: true, rate_limit: {unit: day, requests_per_unit: 2}, metadata: {plan: c}}
- {key: open, rate_limit: {unlimited: true}, metadata: {open: true}}";

on_both_stores!(
    by_default_a_reply_has_statuses_and_nothing_else,
    headers_describe_the_last_refusal_else_the_first_tightest_limit,
    a_file_that_asks_for_headers_gets_retry_after_too,
    dynamic_metadata_echoes_the_request_and_merges_the_passing_rules,
    layers_and_descriptors_answer_one_request_together,
);

async fn headers(service: &Service, sent: &str) -> Vec<String> {
    let reply = call(service, request(&sent.split(' ').map(descriptor).collect::<Vec<_>>())).await;
    reply.response_headers_to_add.iter().map(|header| format!("{}: {}", header.key, header.value)).collect()
}

fn plain(kind: Option<Kind>) -> Value {
    match kind.unwrap() {
        Kind::NullValue(_) => Value::Null,
        Kind::BoolValue(flag) => json!(flag),
        Kind::NumberValue(number) => json!(number),
        Kind::StringValue(text) => json!(text),
        Kind::ListValue(list) => list.values.into_iter().map(|value| plain(value.kind)).collect(),
        Kind::StructValue(map) => map.fields.into_iter().map(|(name, value)| (name, plain(value.kind))).collect(),
    }
}

async fn by_default_a_reply_has_statuses_and_nothing_else(store: StoreKind) {
    let service = serve(store, RULES).await;
    service.clock.advance(17 * SECOND + 500);
    let reply = call(&service, request(&[costing("a=1", 3), descriptor("other=1"), descriptor("open=1")])).await;
    assert_eq!((&*summary(&reply), reset_seconds(&reply)), ("OVER: 0/2 over, -, unlimited", 43));
    assert_eq!(reply.statuses[0].current_limit.as_ref().unwrap().name, "first");
    let passed = DescriptorStatus { code: Code::Ok.into(), ..Default::default() };
    assert_eq!(reply.statuses[1..], [passed.clone(), DescriptorStatus { limit_remaining: u32::MAX, ..passed }]);
    let bare =
        RateLimitResponse { overall_code: reply.overall_code, statuses: reply.statuses.clone(), ..Default::default() };
    assert_eq!(reply, bare);
}

#[tokio::test]
async fn a_request_without_domain_or_descriptors_fails_in_the_references_words() {
    let service = serve(StoreKind::Memory, RULES).await;
    for (domain, message) in
        [("", "rate limit domain must not be empty"), ("shop", "rate limit descriptor list must not be empty")]
    {
        let error = service.call(RateLimitRequest { domain: domain.into(), ..request(&[]) }).await.unwrap_err();
        assert_eq!((error.code(), error.message()), (tonic::Code::Unknown, message));
    }
}

async fn headers_describe_the_last_refusal_else_the_first_tightest_limit(store: StoreKind) {
    let service =
        serve_with(store, RULES, |settings| settings.headers = Some(["Max", "Left", "Reset"].map(String::from))).await;
    assert_eq!(headers(&service, "c=1 a=1").await, ["Max: 2", "Left: 1", "Reset: 86400"]);
    assert_eq!(headers(&service, "c=2 a=1").await, ["Max: 2", "Left: 0", "Reset: 60"]);
    assert_eq!(headers(&service, "a=1 b=1 b=1 c=1").await, ["Max: 1", "Left: 0", "Reset: 3600"]);
    assert_eq!(headers(&service, "open=1 other=1").await, [""; 0]);
}

async fn a_file_that_asks_for_headers_gets_retry_after_too(store: StoreKind) {
    let service = serve(store, &format!("{RULES}\nheaders: none")).await;
    assert_eq!(headers(&service, "b=1").await, [""; 0]);
    assert_eq!(headers(&service, "b=1").await, ["retry-after: 3600"]);
}

async fn dynamic_metadata_echoes_the_request_and_merges_the_passing_rules(store: StoreKind) {
    let service = serve_with(store, RULES, |settings| settings.dynamic_metadata = true).await;
    let metadata = async |request| plain(call(&service, request).await.dynamic_metadata.map(Kind::StructValue));
    let descriptors = [descriptor("a=1"), costing("b=1", 1), descriptor("open=1"), overriding("x=1,y=", 5, Unit::Hour)];
    let expected = json!({
        "domain": "shop",
        "hitsAddend": 2.0,
        "descriptors": [
            {"entries": ["a=1"]},
            {"entries": ["b=1"], "hitsAddend": 1.0},
            {"entries": ["open=1"]},
            {"entries": ["x=1", "y="], "limit": "requests_per_unit:5 unit:HOUR"},
        ],
        "metadata": {"plan": "a", "cost": {"in": 1.0, "out": 3.0}},
    });
    assert_eq!(metadata(RateLimitRequest { hits_addend: 2, ..request(&descriptors) }).await, expected);
    assert_eq!(metadata(request(&[descriptor("a=1"), descriptor("c=1")])).await["metadata"], json!({"plan": "c"}));
    assert_eq!(metadata(request(&[descriptor("a=2")])).await["metadata"], json!({"plan": "a", "cost": {"in": 1.0}}));
    assert_eq!(metadata(request(&[descriptor("b=1")])).await.get("metadata"), None);
}

async fn layers_and_descriptors_answer_one_request_together(store: StoreKind) {
    let service = serve(store, &format!("{RULES}\nlimits: [{{name: site, key: all, rate: 5/hour}}]")).await;
    let both = |entry| [Facts::get("/").descriptor(), descriptor(entry)];
    assert_eq!(send(&service, &both("b=1")).await, "OK: 4/5, 0/1");
    assert_eq!(send(&service, &both("b=1")).await, "OVER: 4/5, 0/1 over");
    assert_eq!(send(&service, &both("b=2")).await, "OK: 3/5, 0/1");
}
