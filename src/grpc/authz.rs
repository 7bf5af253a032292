//! ext_authz's `Check`.

use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use envoy_types::pb::envoy::config::core::v3::header_value_option::HeaderAppendAction;
use envoy_types::pb::envoy::config::core::v3::{HeaderValue, HeaderValueOption};
use envoy_types::pb::envoy::service::auth::v3::check_response::HttpResponse;
use envoy_types::pb::envoy::service::auth::v3::{CheckResponse, DeniedHttpResponse};
use envoy_types::pb::envoy::r#type::v3::HttpStatus;
use envoy_types::pb::google::protobuf::value::Kind;
use envoy_types::pb::google::rpc;
use tonic::metadata::MetadataMap;
use tonic::{Code, Request, Response};

use super::calls::{Answer, CallMetrics, deadline_of, metadata};
use super::wire::auth::authorization_server;
use super::wire::auth::{Attributes, CheckRequest, HttpRequest};
use crate::credentials::Submission;
use crate::engine::{Authorization, AuthzCall, Engine, Header, HttpReply};
use crate::policy::parse_address;

/// Where a check finds the client's address.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ClientIpFrom {
    /// The gRPC metadata `x-client-ip`, which no client can set.
    #[default]
    Metadata,
    /// Whoever is connected to Envoy.
    Peer,
    /// The last address in a header that the mesh sets.
    Header(String),
}

impl FromStr for ClientIpFrom {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "metadata" => Ok(Self::Metadata),
            "peer" => Ok(Self::Peer),
            header => match http::HeaderName::try_from(header.strip_prefix("header:").unwrap_or(header)) {
                Ok(name) => Ok(Self::Header(name.to_string())),
                Err(_) => Err("write metadata, peer, or a header's name such as x-envoy-external-address".into()),
            },
        }
    }
}

impl ClientIpFrom {
    fn find(&self, metadata: &MetadataMap, attributes: &Attributes, headers: &[(&[u8], &[u8])]) -> Option<IpAddr> {
        parse_address(match self {
            Self::Metadata => metadata.get("x-client-ip")?.as_bytes(),
            Self::Peer => &attributes.source.as_ref()?.address.as_ref()?.socket_address.as_ref()?.address,
            Self::Header(name) => {
                headers.iter().rfind(|(key, _)| *key == name.as_bytes())?.1.rsplit(|&b| b == b',').next()?
            }
        })
    }
}

pub struct AuthzApi {
    pub engine: Arc<Engine>,
    pub client_ip_from: ClientIpFrom,
    pub metrics: CallMetrics,
}

#[tonic::async_trait]
impl authorization_server::Authorization for AuthzApi {
    async fn check(&self, request: Request<CheckRequest>) -> tonic::Result<Response<CheckResponse>> {
        let deadline = deadline_of(request.metadata().get("grpc-timeout").map(|value| value.as_bytes()));
        let mut trace = self.metrics.trace(|name| request.metadata().get(name)?.to_str().ok());
        let attributes = request.get_ref().attributes.as_ref();
        let Some((attributes, http)) = attributes.and_then(|all| Some((all, all.request.as_ref()?.http.as_ref()?)))
        else {
            self.metrics.record(Answer::Invalid, deadline, trace);
            return Err(tonic::Status::invalid_argument(
                "the check has no HTTP request: use Envoy's HTTP ext_authz filter",
            ));
        };
        let (headers, method) = (headers_of(http), String::from_utf8_lossy(&http.method));
        let call = AuthzCall {
            domain: attributes.context_extensions.get("domain").map(|domain| &domain[..]),
            client: self.client_ip_from.find(request.metadata(), attributes, &headers),
            host: &http.host,
            submission: Submission {
                method: &method,
                target: &http.path,
                headers: &headers,
                body: either(&http.raw_body, &http.body),
            },
            deadline,
        };
        let (answer, reply) = match self.engine.authorize(&call).await {
            Authorization::Allow { attempt } => (Answer::Admitted, allow(attempt)),
            Authorization::Answer(reply) => (Answer::Admitted, deny(reply)),
            Authorization::Refuse(reply) => {
                trace.iter_mut().for_each(|trace| trace.note("edgeward.status", i64::from(reply.status)));
                (Answer::Refused, deny(reply))
            }
        };
        self.metrics.record(answer, deadline, trace);
        Ok(Response::new(reply))
    }
}

/// Envoy fills one field or the other, by its settings.
fn either<'a>(raw: &'a [u8], text: &'a [u8]) -> &'a [u8] {
    if raw.is_empty() { text } else { raw }
}

fn headers_of(http: &HttpRequest) -> Vec<(&[u8], &[u8])> {
    let raw = http.header_map.iter().flat_map(|map| &map.headers);
    let raw = raw.map(|header| (&header.key[..], either(&header.raw_value, &header.value)));
    raw.chain(http.headers.iter().map(|(name, value)| (name.as_bytes(), &value[..]))).collect()
}

fn status(code: Code) -> Option<rpc::Status> {
    Some(rpc::Status { code: code.into(), ..rpc::Status::default() })
}

fn allow(attempt: Option<String>) -> CheckResponse {
    let dynamic_metadata = attempt.map(|attempt| metadata("attempt", Kind::StringValue(attempt)));
    CheckResponse { status: status(Code::Ok), dynamic_metadata, ..CheckResponse::default() }
}

fn deny(reply: HttpReply) -> CheckResponse {
    let header = |(key, value): Header| HeaderValueOption {
        header: Some(HeaderValue { key: key.into_owned(), value, ..HeaderValue::default() }),
        append_action: HeaderAppendAction::OverwriteIfExistsOrAdd.into(),
        ..HeaderValueOption::default()
    };
    let denied = DeniedHttpResponse {
        status: Some(HttpStatus { code: reply.status.into() }),
        headers: reply.headers.into_iter().map(header).collect(),
        body: reply.body,
    };
    let http_response = Some(HttpResponse::DeniedResponse(denied));
    CheckResponse { status: status(Code::PermissionDenied), http_response, ..CheckResponse::default() }
}
