//! gRPC's framing of one request and one reply, for `ShouldRateLimit`.

use std::future::poll_fn;
use std::task::{Context, Waker};

use bytes::{Buf, Bytes, BytesMut};
use h2::RecvStream;
use h2::server::SendResponse;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};

use tonic::Status;

use super::calls::deadline_of;
use super::rate_limit::RateLimitApi;

use crate::engine::Deadline;
use crate::telemetry::Trace;

const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// A flag for compression, and the length.
const PREFIX_BYTES: usize = 5;
const USUAL_REPLY_BYTES: usize = 192;
static GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
static GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");

pub fn answer(
    api: &RateLimitApi,
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
) -> impl Future<Output = ()> {
    let deadline = deadline_of(request.headers().get(&GRPC_TIMEOUT).map(HeaderValue::as_bytes));
    let trace = api.metrics.trace(|name| request.headers().get(name)?.to_str().ok());
    let body = request.into_body();
    async move {
        // A failure to send means that the caller has left.
        match reply_to(api, body, deadline, trace, &mut respond).await {
            Ok(message) => _ = send(message, &mut respond),
            Err(status) => _ = respond.send_response(status.into_http::<()>(), true),
        }
    }
}

async fn reply_to(
    api: &RateLimitApi,
    body: RecvStream,
    deadline: Deadline,
    trace: Option<Box<Trace<'_>>>,
    respond: &mut SendResponse<Bytes>,
) -> Result<Bytes, Status> {
    let request = read_message(body).await?;
    let has_left = respond.poll_reset(&mut Context::from_waker(Waker::noop())).is_ready();
    if has_left || deadline.has_passed() {
        api.shed(&request, deadline, trace);
        return Err(Status::deadline_exceeded("the call's deadline passed before it was read"));
    }
    let mut message = Vec::with_capacity(USUAL_REPLY_BYTES);
    message.extend_from_slice(&[0; PREFIX_BYTES]);
    tokio::select! {
        biased;
        answered = api.answer(&request, deadline, trace, &mut message) => answered?,
        _ = poll_fn(|cx| respond.poll_reset(cx)) => return Err(Status::cancelled("the caller has left")),
    }
    let length = (message.len() - PREFIX_BYTES) as u32;
    message[1..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
    Ok(message.into())
}

async fn read_message(mut body: RecvStream) -> Result<Bytes, Status> {
    // Nearly every message comes in one frame, which is then not copied.
    let (mut latest, mut earlier) = (Bytes::new(), BytesMut::new());
    while let Some(Ok(frame)) = body.data().await {
        if earlier.len() + latest.len() + frame.len() > PREFIX_BYTES + MAX_MESSAGE_BYTES {
            return Err(Status::resource_exhausted(format!("a call is at most {MAX_MESSAGE_BYTES} bytes")));
        }
        _ = body.flow_control().release_capacity(frame.len());
        if !frame.is_empty() {
            earlier.extend_from_slice(&std::mem::replace(&mut latest, frame));
        }
    }
    let mut message = if earlier.is_empty() { latest } else { [&earlier[..], &latest].concat().into() };
    match (message.try_get_u8(), message.try_get_u32()) {
        (Ok(0), Ok(length)) if length as usize == message.len() => Ok(message),
        (Ok(1), _) => Err(Status::unimplemented("compressed calls are not supported: turn compression off")),
        _ => Err(Status::invalid_argument("the call does not hold exactly one whole message")),
    }
}

fn send(message: Bytes, respond: &mut SendResponse<Bytes>) -> Result<(), h2::Error> {
    let mut head = Response::new(());
    head.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static("application/grpc") });
    let mut trailers = HeaderMap::new();
    trailers.insert(&GRPC_STATUS, const { HeaderValue::from_static("0") });
    let mut stream = respond.send_response(head, false)?;
    stream.send_data(message, false)?;
    stream.send_trailers(trailers)
}
