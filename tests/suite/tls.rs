//! TLS on the gRPC port of `edgeward serve`.

use std::fs;
use std::sync::Arc;

use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitRequest;
use rustls::client::ResolvesClientCert;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, SignatureScheme};
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::support::ads::Issuer;
use crate::support::grpc::{Client, DOMAIN};
use crate::support::process::{Port, Process, edgeward};
use crate::support::{Facts, eventually, tls};

struct Secured {
    process: Process,
    port: Port,
    folder: TempDir,
}

impl Secured {
    fn spawn(folder: TempDir, flags: &[&str]) -> Self {
        let port = Port::reserve();
        let mut command = edgeward(&["serve", "--http", "127.0.0.1:0", "--listen", &port.address().to_string()]);
        command.args(["--tls-cert", "tls.crt", "--tls-key", "tls.key"]).args(flags).current_dir(folder.path());
        Self { process: Process::spawn(&mut command), port, folder }
    }

    async fn start(issuer: &Issuer, flags: &[&str]) -> Self {
        let mut secured = Self::spawn(secret(issuer), flags);
        secured.process.wait_until_listening(secured.port.address()).await;
        secured
    }

    async fn serves(&self, config: ClientConfig) -> bool {
        match tls::connect(self.port.address(), config).await {
            Some(client) => is_answered(&client).await,
            None => false,
        }
    }
}

fn secret(issuer: &Issuer) -> TempDir {
    let folder = TempDir::new().unwrap();
    issuer.write(tls::SERVER, folder.path());
    folder
}

async fn is_answered(client: &Client) -> bool {
    let descriptors = vec![Facts::get("/").descriptor()];
    client.call(RateLimitRequest { domain: DOMAIN.into(), descriptors, hits_addend: 0 }).await.is_ok()
}

#[derive(Debug)]
struct NoCertificate;

impl ResolvesClientCert for NoCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

/// Trusts `issuer`, and shows a certificate from `own`, or none.
fn client(issuer: &Issuer, own: Option<&Issuer>) -> ClientConfig {
    let mut config = issuer.client("envoy.test");
    config.client_auth_cert_resolver = match own {
        Some(own) => own.client("envoy.test").client_auth_cert_resolver,
        None => Arc::new(NoCertificate),
    };
    config
}

#[tokio::test]
async fn tls_serves_any_client_but_not_plain_text_and_a_silent_one_holds_up_nobody() {
    let issuer = Issuer::new();
    let service = Secured::start(&issuer, &[]).await;
    let _silent = TcpStream::connect(service.port.address()).await.unwrap();
    assert!(service.serves(client(&issuer, None)).await);
    assert!(!is_answered(&Client::new(service.port.address())).await);
}

#[tokio::test]
async fn mutual_tls_serves_only_clients_of_the_authority() {
    let issuer = Issuer::new();
    let service = Secured::start(&issuer, &["--tls-client-ca", "ca.crt"]).await;
    assert!(service.serves(client(&issuer, Some(&issuer))).await);
    assert!(!service.serves(client(&issuer, Some(&Issuer::new()))).await);
    assert!(!service.serves(client(&issuer, None)).await);
}

#[tokio::test]
async fn a_required_name_or_uri_turns_away_the_authoritys_other_clients() {
    let issuer = Issuer::new();
    let names = ["envoy.test", "other.test", "spiffe://mesh.test/gateway", "spiffe://mesh.test/gateway2"];
    for required in [names[0], names[2]] {
        let service = Secured::start(&issuer, &["--tls-client-ca", "ca.crt", "--tls-client-san", required]).await;
        for name in names {
            assert_eq!(service.serves(issuer.client(name)).await, name == required, "{name} for {required}");
        }
    }
}

#[tokio::test]
async fn rotated_certificates_serve_new_connections_and_leave_open_ones_alone() {
    let (old, new) = (Issuer::new(), Issuer::new());
    let service = Secured::start(&old, &["--tls-client-ca", "ca.crt"]).await;
    let open = tls::connect(service.port.address(), client(&old, Some(&old))).await.unwrap();
    assert!(is_answered(&open).await);

    fs::copy(secret(&new).path().join("tls.crt"), service.folder.path().join("tls.crt")).unwrap();
    eventually("the odd pair is seen", async || service.process.output().contains("in force stay")).await;
    assert!(service.serves(client(&old, Some(&old))).await);

    new.write(tls::SERVER, service.folder.path());
    eventually("the new ones serve", async || service.serves(client(&new, Some(&new))).await).await;
    assert!(!service.serves(client(&new, Some(&old))).await);
    assert!(is_answered(&open).await);
}

#[tokio::test]
async fn an_unusable_file_stops_the_start_and_is_named() {
    for file in ["tls.crt", "tls.key", "ca.crt"] {
        let folder = secret(&Issuer::new());
        fs::write(folder.path().join(file), "not PEM").unwrap();
        let mut service = Secured::spawn(folder, &["--tls-client-ca", "ca.crt"]);
        assert_eq!(service.process.exit_status().await.code(), Some(1));
        assert!(service.process.output().contains(&format!("{file} holds no")));
    }
}
