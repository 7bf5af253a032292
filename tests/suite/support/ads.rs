//! A management server for the xDS client, and certificates for both ends.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use envoy_types::pb::envoy::service::discovery::v3::aggregated_discovery_service_server::{
    AggregatedDiscoveryService, AggregatedDiscoveryServiceServer,
};
use envoy_types::pb::envoy::service::discovery::v3::{
    DeltaDiscoveryRequest, DeltaDiscoveryResponse, DiscoveryRequest, DiscoveryResponse,
};
use envoy_types::pb::google::protobuf::Any;
use envoy_types::pb::ratelimit::config::ratelimit::v3::RateLimitConfig;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use prost::Message;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;
use tonic::codegen::BoxStream;
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Streaming};

use super::PATIENCE;

pub const TYPE_URL: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";

pub fn resource(config: &RateLimitConfig) -> Any {
    Any { type_url: TYPE_URL.into(), value: config.encode_to_vec() }
}

#[allow(deprecated, reason = "the provider that the service uses")]
fn ring() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// P-256, since Envoy as a client refuses a P-384 certificate by default.
fn key_pair() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

/// A certificate authority.
pub struct Issuer(CertifiedIssuer<'static, KeyPair>);

impl Issuer {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        Self(CertifiedIssuer::self_signed(params, key_pair()).unwrap())
    }

    /// Writes the authority, a certificate for `name` and its key, as a Kubernetes secret has them.
    pub fn write(&self, name: &str, folder: &Path) -> [PathBuf; 3] {
        let (cert, key) = self.issue(name);
        [("ca.crt", self.0.pem()), ("tls.crt", cert), ("tls.key", key)].map(|(file, text)| {
            fs::write(folder.join(file), text).unwrap();
            folder.join(file)
        })
    }

    /// A server that demands a certificate from this authority.
    pub fn server(&self, name: &str) -> ServerConfig {
        let (chain, key) = self.identity(name);
        let verifier = WebPkiClientVerifier::builder_with_provider(self.roots(), ring()).build().unwrap();
        let mut config = ServerConfig::builder_with_provider(ring())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .unwrap();
        config.alpn_protocols = vec![b"h2".to_vec()];
        config
    }

    pub fn client(&self, name: &str) -> ClientConfig {
        let (chain, key) = self.identity(name);
        let mut config = ClientConfig::builder_with_provider(ring())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(self.roots())
            .with_client_auth_cert(chain, key)
            .unwrap();
        config.alpn_protocols = vec![b"h2".to_vec()];
        config
    }

    fn roots(&self) -> Arc<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        Arc::new(roots)
    }

    fn identity(&self, name: &str) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        let (cert, key) = self.issue(name);
        (
            vec![CertificateDer::from_pem_slice(cert.as_bytes()).unwrap()],
            PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap(),
        )
    }

    fn issue(&self, name: &str) -> (String, String) {
        let key = key_pair();
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        if name.contains("://") {
            params.subject_alt_names = vec![SanType::URI(name.try_into().unwrap())];
        }
        let cert = params.signed_by(&key, &self.0).unwrap();
        (cert.pem(), key.serialize_pem())
    }
}

pub struct Ads {
    pub address: SocketAddr,
    failed_handshakes: Arc<AtomicUsize>,
    subscribers: UnboundedReceiver<Subscriber>,
    _server: AbortOnDropHandle<()>,
}

impl Ads {
    pub async fn start(tls: Option<ServerConfig>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (arrivals, subscribers) = unbounded_channel();
        let service = TowerToHyperService::new(AggregatedDiscoveryServiceServer::new(Arrivals(arrivals)));
        let tls = tls.map(|config| TlsAcceptor::from(Arc::new(config)));
        let failed_handshakes = Arc::new(AtomicUsize::new(0));
        let failures = failed_handshakes.clone();
        let server = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let stream = match &tls {
                    Some(tls) => tls.accept(stream).await.map(Either::Left),
                    None => Ok(Either::Right(stream)),
                };
                let Ok(stream) = stream else {
                    failures.fetch_add(1, Ordering::Relaxed);
                    continue;
                };
                tokio::spawn(
                    http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service.clone()),
                );
            }
        });
        Self { address, failed_handshakes, subscribers, _server: AbortOnDropHandle::new(server) }
    }

    pub fn failed_handshakes(&self) -> usize {
        self.failed_handshakes.load(Ordering::Relaxed)
    }

    pub fn has_subscriber(&self) -> bool {
        !self.subscribers.is_empty()
    }

    pub async fn subscriber(&mut self) -> Subscriber {
        timeout(PATIENCE, self.subscribers.recv()).await.expect("nobody subscribed").unwrap()
    }
}

/// One stream. Dropping it ends the stream.
pub struct Subscriber {
    pub headers: MetadataMap,
    pub first: DiscoveryRequest,
    requests: Streaming<DiscoveryRequest>,
    responses: UnboundedSender<tonic::Result<DiscoveryResponse>>,
}

impl Subscriber {
    /// Returns the client's ACK or NACK.
    pub async fn send(&mut self, version: &str, resources: Vec<Any>) -> DiscoveryRequest {
        let (version_info, nonce) = (version.to_owned(), format!("nonce-{version}"));
        let response =
            DiscoveryResponse { version_info, nonce, resources, type_url: TYPE_URL.into(), ..Default::default() };
        self.responses.send(Ok(response)).unwrap();
        let answer = timeout(PATIENCE, self.requests.message()).await.expect("no answer").unwrap().unwrap();
        assert_eq!((&*answer.type_url, &*answer.response_nonce), (TYPE_URL, &*format!("nonce-{version}")));
        answer
    }
}

struct Arrivals(UnboundedSender<Subscriber>);

#[tonic::async_trait]
impl AggregatedDiscoveryService for Arrivals {
    type StreamAggregatedResourcesStream = BoxStream<DiscoveryResponse>;
    type DeltaAggregatedResourcesStream = BoxStream<DeltaDiscoveryResponse>;

    async fn stream_aggregated_resources(
        &self,
        request: Request<Streaming<DiscoveryRequest>>,
    ) -> tonic::Result<Response<Self::StreamAggregatedResourcesStream>> {
        let (headers, _, mut requests) = request.into_parts();
        let first = requests.message().await?.unwrap();
        let (responses, mut outgoing) = unbounded_channel();
        _ = self.0.send(Subscriber { headers, first, requests, responses });
        Ok(Response::new(Box::pin(futures_util::stream::poll_fn(move |context| outgoing.poll_recv(context)))))
    }

    async fn delta_aggregated_resources(
        &self,
        _: Request<Streaming<DeltaDiscoveryRequest>>,
    ) -> tonic::Result<Response<Self::DeltaAggregatedResourcesStream>> {
        Err(tonic::Status::unimplemented("only the state of the world is served"))
    }
}
