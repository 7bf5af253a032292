//! Calls as Envoy makes them, built on Envoy's own definitions and none of edgeward's.

use std::collections::HashMap;
use std::future::{Ready, ready};
use std::net::SocketAddr;
use std::ops::Deref;
use std::task::{Context, Poll};
use std::time::Duration;

use envoy_types::pb::envoy::config::core::v3::HeaderValue;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::Entry;
use envoy_types::pb::envoy::service::auth::v3::authorization_client::AuthorizationClient;
use envoy_types::pb::envoy::service::auth::v3::check_response::HttpResponse;
use envoy_types::pb::envoy::service::auth::v3::{AttributeContext, CheckRequest, attribute_context};
use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitRequest;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::{Code, DescriptorStatus};
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_client::RateLimitServiceClient;
use envoy_types::pb::google::protobuf::Struct;
use envoy_types::pb::google::protobuf::value::Kind;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::transport::{Channel, Endpoint};

use super::PATIENCE;
use super::http::Response;

pub const DOMAIN: &str = "edge";
pub const CLIENT_IP: &str = "203.0.113.1";

/// One descriptor.
#[derive(Clone)]
pub struct Facts(Vec<Entry>);

impl Facts {
    pub fn of(entries: &[(&str, &str)]) -> Self {
        Self(entries.iter().map(|&(key, value)| Entry { key: key.into(), value: value.into() }).collect())
    }

    /// An anonymous request from [`CLIENT_IP`].
    pub fn request(method: &str, path: &str) -> Self {
        Self::of(&[("edgeward", "request"), ("remote_address", CLIENT_IP), ("method", method), ("path", path)])
    }

    pub fn get(path: &str) -> Self {
        Self::request("GET", path)
    }

    pub fn post(path: &str) -> Self {
        Self::request("POST", path)
    }

    pub fn outcome(attempt: &str) -> Self {
        Self::of(&[("edgeward", "outcome"), ("attempt", attempt)])
    }

    pub fn release(lease: &str) -> Self {
        Self::of(&[("edgeward", "release"), ("lease", lease)])
    }

    pub fn with(self, key: &str, value: &str) -> Self {
        let mut facts = self.without(key);
        facts.0.push(Entry { key: key.into(), value: value.into() });
        facts
    }

    pub fn without(mut self, key: &str) -> Self {
        self.0.retain(|entry| entry.key != key);
        self
    }

    pub fn ip(self, address: &str) -> Self {
        self.with("remote_address", address)
    }

    pub fn user(self, name: &str) -> Self {
        self.with("identity", name)
    }

    pub fn label(self, label: &str) -> Self {
        self.with("label", label)
    }

    pub fn descriptor(&self) -> RateLimitDescriptor {
        RateLimitDescriptor { entries: self.0.clone(), ..Default::default() }
    }
}

/// One request as ext_authz describes it.
#[derive(Clone)]
pub struct Check {
    pub http: attribute_context::HttpRequest,
    pub ip: Option<String>,
    pub domain: Option<String>,
}

impl Check {
    pub fn new(method: &str, path: &str) -> Self {
        let (method, path, host) = (method.into(), path.into(), "app.test".into());
        let http = attribute_context::HttpRequest { method, path, host, ..Default::default() };
        Self { http, ip: Some(CLIENT_IP.into()), domain: Some(DOMAIN.into()) }
    }

    pub fn post(path: &str) -> Self {
        Self::new("POST", path)
    }

    pub fn login(email: &str) -> Self {
        Self::post("/auth/login").body("application/json", json!({"email": email, "password": "x"}).to_string())
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.http.headers.insert(name.into(), value.into());
        self
    }

    pub fn body(mut self, content_type: &str, body: impl AsRef<[u8]>) -> Self {
        let length = body.as_ref().len();
        (self.http.raw_body, self.http.size) = (body.as_ref().to_vec(), length as i64);
        self.header("content-type", content_type)
            .header("content-length", &length.to_string())
            .header("x-envoy-auth-partial-body", "false")
    }

    pub fn ip(self, address: &str) -> Self {
        Self { ip: Some(address.into()), ..self }
    }
}

/// A reply of either API. It reads as the response that Envoy would make: 200 if the request may pass.
#[derive(Debug)]
pub struct Reply {
    pub response: Response,
    pub metadata: HashMap<String, String>,
    pub statuses: Vec<DescriptorStatus>,
}

impl Deref for Reply {
    type Target = Response;

    fn deref(&self) -> &Response {
        &self.response
    }
}

impl Reply {
    pub fn passed(&self) -> bool {
        self.status == 200
    }

    #[track_caller]
    pub fn attempt(&self) -> &str {
        self.metadata.get("attempt").unwrap_or_else(|| panic!("no attempt in {self:?}"))
    }

    #[track_caller]
    pub fn lease(&self) -> &str {
        self.metadata.get("lease").unwrap_or_else(|| panic!("no lease in {self:?}"))
    }

