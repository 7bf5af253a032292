//! Follows rules that a management server, such as Envoy Gateway, sends over state-of-the-world ADS.

mod connection;
mod resource;

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use envoy_types::pb::envoy::config::core::v3::Node;
use envoy_types::pb::envoy::service::discovery::v3::DiscoveryRequest;
use envoy_types::pb::envoy::service::discovery::v3::aggregated_discovery_service_client::AggregatedDiscoveryServiceClient;
use envoy_types::pb::google::protobuf::value::Kind;
use envoy_types::pb::google::protobuf::{Struct, Value};
use envoy_types::pb::google::rpc::Status;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::Instant;
use tonic::metadata::MetadataKey;

use crate::policy::SourceFile;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// As much as a folder of files may hold.
const MAX_RESPONSE_BYTES: usize = 32 << 20;

#[derive(Clone, Default)]
pub struct XdsSettings {
    /// `host:port`.
    pub server: String,
    pub node_id: String,
    pub node_metadata: Vec<(String, String)>,
    pub headers: Vec<(String, String)>,
    pub tls: Option<XdsTls>,
}

/// PEM files, read anew for each connection so that they may rotate.
#[derive(Clone, Default)]
pub struct XdsTls {
    /// Without it, the system's authorities are trusted.
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// The name that the server's certificate must have, where that is not its host.
    pub server_name: Option<String>,
}

/// Hands each version of the rules to `apply`, and tells the server whether it was taken or why not.
pub async fn follow<F: Future<Output = Result<(), String>>>(
    settings: XdsSettings,
    apply: impl Fn(Vec<SourceFile>) -> F,
) -> ! {
    let mut pause = FIRST_PAUSE;
    loop {
        let began = Instant::now();
        let Err(error) = subscribe(&settings, &apply).await;
        // A server that answers and then hangs up must not be called in a tight loop.
        if began.elapsed() > LONGEST_PAUSE {
            pause = FIRST_PAUSE;
        }
        let error = format!("{error:#}");
        tracing::warn!(server = settings.server, error, "no xDS stream: the rules stay as they are until it is back");
        tokio::time::sleep(pause.mul_f64(rand::random_range(0.5..=1.0))).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

async fn subscribe<F: Future<Output = Result<(), String>>>(
    settings: &XdsSettings,
    apply: &impl Fn(Vec<SourceFile>) -> F,
) -> anyhow::Result<Infallible> {
    // Each stream begins without a version: a server that has restarted may reuse one for other rules.
    let mut request =
        DiscoveryRequest { node: Some(node(settings)), type_url: resource::TYPE_URL.into(), ..Default::default() };
    let (requests, mut outgoing) = mpsc::channel(1);
    requests.send(request.clone()).await?;
    let mut call = tonic::Request::new(futures_util::stream::poll_fn(move |context| outgoing.poll_recv(context)));
    for (name, value) in &settings.headers {
        let unusable = || format!("the header `{name}` must have an ASCII name and value");
        let name = MetadataKey::from_bytes(name.as_bytes()).with_context(unusable)?;
        call.metadata_mut().append(name, value.parse().with_context(unusable)?);
    }

    let client = AggregatedDiscoveryServiceClient::new(connection::open(settings).await?);
    let mut responses =
        client.max_decoding_message_size(MAX_RESPONSE_BYTES).stream_aggregated_resources(call).await?.into_inner();
    while let Some(response) = responses.message().await? {
        let (version, resources) = (response.version_info, response.resources);
        let files: Result<Vec<_>, _> =
            spawn_blocking(move || resources.iter().map(resource::as_file).collect()).await?;
        request.response_nonce = response.nonce;
        let applied = match files {
            Ok(files) => apply(files).await,
            Err(message) => Err(message),
        };
        match applied {
            Ok(()) => {
                tracing::info!(?version, "took the rules from xDS");
                (request.version_info, request.error_detail) = (version, None);
            }
            Err(message) => {
                tracing::warn!(?version, error = ?message, "refused the rules from xDS");
                let code = tonic::Code::InvalidArgument.into();
                request.error_detail = Some(Status { code, message, details: Vec::new() });
            }
        }
        requests.send(request.clone()).await.context("the server no longer listens")?;
    }
    bail!("the server ended the stream")
}

fn node(settings: &XdsSettings) -> Node {
    let field = |(name, text): &(String, String)| (name.clone(), Value { kind: Some(Kind::StringValue(text.clone())) });
    Node {
        id: settings.node_id.clone(),
        metadata: Some(Struct { fields: settings.node_metadata.iter().map(field).collect() }),
        user_agent_name: env!("CARGO_PKG_NAME").into(),
        ..Node::default()
    }
}
