//! OTLP/HTTP and ATIF. A reply is in its request's encoding.

use std::io::Read;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, StatusCode};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceResponse,
};
use prost::Message;
use serde_json::json;
use swarm_model::{Source, time};

use super::{Port, Shared, admission, atof, heartbeat, logs};
use crate::{MAX_REQUEST_BYTES, Receipt, Refusal};

const REJECTED_SPANS: &str = "rejectedSpans";

pub(super) fn routes() -> Router<Port> {
    Router::new()
        .route("/v1/traces", post(traces))
        // Relay's projections may each be given a path of their own.
        .route("/{projection}/v1/traces", post(traces))
        .route("/v1/atif", post(atif))
        .route("/v1/atof", post(atof::receive))
        .route("/v1/logs", post(logs::over_http))
        .route("/v1/heartbeat", post(heartbeat::receive))
        .route("/v1/metrics", post(other_signal))
        .fallback((StatusCode::NOT_FOUND, "POST to /v1/traces, /v1/logs, /v1/atif or /v1/atof\n"))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Protobuf,
    Json,
}

/// `google.rpc.Status`.
#[derive(Message)]
struct Status {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
}

impl Encoding {
    fn of(headers: &HeaderMap) -> Option<Self> {
        match header(headers, CONTENT_TYPE).split(';').next()?.trim() {
            "application/x-protobuf" | "application/protobuf" => Some(Self::Protobuf),
            "application/json" => Some(Self::Json),
            _ => None,
        }
    }

    fn reply(self, message: &impl Message, json: serde_json::Value) -> Response {
        match self {
            Self::Protobuf => ([(CONTENT_TYPE, "application/x-protobuf")], message.encode_to_vec())
                .into_response(),
            Self::Json => axum::Json(json).into_response(),
        }
    }
}

async fn traces(State(port): State<Port>, request: Request) -> Response {
    let export =
        port.export(request, REJECTED_SPANS, |encoding, shared, body, sender| match encoding {
            Encoding::Protobuf => shared.intake.ingest(body, sender, Source::Otlp, time::now()),
            Encoding::Json => {
                shared.store_decoded(swarm_formats::otlp_json(&body)?, sender, Source::Otlp)
            }
        });
    export.await
}

async fn atif(State(port): State<Port>, request: Request) -> Response {
    let stored = port.receive(request, |shared, body, sender| {
        shared.store_decoded(swarm_formats::atif(&body)?, sender, Source::Atif)
    });
    port.answer(Encoding::Json, stored.await)
}

async fn other_signal(State(port): State<Port>, request: Request) -> Response {
    let encoding = Encoding::of(request.headers()).unwrap_or(Encoding::Json);
    admission::discard(request.into_body());
    port.answer(encoding, Err(Refusal::OtherSignal))
}

impl Port {
    /// Serves an OTLP request. `rejected_key` is what a reply in JSON calls the count of those refused.
    pub(super) async fn export(
        &self,
        request: Request,
        rejected_key: &str,
        store: fn(Encoding, &Shared, Bytes, Option<&str>) -> Result<Receipt, Refusal>,
    ) -> Response {
        let Some(encoding) = Encoding::of(request.headers()) else {
            admission::discard(request.into_body());
            let refusal = Refusal::Unsupported(
                "Content-Type must be application/x-protobuf or application/json",
            );
            return self.answer(Encoding::Json, Err(refusal));
        };
        let stored = self
            .receive(request, move |shared, body, sender| store(encoding, shared, body, sender));
        self.answer_with_key(encoding, rejected_key, stored.await)
    }

    /// Reads and unpacks a whole body, and has `store` store it for its sender.
    pub(super) async fn receive(
        &self,
        request: Request,
        store: impl FnOnce(&Shared, Bytes, Option<&str>) -> Result<Receipt, Refusal> + Send + 'static,
    ) -> Result<Receipt, Refusal> {
        let (head, body) = request.into_parts();
        let (sender, body) = self.identify(&head.headers, body)?;
        let packing = header(&head.headers, CONTENT_ENCODING);
        let (body, mut share) = self.shared.admission.read(sender.as_deref(), body).await?;
        self.shared.admission.make_room(&mut share, body.len(), !packing.is_empty()).await?;
        self.work(share, move |shared| store(shared, unpack(body, &packing)?, sender.as_deref()))
            .await
    }

    pub(super) fn answer(&self, encoding: Encoding, stored: Result<Receipt, Refusal>) -> Response {
        self.answer_with_key(encoding, REJECTED_SPANS, stored)
    }

    fn answer_with_key(
        &self,
        encoding: Encoding,
        rejected_key: &str,
        stored: Result<Receipt, Refusal>,
    ) -> Response {
        match stored {
            Ok(receipt) => {
                let response = response(receipt);
                let json = response.partial_success.as_ref().map_or(json!({}), |partial| {
                    let rejected = partial.rejected_spans.to_string();
                    json!({"partialSuccess": {rejected_key: rejected, "errorMessage": partial.error_message}})
                });
                encoding.reply(&response, json)
            }
            Err(refusal) => {
                self.count(&refusal);
                let (_, http_status, code) = refusal.codes();
                let status = Status { code: code.into(), message: refusal.to_string() };
                let reply = encoding
                    .reply(&status, json!({"code": status.code, "message": status.message}));
                let retry = (http_status == StatusCode::SERVICE_UNAVAILABLE)
                    .then_some([(RETRY_AFTER, "1")]);
                (http_status, retry, reply).into_response()
            }
        }
    }
}

pub(super) fn response(receipt: Receipt) -> ExportTraceServiceResponse {
    let partial = ExportTracePartialSuccess {
        rejected_spans: receipt.rejected.cast_signed(),
        error_message: receipt.message,
    };
    ExportTraceServiceResponse {
        partial_success: Some(partial).filter(|partial| *partial != Default::default()),
    }
}

fn header(headers: &HeaderMap, name: HeaderName) -> String {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_ascii_lowercase()
}

fn unpack(body: Bytes, content_encoding: &str) -> Result<Bytes, Refusal> {
    let malformed =
        |cause| Refusal::Malformed(format!("the body is not {content_encoding}: {cause}"));
    let reader: Box<dyn Read> = match content_encoding {
        "" | "identity" => return Ok(body),
        "gzip" | "x-gzip" => Box::new(flate2::bufread::MultiGzDecoder::new(&body[..])),
        "deflate" | "zlib" => Box::new(flate2::bufread::ZlibDecoder::new(&body[..])),
        "zstd" => Box::new(zstd::Decoder::with_buffer(&body[..]).map_err(malformed)?),
        _ => return Err(Refusal::Unsupported("Content-Encoding must be gzip, deflate or zstd")),
    };
    let mut unpacked = Vec::new();
    reader.take(MAX_REQUEST_BYTES as u64 + 1).read_to_end(&mut unpacked).map_err(malformed)?;
    if unpacked.len() > MAX_REQUEST_BYTES { Err(Refusal::TooLarge) } else { Ok(unpacked.into()) }
}
