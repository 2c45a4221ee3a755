//! OTLP/gRPC. tonic does the framing, and hands over each message undecoded.

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::{Buf, Bytes};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use swarm_model::{Source, time};
use tonic::codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::server::Grpc;
use tonic::{Code, Status};

use super::admission::Share;
use super::http::Encoding;
use super::{Port, Shared, admission, logs};
use crate::{MAX_REQUEST_BYTES, Receipt, Refusal};

/// Stores one message for its sender.
type Ingest = fn(&Shared, Bytes, Option<&str>) -> Result<Receipt, Refusal>;

pub(super) fn routes() -> Router<Port> {
    Router::new()
        .route("/opentelemetry.proto.collector.trace.v1.TraceService/Export", post(traces))
        .route("/opentelemetry.proto.collector.logs.v1.LogsService/Export", post(logs::over_grpc))
        .fallback(other_service)
}

async fn traces(State(port): State<Port>, request: Request) -> Response {
    let ingest: Ingest =
        |shared, body, sender| shared.intake.ingest(body, sender, Source::Otlp, time::now());
    answer(&port, request, ingest).await
}

pub(super) async fn answer(port: &Port, request: Request, ingest: Ingest) -> Response {
    export(port, request, ingest).await.unwrap_or_else(|refusal| status(port, &refusal).into_http())
}

async fn other_service(State(port): State<Port>, headers: HeaderMap, body: Body) -> Response {
    admission::discard(body);
    if headers
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
    {
        return status(&port, &Refusal::OtherSignal).into_http();
    }
    // gRPC refuses with a 200, which an HTTP exporter would take for success.
    port.answer(
        Encoding::Json,
        Err(Refusal::Unsupported("this is the gRPC port; OTLP/HTTP usually goes to 4318")),
    )
}

async fn export(port: &Port, request: Request, ingest: Ingest) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let (sender, body) = port.identify(&head.headers, body)?;
    let (frame, mut share) = port.shared.admission.read(sender.as_deref(), body).await?;
    port.shared.admission.make_room(&mut share, frame.len(), frame.starts_with(&[1])).await?;

    let mut call = Some((sender, share));
    let service = tower::service_fn(|message: tonic::Request<Bytes>| {
        let (sender, share) = call.take().unwrap_or_default();
        store(port.clone(), message.into_inner(), sender, share, ingest)
    });
    let response = Grpc::new(Undecoded)
        .accept_compressed(CompressionEncoding::Gzip)
        .accept_compressed(CompressionEncoding::Deflate)
        .max_decoding_message_size(MAX_REQUEST_BYTES)
        .unary(service, Request::from_parts(head, Body::from(frame)))
        .await;
    // tonic's own refusals have codes that make clients retry, or blame the server.
    match Status::from_header_map(response.headers()).filter(|_| call.is_some()) {
        None => Ok(response.into_response()),
        Some(status) => Err(match status.code() {
            Code::OutOfRange | Code::ResourceExhausted => Refusal::TooLarge,
            Code::Unimplemented => Refusal::Unsupported("grpc-encoding must be gzip or deflate"),
            _ => Refusal::Malformed(status.message().to_owned()),
        }),
    }
}

async fn store(
    port: Port,
    request: Bytes,
    sender: Option<String>,
    share: Share,
    ingest: Ingest,
) -> Result<tonic::Response<ExportTraceServiceResponse>, Status> {
    let stored = port.work(share, move |shared| ingest(shared, request, sender.as_deref()));
    let receipt = stored.await.map_err(|refusal| status(&port, &refusal))?;
    Ok(tonic::Response::new(super::http::response(receipt)))
}

fn status(port: &Port, refusal: &Refusal) -> Status {
    port.count(refusal);
    Status::new(refusal.codes().2, refusal.to_string())
}

#[derive(Clone, Copy)]
struct Undecoded;

impl Codec for Undecoded {
    type Encode = ExportTraceServiceResponse;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Undecoded {
    type Item = ExportTraceServiceResponse;
    type Error = Status;

    fn encode(&mut self, response: Self::Item, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        response.encode(buffer).map_err(|cause| Status::internal(cause.to_string()))
    }
}

impl Decoder for Undecoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
