//! Hands a call on an `h2` connection to tonic's services, and their answer back.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::{Request, Response};
use http_body::{Body, Frame};
use tonic::codegen::Service;
use tonic::service::Routes;

struct Incoming(RecvStream);

impl Body for Incoming {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let data = ready!(self.0.poll_data(cx));
        if let Some(Ok(data)) = &data {
            _ = self.0.flow_control().release_capacity(data.len());
        }
        Poll::Ready(data.map(|data| data.map(Frame::data)))
    }
}

/// Ends as soon as the caller leaves, which drops the work.
pub async fn answer(mut routes: Routes, request: Request<RecvStream>, mut respond: SendResponse<Bytes>) {
    let (head, body) = tokio::select! {
        biased;
        _ = poll_fn(|cx| respond.poll_reset(cx)) => return,
        Ok(response) = routes.call(request.map(Incoming)) => response.into_parts(),
    };
    // An error has its status in the headers, and no more.
    let is_whole = body.is_end_stream();
    if let Ok(mut stream) = respond.send_response(Response::from_parts(head, ()), is_whole)
        && !is_whole
        && send_body(body, &mut stream).await.is_none()
    {
        stream.send_reset(Reason::CANCEL);
    }
}

async fn send_body(body: tonic::body::Body, stream: &mut SendStream<Bytes>) -> Option<()> {
    let mut body = pin!(body);
    loop {
        let frame = tokio::select! {
            biased;
            frame = poll_fn(|cx| body.as_mut().poll_frame(cx)) => frame,
            _ = poll_fn(|cx| stream.poll_reset(cx)) => return None,
        };
        match frame.transpose().ok()?.map(Frame::into_data) {
            Some(Ok(data)) => {
                // Waiting for room keeps a caller who does not read from filling our memory.
                stream.reserve_capacity(1);
                while stream.capacity() == 0 {
                    poll_fn(|cx| stream.poll_capacity(cx)).await?.ok()?;
                }
                stream.send_data(data, false).ok()?;
            }
            Some(Err(trailers)) => return stream.send_trailers(trailers.into_trailers().ok()?).ok(),
            None => return stream.send_data(Bytes::new(), true).ok(),
        }
    }
}
