//! Decodes any bytes as a call and has the engine answer it, then reports how the stream ended.
//! docs/reliability.md has the command.
//!
//! The first byte picks the API (odd: ext_authz), the application's status, and how fast time passes.

#![no_main]

use std::sync::LazyLock;

use edgeward::clock::ManualClock;
use edgeward::engine::{DescriptorSettings, Engine};
use edgeward::grpc::offline::Offline;
use edgeward::policy::Policy;
use edgeward::store::{Store, StoreSettings};
use edgeward::telemetry::Metrics;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::Entry;
use envoy_types::pb::envoy::service::auth::v3::CheckResponse;
use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use envoy_types::pb::google::protobuf::Struct;
use envoy_types::pb::google::protobuf::value::Kind;
use prost::Message;
use tokio::runtime::{Builder, Runtime};

/// One service for the whole run, so that inputs meet the counts and the full tables that others left.
static SERVICE: LazyLock<(Runtime, Offline, ManualClock, Metrics)> = LazyLock::new(|| {
    // With time paused, a wait in a queue takes none.
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let (clock, metrics) = (ManualClock::at(4_102_444_800_000), Metrics::default());
    let settings = StoreSettings { max_keys: 100, ..StoreSettings::default() };
    let store = runtime.block_on(Store::open(settings, clock.clock(), &metrics)).unwrap();
    let policy = Policy::from_text("policy", include_str!("../seeds/policy/layers.yaml")).unwrap();
    let descriptors = DescriptorSettings { dynamic_metadata: true, ..DescriptorSettings::default() };
    let engine = Engine::with_descriptors(policy, store, None, descriptors, clock.clock(), &metrics).unwrap();
    (runtime, Offline::new(engine, &metrics), clock, metrics)
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&choice, message)) = data.split_first() else { return };
    let (runtime, service, clock, metrics) = &*SERVICE;
    let status = ["401", "200", "503", "0"][usize::from(choice >> 1 & 3)];
    runtime.block_on(async {
        for _ in 0..4 {
            let metadata = if choice & 1 == 0 {
                let Some(reply) = service.rate_limit(message).await else { return };
                let reply = RateLimitResponse::decode(&reply[..]).unwrap();
                assert_ne!(reply.overall_code, 0);
                // Envoy would drop the header, or the whole reply.
                assert!(reply.response_headers_to_add.iter().all(|header| !header.value.contains(['\0', '\r', '\n'])));
                reply.dynamic_metadata
            } else {
                let Some(reply) = service.check(message).await else { return };
                CheckResponse::decode(&reply[..]).unwrap().dynamic_metadata
            };
            if let Some(report) = metadata.and_then(|metadata| report(metadata, status)) {
                service.rate_limit(&report).await.unwrap();
            }
            clock.advance(u64::from(choice >> 3).pow(4));
        }
    });
    if clock.now() % 64 == 0 {
        metrics.upkeep();
    }
    clock.advance(1_001);
});

fn report(metadata: Struct, status: &str) -> Option<Vec<u8>> {
    let kinds = [("outcome", "attempt"), ("release", "lease")];
    let (kind, name) = kinds.into_iter().find(|(_, name)| metadata.fields.contains_key(*name))?;
    let Some(Kind::StringValue(ticket)) = &metadata.fields[name].kind else { return None };
    let entries = [("edgeward", kind), (name, ticket), ("status", status), ("used", status)];
    let entries = entries.map(|(key, value)| Entry { key: key.into(), value: value.into() }).into();
    let descriptors = vec![RateLimitDescriptor { entries, ..Default::default() }];
    Some(RateLimitRequest { domain: "edge".into(), descriptors, hits_addend: 0 }.encode_to_vec())
}
