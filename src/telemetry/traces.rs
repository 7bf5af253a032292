//! A span for each call whose trace Envoy has sampled, exported over OTLP.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, ensure};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span, SpanKind, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

const EXPORT_TIME: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

/// A call that belongs to a sampled trace.
pub struct Trace<'a> {
    tracer: &'a SdkTracer,
    name: &'static str,
    parent: Context,
    attributes: Vec<KeyValue>,
}

impl Traces {
    /// Spans wait in a bounded queue, so a collector that is slow or away holds up no call.
    pub fn export_to(collector: &str) -> anyhow::Result<Self> {
        let is_plain = url::Url::parse(collector).is_ok_and(|url| url.scheme() == "http" && url.has_host());
        ensure!(is_plain, "the OTLP collector is reached by gRPC without TLS: write it as http://collector:4317");
        let exporter = SpanExporter::builder().with_tonic().with_endpoint(collector).with_timeout(EXPORT_TIME).build();
        let name = std::env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| "edgeward".into());
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(exporter.context("cannot export traces")?)
            .with_resource(Resource::builder().with_service_name(name).build())
            .build();
        Ok(Self { tracer: provider.tracer("edgeward"), provider })
    }

    pub fn join<'a>(&self, name: &'static str, header: impl Fn(&str) -> Option<&'a str>) -> Option<Box<Trace<'_>>> {
        let headers = ["traceparent", "tracestate"].into_iter();
        let headers: HashMap<String, String> =
            headers.filter_map(|name| header(name).map(|value| (name.into(), value.into()))).collect();
        let parent = TraceContextPropagator::new().extract(&headers);
        let is_sampled = parent.span().span_context().is_sampled();
        is_sampled.then(|| Box::new(Trace { tracer: &self.tracer, name, parent, attributes: Vec::new() }))
    }

    /// Sends what is still queued.
    pub async fn close(self) {
        _ = tokio::task::spawn_blocking(move || self.provider.shutdown_with_timeout(EXPORT_TIME)).await;
    }
}

impl Trace<'_> {
    /// Never for anything that a caller wrote.
    pub fn note(&mut self, name: &'static str, value: impl Into<opentelemetry::Value>) {
        self.attributes.push(KeyValue::new(name, value));
    }

    pub fn end(self, took: Duration) {
        let now = SystemTime::now();
        let span = self.tracer.span_builder(self.name).with_kind(SpanKind::Server).with_start_time(now - took);
        span.with_attributes(self.attributes).start_with_context(self.tracer, &self.parent).end_with_timestamp(now);
    }
}
