//! The client's side of TLS to Redis.

use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::{RedisError, RedisTls};

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> =
    LazyLock::new(|| roots_of(rustls_native_certs::load_native_certs().certs));

pub fn client_config(tls: &RedisTls) -> Result<ClientConfig, RedisError> {
    let roots = match &tls.ca {
        Some(path) => roots_of(certificates(path)?),
        None => SYSTEM_ROOTS.clone(),
    };
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without CMake")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let strict = WebPkiServerVerifier::builder_with_provider(roots, provider.clone())
        .build()
        .map_err(|_| RedisError::Certificate("there is no authority to trust".into()))?;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| RedisError::Certificate(error.to_string()))?;
    let builder = match tls.any_name {
        true => builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyName(strict))),
        false => builder.with_webpki_verifier(strict),
    };
    let Some((certificate, key_path)) = &tls.identity else { return Ok(builder.with_no_client_auth()) };
    // The parser's own message may quote a line of the key.
    let key = PrivateKeyDer::from_pem_file(key_path).map_err(|_| unusable(key_path, "no PEM key can be read there"))?;
    builder.with_client_auth_cert(certificates(certificate)?, key).map_err(|error| unusable(key_path, error))
}

fn roots_of(certificates: Vec<CertificateDer<'static>>) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    Arc::new(roots)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, RedisError> {
    let pem = std::fs::read(path).map_err(|error| unusable(path, error))?;
    let found = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| unusable(path, "it holds no PEM certificate"))
}

fn unusable(path: &Path, cause: impl Display) -> RedisError {
    RedisError::File(path.into(), cause.to_string())
}

/// Checks everything but the name, which rustls looks at last.
#[derive(Debug)]
struct AnyName(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        match self.0.verify_server_cert(certificate, chain, name, ocsp, now) {
            Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
