//! TLS on the gRPC port. New connections use the files as they are now; open ones are left alone.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use arc_swap::ArcSwap;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::telemetry::Throttle;

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// The files are PEM.
#[derive(Clone, Debug, PartialEq)]
pub struct TlsSettings {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// Clients must then show a certificate from this authority.
    pub client_ca: Option<PathBuf>,
    /// A DNS name, IP address or URI which that certificate must hold.
    pub client_san: Option<String>,
}

#[derive(Clone, PartialEq)]
struct Contents {
    cert: Vec<u8>,
    key: Vec<u8>,
    client_ca: Option<Vec<u8>>,
}

impl TlsSettings {
    async fn read(&self) -> anyhow::Result<Contents> {
        let read = async |path: &Path| {
            let fix = || format!("cannot read {} for TLS: check the path and its permissions", path.display());
            tokio::fs::read(path).await.with_context(fix)
        };
        let client_ca = match &self.client_ca {
            Some(path) => Some(read(path).await?),
            None => None,
        };
        Ok(Contents { cert: read(&self.cert).await?, key: read(&self.key).await?, client_ca })
    }

    fn configure(&self, contents: &Contents) -> anyhow::Result<Arc<ServerConfig>> {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without CMake")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let builder = match self.client_ca.as_ref().zip(contents.client_ca.as_ref()) {
            Some((path, pem)) => {
                let mut roots = RootCertStore::empty();
                for root in certificates(path, pem)? {
                    roots.add(root).with_context(|| format!("{} holds an unusable certificate", path.display()))?;
                }
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?;
                builder.with_client_cert_verifier(verifier)
            }
            None => builder.with_no_client_auth(),
        };
        // The parser's error may quote the key.
        let Ok(key) = PrivateKeyDer::from_pem_slice(&contents.key) else {
            bail!("{} holds no private key: give an unencrypted PEM file", self.key.display());
        };
        let mut config = builder
            .with_single_cert(certificates(&self.cert, &contents.cert)?, key)
            .with_context(|| format!("{} and {} are not a usable pair", self.cert.display(), self.key.display()))?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Arc::new(config))
    }
}

fn certificates(path: &Path, pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().unwrap_or_default();
    ensure!(!found.is_empty(), "{} holds no certificate: give a PEM file", path.display());
    Ok(found)
}

pub struct Tls {
    settings: TlsSettings,
    first: Contents,
    config: ArcSwap<ServerConfig>,
    warning: Throttle,
}

impl Tls {
    pub async fn load(settings: TlsSettings) -> anyhow::Result<Arc<Self>> {
        let first = settings.read().await?;
        let config = ArcSwap::new(settings.configure(&first)?);
        Ok(Arc::new(Self { settings, first, config, warning: Throttle::once_per(Duration::from_secs(10)) }))
    }

    /// Never returns. A certificate whose key has not yet been written is a fault like any other, and passes.
    pub async fn follow_files(self: Arc<Self>) {
        let mut seen = Ok(self.first.clone());
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let found = self.settings.read().await.map_err(|error| format!("{error:#}"));
            if found == seen {
                continue;
            }
            seen = found.clone();
            match found.and_then(|found| self.settings.configure(&found).map_err(|error| format!("{error:#}"))) {
                Ok(config) => {
                    self.config.store(config);
                    tracing::info!("the TLS certificates were reloaded");
                }
                Err(error) => tracing::error!("the TLS certificates in force stay: {error}"),
            }
        }
    }

    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(&self, stream: S) -> Option<TlsStream<S>> {
        let handshake = TlsAcceptor::from(self.config.load_full()).accept(stream);
        let fault = match tokio::time::timeout(HANDSHAKE_TIME, handshake).await {
            Ok(Ok(stream)) if self.admits(stream.get_ref().1.peer_certificates()) => return Some(stream),
            Ok(Ok(_)) => "its certificate lacks the required subject alternative name".to_owned(),
            // A TCP probe.
            Ok(Err(error)) if error.kind() == std::io::ErrorKind::UnexpectedEof => return None,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it did not finish the handshake".to_owned(),
        };
        if self.warning.is_due() {
            tracing::warn!(?fault, "a TLS client was turned away");
        }
        None
    }

    fn admits(&self, chain: Option<&[CertificateDer]>) -> bool {
        let Some(san) = &self.settings.client_san else { return true };
        let leaf = chain.and_then(<[_]>::first).and_then(|leaf| webpki::EndEntityCert::try_from(leaf).ok());
        leaf.is_some_and(|leaf| match ServerName::try_from(san.as_str()) {
            Ok(name) => leaf.verify_is_valid_for_subject_name(&name).is_ok(),
            Err(_) => leaf.valid_uri_names().any(|uri| uri == san),
        })
    }
}
