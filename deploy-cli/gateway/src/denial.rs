//! How the collector is told of a refused request.

use std::time::{SystemTime, UNIX_EPOCH};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status};
use prost::Message;
use url::Url;

/// The host that `swarm test` expects to be refused. The name is reserved and leads nowhere, so
/// its denials are not reported: a healthy team has no finding.
pub const PROBE_HOST: &str = "swarm-test.invalid";

#[derive(Clone, Debug)]
pub struct Denial {
    pub time: SystemTime,
    pub host: String,
    pub port: Option<u16>,
    /// The key in `network_policies` that refused, or `default-deny`, or the name of a limit.
    pub rule: String,
    pub reason: String,
    pub method: Option<String>,
    /// Without the query, which may hold a secret.
    pub path: Option<String>,
    /// The bot's id for the turn that made the call, if the call was labelled.
    pub turn: Option<String>,
}

/// The OTLP request that reports a bot's denials to the collector at a base URL.
///
/// Each call draws new span ids. To retry, clone the request, so that a denial counts once.
pub fn denial_request(
    client: &reqwest::Client,
    collector: &Url,
    bot: &str,
    ingest_token: Option<&str>,
    denials: &[Denial],
) -> reqwest::RequestBuilder {
    let attributes = vec![attribute("agent.name", Value::StringValue(bot.into()))];
    let spans = denials.iter().map(Denial::to_span).collect();
    let resource_spans = vec![ResourceSpans {
        resource: Some(Resource { attributes, ..Default::default() }),
        scope_spans: vec![ScopeSpans { spans, ..Default::default() }],
        ..Default::default()
    }];
    let request = client
        .post(format!("{}/v1/traces", collector.as_str().trim_end_matches('/')))
        .header(http::header::CONTENT_TYPE, "application/x-protobuf")
        .body(ExportTraceServiceRequest { resource_spans }.encode_to_vec());
    match ingest_token {
        Some(token) => request.bearer_auth(token),
        None => request,
    }
}

impl Denial {
    fn to_span(&self) -> Span {
        let text = |text: &String| Value::StringValue(text.clone());
        let fields = [
            ("swarm.denial.host", Some(text(&self.host))),
            ("swarm.denial.port", self.port.map(|port| Value::IntValue(port.into()))),
            ("swarm.denial.rule", Some(text(&self.rule))),
            ("swarm.denial.reason", Some(text(&self.reason))),
            ("swarm.denial.method", self.method.as_ref().map(text)),
            ("swarm.denial.path", self.path.as_ref().map(text)),
            ("swarm.denial.turn", self.turn.as_ref().map(text)),
        ];
        let known = fields.into_iter().filter_map(|(key, value)| Some(attribute(key, value?)));
        let time_ns = self.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        Span {
            trace_id: rand::random::<[u8; 16]>().into(),
            span_id: rand::random::<[u8; 8]>().into(),
            name: "swarm.denial".into(),
            start_time_unix_nano: time_ns,
            end_time_unix_nano: time_ns,
            attributes: known.collect(),
            status: Some(Status { code: StatusCode::Error.into(), message: self.reason.clone() }),
            ..Default::default()
        }
    }
}

fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..Default::default() }
}
