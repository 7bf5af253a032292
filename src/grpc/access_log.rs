//! Envoy's access log service, read for the heartbeats of open leases.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Streaming};

use super::wire::accesslog::access_log_service_server::AccessLogService;
use super::wire::accesslog::{Entry, StreamAccessLogsMessage, StreamAccessLogsResponse, entry};
use crate::engine::Engine;

pub struct AccessLogApi {
    pub engine: Arc<Engine>,
    pub stopping: CancellationToken,
}

#[tonic::async_trait]
impl AccessLogService for AccessLogApi {
    async fn stream_access_logs(
        &self,
        request: Request<Streaming<StreamAccessLogsMessage>>,
    ) -> tonic::Result<Response<StreamAccessLogsResponse>> {
        let mut messages = request.into_inner();
        // Envoy never ends this stream, so a stop must. Envoy then opens another.
        while let Some(message) = self.stopping.run_until_cancelled(messages.message()).await.transpose()?.flatten() {
            let leases: Vec<_> =
                message.http_logs.iter().flat_map(|logs| &logs.log_entry).filter_map(open_lease).collect();
            self.engine.heartbeat(&leases).await;
        }
        Ok(Response::new(StreamAccessLogsResponse {}))
    }
}

fn open_lease(entry: &Entry) -> Option<&[u8]> {
    let common =
        entry.common_properties.as_ref().filter(|common| common.access_log_type() != entry::Type::DownstreamEnd)?;
    let of_filter = common.metadata.as_ref()?.filter_metadata.get("envoy.filters.http.ratelimit")?;
    Some(&of_filter.fields.get("lease")?.string_value)
}
