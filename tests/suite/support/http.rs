//! An HTTP/1.1 client that sends exactly the bytes it is given, one connection for each request.

use std::net::{Ipv4Addr, SocketAddr};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Error as SocketError;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::{WebSocketStream, client_async};

use super::PATIENCE;

pub type WebSocket = WebSocketStream<TcpStream>;

#[derive(Clone)]
pub struct Request {
    method: String,
    path: Vec<u8>,
    headers: Vec<(String, Vec<u8>)>,
    body: Vec<u8>,
    source: Ipv4Addr,
}

impl Request {
    pub fn new(method: &str, path: impl AsRef<[u8]>) -> Self {
        let (method, path) = (method.to_owned(), path.as_ref().to_vec());
        Self { method, path, headers: Vec::new(), body: Vec::new(), source: Ipv4Addr::LOCALHOST }
    }

    pub fn get(path: impl AsRef<[u8]>) -> Self {
        Self::new("GET", path)
    }

    pub fn post(path: impl AsRef<[u8]>) -> Self {
        Self::new("POST", path)
    }

    pub fn login(email: &str, password: &str) -> Self {
        Self::post("/auth/login").json(&json!({"email": email, "password": password}))
    }

    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((name.to_owned(), value.as_ref().to_vec()));
        self
    }

    pub fn bearer(self, token: &str) -> Self {
        self.header("authorization", format!("Bearer {token}"))
    }

    pub fn body(mut self, content_type: &str, body: impl AsRef<[u8]>) -> Self {
        self.body = body.as_ref().to_vec();
        self.header("content-type", content_type)
    }

    pub fn json(self, body: &Value) -> Self {
        self.body("application/json", body.to_string())
    }

    pub fn form(self, body: &str) -> Self {
        self.body("application/x-www-form-urlencoded", body)
    }

    /// Connects from 127.0.0.`host`.
    pub fn source(mut self, host: u8) -> Self {
        self.source = Ipv4Addr::new(127, 0, 0, host);
        self
    }

    /// Has the test application answer with this status.
    pub fn answered_with(self, status: u16) -> Self {
        self.header("x-answer-status", status.to_string())
    }

    /// Has the test application add this header to its answer.
    pub fn answered_with_header(self, name: &str, value: &str) -> Self {
        self.header("x-answer-header", format!("{name}: {value}"))
    }

    pub fn answered_after_millis(self, delay: u64) -> Self {
        self.header("x-answer-delay", delay.to_string())
    }

    /// Has the test application keep its answer until `Application::release`.
    pub fn held(self) -> Self {
        self.header("x-answer-held", "true")
    }

    pub async fn send(&self, to: SocketAddr) -> Response {
        Response::read(self.begin(to).await).await
    }

    /// Sends without reading the answer. Dropping the stream hangs up.
    pub async fn begin(&self, to: SocketAddr) -> TcpStream {
        send_raw(self.source, to, &self.to_bytes()).await
    }

    /// A refused handshake gives its response.
    pub async fn open_websocket(&self, to: SocketAddr) -> Result<WebSocket, Response> {
        let url = format!("ws://{to}{}", String::from_utf8_lossy(&self.path));
        let mut handshake = url.into_client_request().unwrap();
        for (name, value) in &self.headers {
            let name = http::HeaderName::try_from(name).unwrap();
            handshake.headers_mut().append(name, value.as_slice().try_into().unwrap());
        }
        let opened = client_async(handshake, connect(self.source, to).await);
        match timeout(PATIENCE, opened).await.expect("no answer to the handshake") {
            Ok((socket, _)) => Ok(socket),
            Err(SocketError::Http(refusal)) => {
                let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
                let headers = refusal.headers().iter().map(|(name, value)| (name.to_string(), text(value)));
                let body = refusal.body().clone().unwrap_or_default();
                Err(Response { status: refusal.status().as_u16(), headers: headers.collect(), body })
            }
            Err(error) => panic!("the handshake broke: {error}"),
        }
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [self.method.as_bytes(), b" ", &self.path, b" HTTP/1.1\r\n"].concat();
        let has = |wanted: &str| self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case(wanted));
        if !has("host") {
            bytes.extend(b"host: app.test\r\n");
        }
        if !has("content-length") && !has("transfer-encoding") {
            bytes.extend(format!("content-length: {}\r\n", self.body.len()).bytes());
        }
        for (name, value) in &self.headers {
            bytes.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
        }
        [&bytes, b"\r\n".as_slice(), &self.body].concat()
    }
}

pub async fn send_raw(source: Ipv4Addr, to: SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut stream = connect(source, to).await;
    // A server may answer and close before it has read everything.
    let _ = stream.write_all(bytes).await;
    stream
}

async fn connect(source: Ipv4Addr, to: SocketAddr) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((source, 0).into()).unwrap();
    socket.connect(to).await.unwrap()
}

/// An HTTP response, or what a gRPC reply tells Envoy to make of one.
#[derive(Debug)]
pub struct Response {
    pub status: u16,
    /// The names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Response {
    pub async fn read(stream: TcpStream) -> Self {
        timeout(PATIENCE, Self::parse(BufReader::new(stream))).await.expect("no HTTP response")
    }

    pub fn header(&self, wanted: &str) -> Option<&str> {
        self.headers.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
    }

    pub fn number(&self, header: &str) -> Option<u64> {
        self.header(header).map(|value| value.parse().unwrap())
    }

    pub fn retry_after(&self) -> Option<u64> {
        self.number("retry-after")
    }

    pub fn remaining(&self) -> Option<u64> {
        self.number("ratelimit-remaining")
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The `code` of a problem body, or nothing.
    pub fn code(&self) -> String {
        self.json()["code"].as_str().unwrap_or_default().to_owned()
    }

    async fn parse(mut stream: BufReader<TcpStream>) -> Self {
        let status = line(&mut stream).await.split(' ').nth(1).expect("no status line").parse().unwrap();
        let mut response = Self { status, headers: Vec::new(), body: Vec::new() };
        while let Some((name, value)) = line(&mut stream).await.split_once(':') {
            response.headers.push((name.to_ascii_lowercase(), value.trim().to_owned()));
        }
        if response.header("transfer-encoding") == Some("chunked") {
            while let size @ 1.. = u64::from_str_radix(&line(&mut stream).await, 16).unwrap() {
                (&mut stream).take(size).read_to_end(&mut response.body).await.unwrap();
                line(&mut stream).await;
            }
        } else if let Some(length) = response.number("content-length") {
            stream.take(length).read_to_end(&mut response.body).await.unwrap();
        }
        response
    }
}

async fn line(stream: &mut BufReader<TcpStream>) -> String {
    let mut bytes = Vec::new();
    stream.read_until(b'\n', &mut bytes).await.unwrap();
    String::from_utf8_lossy(&bytes).trim_end().to_owned()
}
