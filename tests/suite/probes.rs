//! What orchestrators, monitoring and `grpcurl` ask of the service.

use std::time::Duration;

use futures_util::stream;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use crate::algorithms::limit;
use crate::support::StoreKind::Memory;
use crate::support::*;

const APIS: [&str; 2] = ["envoy.service.ratelimit.v3.RateLimitService", "envoy.service.auth.v3.Authorization"];

#[tokio::test]
async fn a_started_service_is_healthy_and_ready() {
    let service = Service::start(Memory, BUILT_IN).await;
    for (path, status) in [("/healthz", 200), ("/readyz", 200), ("/other", 404)] {
        assert_eq!(Request::get(path).send(service.app.http_address()).await.status, status, "{path}");
    }
    let mut health = HealthClient::new(service.channel.clone());
    for name in ["", APIS[0], APIS[1]] {
        let reply = health.check(HealthCheckRequest { service: name.into() }).await.unwrap();
        assert_eq!(reply.into_inner().status(), ServingStatus::Serving, "{name:?}");
    }
}

#[tokio::test]
async fn a_stopping_service_fails_readiness_and_still_answers_while_it_drains() {
    let builder =
        Service::with_policy(BUILT_IN).adjust(|_, settings| settings.drain_delay = Duration::from_millis(HOUR));
    let replica = builder.start().await.replicas.remove(0);
    let (http, client) = (replica.app.http_address(), grpc::Client::new(replica.app.grpc_address()));
    tokio::spawn(replica.stop());
    eventually("it is not ready", async || Request::get("/readyz").send(http).await.status == 503).await;
    assert_eq!(Request::get("/healthz").send(http).await.status, 200);
    assert_eq!(client.ask(&Facts::get("/").user("alice")).await.remaining(), Some(299));
}

#[tokio::test]
async fn reflection_lists_and_describes_both_apis() {
    let service = Service::start(Memory, BUILT_IN).await;
    let reflect = async |question| {
        let request = ServerReflectionRequest { host: String::new(), message_request: Some(question) };
        let mut client = ServerReflectionClient::new(service.channel.clone());
        let mut replies = client.server_reflection_info(stream::iter([request])).await.unwrap().into_inner();
        replies.message().await.unwrap().unwrap().message_response.unwrap()
    };
    let MessageResponse::ListServicesResponse(listed) = reflect(MessageRequest::ListServices("*".into())).await else {
        panic!("no list of services");
    };
    for api in APIS {
        assert!(listed.service.iter().any(|service| service.name == api), "{api}");
        let described = reflect(MessageRequest::FileContainingSymbol(api.into())).await;
        assert!(matches!(described, MessageResponse::FileDescriptorResponse(_)), "{api}");
    }
}

#[tokio::test]
async fn metrics_count_calls_and_each_rules_decisions() {
    let service = Service::start(Memory, &limit("rate: 2/min")).await;
    service.admitted(5, &Facts::get("/")).await;
    let scrape = service.scrape().await;
    let decisions =
        |result| scrape.sum("edgeward_decisions_total", &[("domain", "edge"), ("rule", "cap"), ("result", result)]);
    assert_eq!((decisions("admitted"), decisions("refused")), (2, 3));
    assert_eq!(scrape.sum("edgeward_calls_total", &[]), 5);
    assert_eq!(scrape.sum("edgeward_call_duration_seconds_count", &[]), 5);
}

#[tokio::test]
async fn decisions_are_counted_by_route_label_within_a_bound() {
    let service = Service::start(StoreKind::Memory, "domain: edge\nlimits: [{name: a, key: ip, rate: 99/min}]").await;
    for label in ["", "costly", "costly"].map(String::from).into_iter().chain((0..40).map(|n| format!("l\"\n{n}"))) {
        service.ask(&Facts::get("/").label(&label)).await;
    }
    let scrape = service.scrape().await;
    let counted = |label| scrape.sum("edgeward_decisions_total", &[("rule", "a"), ("label", label)]);
    assert_eq!(["", "costly", r#"l\"\n0"#, "_overflow"].map(counted), [1, 2, 1, 9]);
}
