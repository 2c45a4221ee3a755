//! OTLP logs, over HTTP and gRPC.

use axum::extract::{Request, State};
use axum::response::Response;
use bytes::Bytes;
use swarm_model::Source;

use super::http::Encoding;
use super::{Port, Shared, grpc};
use crate::{Receipt, Refusal};

pub(super) async fn over_http(State(port): State<Port>, request: Request) -> Response {
    port.export(request, "rejectedLogRecords", store).await
}

/// The reply to logs is encoded as that to spans is.
pub(super) async fn over_grpc(State(port): State<Port>, request: Request) -> Response {
    grpc::answer(&port, request, |shared, body, sender| {
        store(Encoding::Protobuf, shared, body, sender)
    })
    .await
}

fn store(
    encoding: Encoding,
    shared: &Shared,
    body: Bytes,
    sender: Option<&str>,
) -> Result<Receipt, Refusal> {
    let decoded = match encoding {
        Encoding::Protobuf => swarm_formats::otlp_logs(&body)?,
        Encoding::Json => swarm_formats::otlp_json(&body)?,
    };
    shared.store_decoded(decoded, sender, Source::Otlp)
}