    fn new(status: u16, headers: Vec<HeaderValue>, body: Vec<u8>, metadata: Option<Struct>) -> Self {
        let header = |HeaderValue { key, value, raw_value }| {
            (key.to_ascii_lowercase(), value + &String::from_utf8_lossy(&raw_value))
        };
        let fields = metadata.unwrap_or_default().fields.into_iter();
        let metadata = fields.map(|(name, value)| match value.kind {
            Some(Kind::StringValue(text)) => (name, text),
            Some(Kind::BoolValue(flag)) => (name, flag.to_string()),
            other => (name, format!("{other:?}")),
        });
        let response = Response { status, headers: headers.into_iter().map(header).collect(), body };
        Self { response, metadata: metadata.collect(), statuses: Vec::new() }
    }
}

struct Once<S>(Option<S>);

impl<S> tonic::codegen::Service<http::Uri> for Once<S> {
    type Response = TokioIo<S>;
    type Error = &'static str;
    type Future = Ready<Result<TokioIo<S>, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: http::Uri) -> Self::Future {
        ready(self.0.take().map(TokioIo::new).ok_or("the connection has ended"))
    }
}

#[derive(Clone)]
pub struct Client {
    pub channel: Channel,
    deadline: Duration,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        let channel = Endpoint::from_shared(format!("http://{address}")).unwrap().connect_lazy();
        Self { channel, deadline: PATIENCE }
    }

    /// On this one connection, which is never replaced.
    pub async fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Option<Self> {
        let endpoint = Endpoint::from_static("http://edgeward.test");
        Some(Self { channel: endpoint.connect_with_connector(Once(Some(stream))).await.ok()?, deadline: PATIENCE })
    }

    pub fn with_deadline(&self, deadline: Duration) -> Self {
        Self { channel: self.channel.clone(), deadline }
    }

    pub async fn ask(&self, facts: &Facts) -> Reply {
        self.ask_in(DOMAIN, facts).await
    }

    pub async fn ask_in(&self, domain: &str, facts: &Facts) -> Reply {
        let descriptors = vec![facts.descriptor()];
        self.call(RateLimitRequest { domain: domain.into(), descriptors, hits_addend: 0 }).await.unwrap()
    }

    /// Asks `times` times, one after another, and counts those that passed.
    pub async fn admitted(&self, times: usize, facts: &Facts) -> usize {
        let mut passed = 0;
        for _ in 0..times {
            passed += usize::from(self.ask(facts).await.passed());
        }
        passed
    }

    pub async fn call(&self, request: RateLimitRequest) -> tonic::Result<Reply> {
        let mut client = RateLimitServiceClient::new(self.channel.clone());
        let reply = client.should_rate_limit(self.timed(request)).await?.into_inner();
        let status = match reply.overall_code() {
            Code::Ok => 200,
            Code::OverLimit => 429,
            Code::Unknown => panic!("no verdict in {reply:?}"),
        };
        let made = Reply::new(status, reply.response_headers_to_add, reply.raw_body, reply.dynamic_metadata);
        Ok(Reply { statuses: reply.statuses, ..made })
    }

    pub async fn check(&self, check: &Check) -> Reply {
        let attributes = AttributeContext {
            request: Some(attribute_context::Request { time: None, http: Some(check.http.clone()) }),
            context_extensions: check.domain.iter().map(|domain| ("domain".into(), domain.clone())).collect(),
            ..Default::default()
        };
        let mut request = self.timed(CheckRequest { attributes: Some(attributes) });
        if let Some(ip) = &check.ip {
            request.metadata_mut().insert("x-client-ip", ip.parse().unwrap());
        }
        let reply = AuthorizationClient::new(self.channel.clone()).check(request).await.unwrap().into_inner();
        let (status, headers, body) = match (reply.status.unwrap_or_default().code, reply.http_response) {
            (0, Some(HttpResponse::OkResponse(ok))) => (200, ok.response_headers_to_add, String::new()),
            (0, None) => (200, Vec::new(), String::new()),
            (1.., Some(HttpResponse::DeniedResponse(denied))) => {
                (denied.status.map_or(403, |status| status.code as u16), denied.headers, denied.body)
            }
            other => panic!("neither a pass nor a refusal: {other:?}"),
        };
        let headers = headers.into_iter().filter_map(|option| option.header).collect();
        Reply::new(status, headers, body.into(), reply.dynamic_metadata)
    }

    /// Tells how the application answered an attempt.
    pub async fn report(&self, attempt: &str, status: u16) {
        let outcome = Facts::outcome(attempt).with("status", &status.to_string()).with("details", "via_upstream");
        assert!(self.ask(&outcome).await.passed());
    }

    /// A check that must pass, and then the application's answer to it.
    pub async fn attempt(&self, check: &Check, status: u16) {
        self.report(self.check(check).await.attempt(), status).await;
    }

    fn timed<T>(&self, message: T) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        request.set_timeout(self.deadline);
        request
    }
}
