//! The `descriptors:` tree, in envoyproxy/ratelimit's format.

mod counting;
mod exact;
mod format;
mod matching;
mod replies;

use edgeward::engine::DescriptorSettings;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::RateLimitOverride;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::Code;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::rate_limit::Unit;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_client::RateLimitServiceClient;
use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use envoy_types::pb::google::protobuf::UInt64Value;

use crate::support::{Facts, PATIENCE, Service, StoreKind};

/// `rules` follows `descriptors:` in the domain `shop`.
async fn serve(store: StoreKind, rules: &str) -> Service {
    serve_with(store, rules, |_| {}).await
}

async fn serve_with(store: StoreKind, rules: &str, adjust: fn(&mut DescriptorSettings)) -> Service {
    let builder = Service::with_policy(&format!("domain: shop\ndescriptors: {rules}")).store(store);
    builder.adjust(move |_, settings| adjust(&mut settings.descriptors)).start().await
}

/// Entries are written `key=value,key=value`.
fn descriptor(entries: &str) -> RateLimitDescriptor {
    Facts::of(&entries.split(',').filter_map(|entry| entry.split_once('=')).collect::<Vec<_>>()).descriptor()
}

fn costing(entries: &str, value: u64) -> RateLimitDescriptor {
    RateLimitDescriptor { hits_addend: Some(UInt64Value { value }), ..descriptor(entries) }
}

fn refunding(entries: &str, value: u64) -> RateLimitDescriptor {
    RateLimitDescriptor { is_negative_hits: true, ..costing(entries, value) }
}

fn overriding(entries: &str, requests_per_unit: u32, unit: Unit) -> RateLimitDescriptor {
    RateLimitDescriptor {
        limit: Some(RateLimitOverride { requests_per_unit, unit: unit.into() }),
        ..descriptor(entries)
    }
}

fn request(descriptors: &[RateLimitDescriptor]) -> RateLimitRequest {
    RateLimitRequest { domain: "shop".into(), descriptors: descriptors.to_vec(), hits_addend: 0 }
}

async fn call(service: &Service, request: RateLimitRequest) -> RateLimitResponse {
    let mut request = tonic::Request::new(request);
    request.set_timeout(PATIENCE);
    RateLimitServiceClient::new(service.channel.clone()).should_rate_limit(request).await.unwrap().into_inner()
}

/// Such as `OVER: 2/5, 0/1 over, -`: what remains of each limit, or `-` where there is none.
fn summary(reply: &RateLimitResponse) -> String {
    let statuses = reply.statuses.iter().map(|status| {
        let over = if status.code() == Code::Ok { "" } else { " over" };
        match (&status.current_limit, status.limit_remaining) {
            (Some(limit), left) => format!("{left}/{}{over}", limit.requests_per_unit),
            (None, u32::MAX) => format!("unlimited{over}"),
            (None, _) => format!("-{over}"),
        }
    });
    let overall = if reply.overall_code() == Code::Ok { "OK" } else { "OVER" };
    format!("{overall}: {}", statuses.collect::<Vec<_>>().join(", "))
}

async fn send(service: &Service, descriptors: &[RateLimitDescriptor]) -> String {
    summary(&call(service, request(descriptors)).await)
}

/// Sends each line's descriptors, which spaces separate, as one request, and checks its summary.
async fn expect(service: &Service, timeline: &[(&str, &str)]) {
    for (step, (sent, expected)) in timeline.iter().enumerate() {
        let descriptors: Vec<_> = sent.split(' ').map(descriptor).collect();
        assert_eq!(send(service, &descriptors).await, *expected, "step {step}: {sent}");
    }
}

fn reset_seconds(reply: &RateLimitResponse) -> i64 {
    reply.statuses[0].duration_until_reset.unwrap().seconds
}
