//! A gRPC client over TLS.

use std::net::SocketAddr;
use std::sync::Arc;

use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::grpc::Client;

/// The name that the service's certificate must have.
pub const SERVER: &str = "limiter.test";

/// In TLS 1.3 a client that is turned away may learn so only at its first call.
pub async fn connect(address: SocketAddr, config: ClientConfig) -> Option<Client> {
    let stream = TcpStream::connect(address).await.unwrap();
    let stream = TlsConnector::from(Arc::new(config)).connect(SERVER.try_into().unwrap(), stream).await.ok()?;
    assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
    Client::over(stream).await
}
