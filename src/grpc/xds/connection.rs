//! One connection to the management server, plain or over TLS.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};
use tower::ServiceExt;

use super::{XdsSettings, XdsTls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// TCP's probes find a server that has vanished. Go's gRPC servers hang up on HTTP/2 pings this frequent.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub async fn open(settings: &XdsSettings) -> anyhow::Result<Channel> {
    let authority = settings.server.trim_start_matches("dns:///");
    let address = |scheme| {
        let uri = Uri::builder().scheme(scheme).authority(authority).path_and_query("/").build();
        uri.context("the server's address must be host:port")
    };
    let mut tcp = HttpConnector::new();
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEP_ALIVE));
    tcp.set_keepalive_interval(Some(KEEP_ALIVE));
    tcp.set_keepalive_retries(Some(3));
    let endpoint = Endpoint::from(address("http")?).connect_timeout(CONNECT_TIMEOUT);
    let Some(tls) = &settings.tls else { return Ok(endpoint.connect_with_connector(tcp).await?) };

    let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
    let name = ServerName::try_from(tls.server_name.as_deref().unwrap_or(host).to_owned())
        .context("the server's name must be a DNS name or an IP address")?;
    let connector = TlsConnector::from(Arc::new(client_config(tls)?));
    let secure = tower::service_fn(move |uri: Uri| {
        let (tcp, connector, name) = (tcp.clone(), connector.clone(), name.clone());
        async move { anyhow::Ok(TokioIo::new(connector.connect(name, tcp.oneshot(uri).await?.into_inner()).await?)) }
    });
    Ok(endpoint.origin(address("https")?).connect_with_connector(secure).await?)
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but the Redis client needs it")]
fn client_config(tls: &XdsTls) -> anyhow::Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &tls.ca {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let mut config = match (&tls.cert, &tls.key) {
        (None, None) => builder.with_no_client_auth(),
        (Some(cert), Some(key)) => {
            let secret = PrivateKeyDer::from_pem_file(key)
                .with_context(|| format!("cannot read a PEM private key from {}", key.display()))?;
            builder
                .with_client_auth_cert(certificates(cert)?, secret)
                .with_context(|| format!("{} is not a usable key for {}", key.display(), cert.display()))?
        }
        _ => bail!("a client certificate and its key go together: give both, or neither"),
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config)
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read PEM certificates from {}", path.display()))?;
    ensure!(!found.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(found)
}
