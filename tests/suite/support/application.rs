//! The application behind Envoy. A request's `x-answer-*` headers script its answer.
//!
//! Unscripted, a path with `login` in it gives 401 unless the body holds [`RIGHT_PASSWORD`], an
//! upgrade gives a WebSocket that echoes, and anything else gives 200.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;

pub const RIGHT_PASSWORD: &str = "correct-horse";

#[derive(Default)]
struct State {
    paths: Mutex<Vec<String>>,
    released: watch::Sender<bool>,
}

pub struct Application {
    pub address: SocketAddr,
    state: Arc<State>,
    server: JoinHandle<()>,
}

impl Application {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, state) = (listener.local_addr().unwrap(), Arc::<State>::default());
        Self { address, server: tokio::spawn(serve(listener, state.clone())), state }
    }

    /// How many requests have arrived.
    pub fn reached(&self) -> usize {
        self.state.paths.lock().len()
    }

    pub fn reached_at(&self, path: &str) -> usize {
        self.state.paths.lock().iter().filter(|seen| *seen == path).count()
    }

    /// Answers the requests that are held, and holds no more.
    pub fn release(&self) {
        self.state.released.send_replace(true);
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(listener: TcpListener, state: Arc<State>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let state = state.clone();
        let service = service_fn(move |request| answer(request, state.clone()));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades());
    }
}

async fn answer(mut request: Request<Incoming>, state: Arc<State>) -> Result<Response<Full<Bytes>>, Infallible> {
    let (path, headers) = (request.uri().path().to_owned(), request.headers().clone());
    let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap());
    let body = request.body_mut().collect().await.unwrap_or_default().to_bytes();
    state.paths.lock().push(path.clone());

    if header("x-answer-held").is_some() {
        state.released.subscribe().wait_for(|released| *released).await.unwrap();
    }
    if let Some(delay) = header("x-answer-delay") {
        tokio::time::sleep(Duration::from_millis(delay.parse().unwrap())).await;
    }
    let mut response = Response::builder();
    for scripted in headers.get_all("x-answer-header") {
        let (name, value) = scripted.to_str().unwrap().split_once(':').unwrap();
        response = response.header(name, value.trim());
    }
    let is_wrong_login =
        path.to_lowercase().contains("login") && !String::from_utf8_lossy(&body).contains(RIGHT_PASSWORD);
    let response = match (header("x-answer-status"), header("sec-websocket-key")) {
        (Some(status), _) => response.status(status),
        (None, Some(key)) => {
            tokio::spawn(echo(request));
            let response = response.status(101).header("connection", "upgrade").header("upgrade", "websocket");
            let response = response.header("sec-websocket-accept", derive_accept_key(key.as_bytes()));
            return Ok(response.body(Full::default()).unwrap());
        }
        (None, None) => response.status(if is_wrong_login { 401 } else { 200 }),
    };
    Ok(response.body("from the application".into()).unwrap())
}

async fn echo(request: Request<Incoming>) {
    let Ok(upgraded) = hyper::upgrade::on(request).await else { return };
    let mut socket = WebSocketStream::from_raw_socket(TokioIo::new(upgraded), Role::Server, None).await;
    while let Some(Ok(message)) = socket.next().await {
        if (message.is_text() || message.is_binary()) && socket.send(message).await.is_err() {
            return;
        }
    }
}
