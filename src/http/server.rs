//! Accepts HTTP connections, so few that slow clients cannot use up the files that gRPC needs.

use std::collections::VecDeque;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// Also how long a connection may be idle.
const HEAD_TIME: Duration = Duration::from_secs(10);

/// Serves until it is dropped.
pub async fn serve(listener: TcpListener, routes: Router) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(MAX_HEAD_BYTES);
    let mut open = VecDeque::<AbortOnDropHandle<_>>::new();
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!(%error, "cannot accept an HTTP connection");
                tokio::time::sleep(Duration::from_millis(250)).await;
                continue;
            }
        };
        open.retain(|connection| !connection.is_finished());
        // The oldest gives way. To turn the newest away would let slow clients fail the probes.
        if open.len() == MAX_CONNECTIONS {
            open.pop_front();
        }
        let connection = builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
        open.push_back(AbortOnDropHandle::new(tokio::spawn(connection)));
    }
}
