//! Spans join the traces of a real Envoy.

use std::sync::Arc;

use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use tonic::transport::server::{Server, TcpIncoming};

use crate::support::envoy::EnvoyConfig;
use crate::support::process::Port;
use crate::support::*;

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Span>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> tonic::Result<tonic::Response<ExportTraceServiceResponse>> {
        let scopes = request.into_inner().resource_spans.into_iter().flat_map(|resource| resource.scope_spans);
        self.0.lock().extend(scopes.flat_map(|scope| scope.spans));
        Ok(tonic::Response::new(ExportTraceServiceResponse::default()))
    }
}

async fn traced(collector: u16) -> Service {
    let builder = Service::with_policy(BUILT_IN);
    builder.adjust(move |_, settings| settings.otlp = Some(format!("http://127.0.0.1:{collector}"))).start().await
}

fn tracing_envoy(collector: u16) -> EnvoyConfig {
    let tracing = r#"stat_prefix: edge
          tracing:
            provider:
              name: envoy.tracers.opentelemetry
              typed_config:
                "@type": type.googleapis.com/envoy.config.trace.v3.OpenTelemetryConfig
                grpc_service: {envoy_grpc: {cluster_name: collector}}
"#;
    let address = format!("{{socket_address: {{address: 127.0.0.1, port_value: {collector}}}}}");
    let cluster = format!(
        "\n  clusters:
  - name: collector
    http2_protocol_options: {{}}
    load_assignment: {{cluster_name: collector, endpoints: [{{lb_endpoints: [{{endpoint: {{address: {address}}}}}]}}]}}\n"
    );
    EnvoyConfig::default().edit("stat_prefix: edge\n", tracing).edit("\n  clusters:\n", &cluster)
}

fn in_trace(request: Request, id: u8, flags: &str) -> Request {
    request.header("traceparent", format!("00-{}-00f067aa0ba902b7-{flags}", format!("{id:02x}").repeat(16)))
}

#[tokio::test]
async fn each_sampled_call_is_a_child_of_envoys_span() {
    let (collector, incoming) = (Collector::default(), TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap());
    let port = incoming.local_addr().unwrap().port();
    tokio::spawn(Server::builder().serve_with_incoming(TraceServiceServer::new(collector.clone()), incoming));
    let mut site = Site::around(traced(port).await, tracing_envoy(port)).await;
    site.attempt(&in_trace(Request::login("hush-name", "hush"), 2, "00")).await;
    site.attempt(&in_trace(Request::login("hush-name", "hush"), 1, "01")).await;
    site.service.replicas.remove(0).stop().await;

    let is_ours = |span: &&Span| span.attributes.iter().any(|attribute| attribute.key == "edgeward.result");
    let ours: Vec<_> = collector.0.lock().iter().filter(is_ours).cloned().collect();
    for name in
        ["envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit", "envoy.service.auth.v3.Authorization/Check"]
    {
        let span = ours.iter().find(|span| span.name == name).unwrap_or_else(|| panic!("no {name} in {ours:?}"));
        let has_parent = || collector.0.lock().iter().any(|other| other.span_id == span.parent_span_id);
        eventually("Envoy has sent the parent", async || has_parent()).await;
    }
    assert!(ours.iter().all(|span| span.trace_id == [1; 16] && span.start_time_unix_nano < span.end_time_unix_nano));
    assert!(format!("{ours:?}").contains("auth-ip") && !format!("{ours:?}").contains("hush"));
}

#[tokio::test]
async fn a_collector_that_is_away_changes_no_answer() {
    let closed = Port::reserve();
    let mut site = Site::around(traced(closed.number()).await, tracing_envoy(closed.number())).await;
    assert_eq!(site.admitted(65, &in_trace(Request::get("/hubs/chat"), 1, "01")).await, 60);
    site.service.replicas.remove(0).stop().await;
}
