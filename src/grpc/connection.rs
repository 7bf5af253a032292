//! One HTTP/2 connection, served on the `h2` crate.
//!
//! `ShouldRateLimit` is answered within the connection's own task: everything that one read brings
//! is decided together, goes to Redis together, and is answered in one write. The other services
//! are tonic's, each call in a task of its own.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use super::rate_limit::RateLimitApi;
use super::{bridge, unary};

pub const SHOULD_RATE_LIMIT: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
const MAX_STREAMS: u32 = 4_096;
const MAX_HEADER_BYTES: u32 = 64 << 10;
const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = 8 << 20;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// How long calls under way may take once the service is to stop.
const GRACE_AT_STOP: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConnectionAge {
    /// A client is then asked to reconnect, which is how a new replica comes to get calls.
    pub max: Option<Duration>,
    /// How long its calls under way may still take.
    pub grace: Duration,
}

impl Default for ConnectionAge {
    fn default() -> Self {
        Self { max: Some(Duration::from_secs(300)), grace: Duration::from_secs(60) }
    }
}

pub struct Services {
    pub rate_limit: RateLimitApi,
    pub others: Routes,
    pub age: ConnectionAge,
    pub stopping: CancellationToken,
}

pub async fn serve_connection(io: impl AsyncRead + AsyncWrite + Unpin, services: Arc<Services>) {
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEADER_BYTES)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        // Envoy resets each call that times out, which is no attack.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .handshake(io);
    let Ok(Ok(mut connection)) = tokio::time::timeout(HANDSHAKE_TIME, handshake).await else { return };

    let mut calls = FuturesUnordered::new();
    let mut serve = |connection: &mut h2::server::Connection<_, _>, cx: &mut std::task::Context<'_>| loop {
        let is_closed = loop {
            match connection.poll_accept(cx) {
                Poll::Ready(Some(Ok((request, respond)))) if request.uri().path() == SHOULD_RATE_LIMIT => {
                    calls.push(unary::answer(&services.rate_limit, request, respond));
                }
                Poll::Ready(Some(Ok((request, respond)))) => {
                    tokio::spawn(bridge::answer(services.others.clone(), request, respond));
                }
                other => break other.is_ready(),
            }
        };
        let mut has_answered = false;
        while let Poll::Ready(Some(())) = calls.poll_next_unpin(cx) {
            has_answered = true;
        }
        // Going round again writes the answers.
        match (is_closed, has_answered) {
            (true, _) => return Poll::Ready(()),
            (false, false) => return Poll::Pending,
            (false, true) => {}
        }
    };

    // Spread by a tenth, so that connections made together do not all end together.
    let age = services.age.max.map_or(Duration::MAX, |age| age.mul_f64(rand::random_range(0.9..1.1)));
    let retirement = pin!(services.stopping.run_until_cancelled(tokio::time::sleep(age)));
    tokio::select! {
        biased;
        () = poll_fn(|cx| serve(&mut connection, cx)) => return,
        _ = retirement => connection.graceful_shutdown(),
    }
    tokio::select! {
        () = poll_fn(|cx| serve(&mut connection, cx)) => {}
        () = tokio::time::sleep(services.age.grace), if !services.stopping.is_cancelled() => {}
        () = async { services.stopping.cancelled().await; tokio::time::sleep(GRACE_AT_STOP).await } => {}
    }
}
