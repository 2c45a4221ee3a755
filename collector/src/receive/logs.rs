//! OTLP logs, over HTTP and gRPC. Their GenAI events are stored with the spans that they name.

use axum::extract::{Request, State};
use axum::response::Response;
use bytes::Bytes;
use swarm_formats::{Decoded, Logs, OTHER_LOGS};
use swarm_model::Source;

use super::http::Encoding;
use super::{Port, Shared, grpc};
use crate::{Receipt, Refusal};

pub(super) async fn over_http(State(port): State<Port>, request: Request) -> Response {
    let export =
        port.export(
            request,
            "rejectedLogRecords",
            |encoding, shared, body, sender| match encoding {
                Encoding::Protobuf => store_protobuf(shared, body, sender),
                Encoding::Json => store(shared, swarm_formats::otlp_json_logs(&body)?, sender),
            },
        );
    export.await
}

/// The reply to logs is encoded as that to spans is.
pub(super) async fn over_grpc(State(port): State<Port>, request: Request) -> Response {
    grpc::answer(&port, request, store_protobuf).await
}

fn store_protobuf(shared: &Shared, body: Bytes, sender: Option<&str>) -> Result<Receipt, Refusal> {
    store(shared, Logs::from_protobuf(&body)?, sender)
}

fn store(shared: &Shared, logs: Logs, sender: Option<&str>) -> Result<Receipt, Refusal> {
    let Logs { request, refused } = logs;
    let notes = Vec::from_iter((refused > 0).then(|| OTHER_LOGS.to_owned()));
    let mut receipt = shared.store_decoded(Decoded { request, notes }, sender, Source::Otlp)?;
    if refused > 0 {
        receipt.rejected += refused;
        shared.intake.metrics.count_refusal(&Refusal::OtherSignal);
    }
    Ok(receipt)
}
