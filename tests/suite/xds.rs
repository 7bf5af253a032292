//! The xDS client, against a management server of the test's own.

use std::future::ready;

use edgeward::grpc::xds::{XdsSettings, XdsTls, follow};
use edgeward::policy::SourceFile;
use envoy_types::pb::google::protobuf::value::Kind;
use envoy_types::pb::google::protobuf::{Any, Struct, Value};
use envoy_types::pb::ratelimit::config::ratelimit::v3::{
    RateLimitConfig, RateLimitDescriptor, RateLimitPolicy, RateLimitReplace, RateLimitUnit,
};
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_util::task::AbortOnDropHandle;

use crate::support::ads::{Ads, Issuer, TYPE_URL, resource};
use crate::support::eventually;

/// Takes any rules but those of the domain `bad`.
struct Follower {
    taken: UnboundedReceiver<Vec<SourceFile>>,
    _task: AbortOnDropHandle<()>,
}

impl Follower {
    fn start(settings: XdsSettings) -> Self {
        let (sender, taken) = unbounded_channel();
        let apply = move |files: Vec<SourceFile>| {
            ready(match files.iter().any(|file| file.name == "bad") {
                true => Err("bad: not this one".to_owned()),
                false => sender.send(files).map_err(|error| error.to_string()),
            })
        };
        Self { taken, _task: AbortOnDropHandle::new(tokio::spawn(async move { follow(settings, apply).await })) }
    }

    fn names(&mut self) -> Vec<String> {
        self.taken.try_recv().unwrap().into_iter().map(|file| file.name).collect()
    }
}

fn settings(ads: &Ads) -> XdsSettings {
    XdsSettings { server: ads.address.to_string(), node_id: "limiter".into(), ..Default::default() }
}

fn secured(ads: &Ads, issuer: &Issuer, folder: &TempDir, server_name: Option<&str>) -> XdsSettings {
    let [ca, cert, key] = issuer.write("limiter", folder.path()).map(Some);
    XdsSettings { tls: Some(XdsTls { ca, cert, key, server_name: server_name.map(String::from) }), ..settings(ads) }
}

fn domain(name: &str) -> Any {
    resource(&RateLimitConfig { name: name.into(), domain: name.into(), descriptors: Vec::new() })
}

fn text(text: &str) -> Value {
    Value { kind: Some(Kind::StringValue(text.into())) }
}

#[tokio::test]
async fn the_subscription_names_the_node_and_carries_the_headers() {
    let mut ads = Ads::start(None).await;
    let _follower = Follower::start(XdsSettings {
        node_metadata: vec![("zone".into(), "north".into())],
        headers: vec![("X-Tenant".into(), "shop".into())],
        ..settings(&ads)
    });
    let subscriber = ads.subscriber().await;
    assert_eq!(subscriber.headers.get("x-tenant").unwrap(), "shop");
    assert_eq!((&*subscriber.first.type_url, &*subscriber.first.version_info), (TYPE_URL, ""));
    let node = subscriber.first.node.unwrap();
    assert_eq!((&*node.id, &node.metadata.unwrap().fields["zone"]), ("limiter", &text("north")));
}

#[tokio::test]
async fn a_resource_becomes_a_descriptors_file() {
    let mut ads = Ads::start(None).await;
    let mut follower = Follower::start(settings(&ads));
    let limit = RateLimitPolicy {
        unit: RateLimitUnit::Week.into(),
        requests_per_unit: u32::MAX,
        name: "new".into(),
        replaces: vec![RateLimitReplace { name: "old".into() }],
        unlimited: false,
    };
    let unlimited = RateLimitPolicy { unlimited: true, ..Default::default() };
    let rule = RateLimitDescriptor {
        key: "plan".into(),
        value: "null".into(),
        rate_limit: Some(limit),
        descriptors: vec![RateLimitDescriptor {
            key: "user".into(),
            rate_limit: Some(unlimited),
            ..Default::default()
        }],
        shadow_mode: true,
        detailed_metric: true,
        quota_mode: true,
        metadata: Some(Struct { fields: [("tier".to_owned(), text(""))].into() }),
    };
    let config = RateLimitConfig { name: "gateway".into(), domain: "shop".into(), descriptors: vec![rule] };
    ads.subscriber().await.send("1", vec![resource(&config)]).await;

    let files = follower.taken.try_recv().unwrap();
    let expected = json!({"domain": "shop", "descriptors": [{
        "key": "plan", "value": "null", "shadow_mode": true, "detailed_metric": true, "quota_mode": true,
        "rate_limit": {"unit": "WEEK", "requests_per_unit": u32::MAX, "name": "new", "replaces": [{"name": "old"}]},
        "descriptors": [{"key": "user", "rate_limit": {"unlimited": true, "requests_per_unit": 0}}],
        "metadata": {"tier": ""},
    }]});
    assert_eq!((files.len(), &*files[0].name), (1, "gateway"));
    assert_eq!(serde_json::from_str::<serde_json::Value>(&files[0].text).unwrap(), expected);
}

