//! A gRPC client on `h2`, lean enough to share a core with Redis, that checks every reply.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use envoy_types::pb::envoy::service::auth::v3::attribute_context::{self, HttpRequest};
use envoy_types::pb::envoy::service::auth::v3::{AttributeContext, CheckRequest, CheckResponse};
use envoy_types::pb::google::protobuf::value::Kind;
use http::{HeaderValue, Request, Uri};
use prost::Message;
use tokio::net::TcpStream;

use crate::work::{KEYS, Work, address_of, request};

pub const IN_FLIGHT: usize = 64;

/// A RateLimitResponse, less what the driver has no time to read.
#[derive(Message)]
struct Verdict {
    #[prost(int32, tag = "1")]
    overall_code: i32,
}

pub fn framed(message: &impl Message) -> Bytes {
    [&[0][..], &(message.encoded_len() as u32).to_be_bytes(), &message.encode_to_vec()].concat().into()
}

#[derive(Clone)]
pub struct Client {
    sender: h2::client::SendRequest<Bytes>,
    rate_limit: Uri,
}

impl Client {
    pub async fn connect(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) =
            h2::client::Builder::new().initial_connection_window_size(1 << 24).handshake(stream).await?;
        tokio::spawn(connection);
        let rate_limit = Uri::from_static("http://bench/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit");
        Ok(Self { sender, rate_limit })
    }

    /// The body and trailers of an answer with status 200.
    pub async fn send(&self, head: Request<()>, body: Option<Bytes>) -> Result<(Vec<u8>, Option<http::HeaderMap>)> {
        let (response, mut stream) = self.sender.clone().ready().await?.send_request(head, body.is_none())?;
        body.map(|body| stream.send_data(body, true)).transpose()?;
        let (head, mut body) = response.await?.into_parts();
        ensure!(head.status == 200, "the answer was {head:?}");
        let mut bytes = Vec::new();
        while let Some(data) = body.data().await.transpose()? {
            body.flow_control().release_capacity(data.len())?;
            bytes.extend_from_slice(&data);
        }
        Ok((bytes, body.trailers().await?))
    }

    async fn call<T: Message + Default>(&self, head: http::request::Builder, message: Bytes) -> Result<T> {
        let headers = [("content-type", "application/grpc"), ("te", "trailers"), ("grpc-timeout", "10S")];
        let head =
            headers.into_iter().fold(head, |head, (name, value)| head.header(name, HeaderValue::from_static(value)));
        let (reply, trailers) = self.send(head.body(())?, Some(message)).await?;
        ensure!(trailers.is_some_and(|trailers| trailers["grpc-status"] == "0"), "the call failed");
        Ok(T::decode(reply.get(5..).context("the reply is cut")?)?)
    }

    pub async fn is_admitted(&self, request: Bytes) -> Result<bool> {
        let Verdict { overall_code } = self.call(Request::post(self.rate_limit.clone()), request).await?;
        ensure!(matches!(overall_code, 1 | 2), "the reply has no verdict");
        Ok(overall_code == 1)
    }

    /// Call number `turn` of the work, which must be admitted.
    pub async fn perform(&self, work: &Work, turn: usize) -> Result<()> {
        let request = match work.requests.len() {
            0 => Box::pin(self.check_login(turn % KEYS)).await?,
            count => work.requests[turn % count].clone(),
        };
        ensure!(self.is_admitted(request).await?, "a call within its limit was refused");
        Ok(())
    }

    /// Checks a login, and returns the report of its success.
    async fn check_login(&self, user: usize) -> Result<Bytes> {
        let http = HttpRequest {
            method: "POST".into(),
            path: "/auth/login".into(),
            headers: [("content-type".into(), "application/json".into())].into(),
            raw_body: format!(r#"{{"email":"caller-{user}@example.com","password":"correct horse"}}"#).into(),
            ..Default::default()
        };
        let request_part = attribute_context::Request { http: Some(http), time: None };
        let check =
            CheckRequest { attributes: Some(AttributeContext { request: Some(request_part), ..Default::default() }) };
        let head = Request::post("http://bench/envoy.service.auth.v3.Authorization/Check")
            .header("x-client-ip", address_of(user));
        let reply: CheckResponse = self.call(head, framed(&check)).await?;
        match reply.dynamic_metadata.and_then(|mut metadata| metadata.fields.remove("attempt")?.kind) {
            Some(Kind::StringValue(attempt)) => {
                Ok(request(&[&[("edgeward", "outcome"), ("attempt", &attempt), ("status", "200")]]))
            }
            _ => anyhow::bail!("a login was not admitted"),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Until {
    Time(Duration),
    Calls(usize),
}

/// Keeps `in_flight` calls going, and tells how many were made.
pub async fn closed_loop(in_flight: usize, until: Until, call: impl AsyncFn(usize) -> Result<()>) -> Result<usize> {
    let (started, made) = (Instant::now(), Cell::new(0));
    let goes_on = || match until {
        Until::Time(time) => started.elapsed() < time,
        Until::Calls(calls) => made.get() < calls,
    };
    let caller = async || {
        while goes_on() {
            call(made.replace(made.get() + 1)).await?;
        }
        anyhow::Ok(())
    };
    futures_util::future::try_join_all((0..in_flight).map(|_| caller())).await?;
    Ok(made.get())
}