#[tokio::test]
async fn good_rules_are_acknowledged_and_bad_ones_refused_under_the_last_good_version() {
    let mut ads = Ads::start(None).await;
    let mut follower = Follower::start(settings(&ads));
    let mut subscriber = ads.subscriber().await;
    let answer = subscriber.send("1", vec![domain("a"), domain("b")]).await;
    assert_eq!((&*answer.version_info, answer.error_detail), ("1", None));
    assert_eq!(follower.names(), ["a", "b"]);

    let cut = Any { type_url: TYPE_URL.into(), value: vec![0x0a, 0x7f] };
    let foreign = Any { type_url: "type.googleapis.com/other".into(), value: Vec::new() };
    for (bad, reason) in [(domain("bad"), "not this one"), (cut, "not a RateLimitConfig"), (foreign, "has the type")] {
        let answer = subscriber.send("2", vec![domain("a"), bad]).await;
        assert_eq!(answer.version_info, "1");
        assert!(answer.error_detail.unwrap().message.contains(reason));
        assert!(follower.taken.is_empty());
    }

    let answer = subscriber.send("3", Vec::new()).await;
    assert_eq!((&*answer.version_info, answer.error_detail), ("3", None));
    assert!(follower.names().is_empty());
}

#[tokio::test]
async fn a_lost_stream_is_opened_again_and_asks_for_everything() {
    let mut ads = Ads::start(None).await;
    let mut follower = Follower::start(settings(&ads));
    for name in ["a", "b", "c"] {
        let mut subscriber = ads.subscriber().await;
        assert_eq!((&*subscriber.first.version_info, &*subscriber.first.response_nonce), ("", ""));
        subscriber.send("1", vec![domain(name)]).await;
        assert_eq!(follower.names(), [name]);
    }
}

#[tokio::test]
async fn mutual_tls_works_with_the_host_or_a_given_name() {
    for (certified, given) in [("127.0.0.1", None), ("gateway.test", Some("gateway.test"))] {
        let (issuer, folder) = (Issuer::new(), TempDir::new().unwrap());
        let mut ads = Ads::start(Some(issuer.server(certified))).await;
        let mut follower = Follower::start(secured(&ads, &issuer, &folder, given));
        ads.subscriber().await.send("1", vec![domain("a")]).await;
        assert_eq!(follower.names(), ["a"]);
    }
}

#[tokio::test]
async fn a_server_with_another_name_is_not_followed() {
    let (issuer, folder) = (Issuer::new(), TempDir::new().unwrap());
    let ads = Ads::start(Some(issuer.server("other.test"))).await;
    let _follower = Follower::start(secured(&ads, &issuer, &folder, Some("gateway.test")));
    eventually("two handshakes have failed", async || ads.failed_handshakes() >= 2).await;
    assert!(!ads.has_subscriber());
}

#[tokio::test]
async fn certificates_of_another_authority_fail_until_they_are_replaced() {
    let (issuer, folder) = (Issuer::new(), TempDir::new().unwrap());
    let mut ads = Ads::start(Some(issuer.server("127.0.0.1"))).await;
    let mut follower = Follower::start(secured(&ads, &Issuer::new(), &folder, None));
    eventually("a handshake has failed", async || ads.failed_handshakes() >= 1).await;
    assert!(!ads.has_subscriber());

    issuer.write("limiter", folder.path());
    ads.subscriber().await.send("1", vec![domain("a")]).await;
    assert_eq!(follower.names(), ["a"]);
}
