//! Replaces each secret by a keyed hash of it.
//!
//! One secret always gets one mask, so handoffs still link and its holders can be found. Without
//! the deployment's key, a mask cannot even be used to test a guess.

mod finder;
mod scanned;
mod shapes;
#[cfg(test)]
mod tests;

use hmac::{Hmac, Mac};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::trace::v1::Span;
use sha2::Sha256;
use swarm_model::text::MASK_PREFIX;
use swarm_store::Run;

pub use self::finder::{SecretFinder, Secrets};

pub(crate) struct Masker {
    key: Hmac<Sha256>,
    finder: SecretFinder,
}

impl Masker {
    pub fn new(key: &str, secrets: Secrets) -> Self {
        let key = Hmac::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length");
        Self { key, finder: SecretFinder::new(secrets) }
    }

    /// False only if an encoded request holds no secret.
    pub fn may_apply_to(&self, request: &[u8], runs: &[Run]) -> bool {
        self.finder.may_find_in(request, runs)
    }

    pub fn mask_request(&self, request: &mut ExportTraceServiceRequest) {
        for group in &mut request.resource_spans {
            self.mask_text(&mut group.schema_url);
            if let Some(resource) = &mut group.resource {
                self.mask_attributes(&mut resource.attributes);
            }
            for group in &mut group.scope_spans {
                self.mask_text(&mut group.schema_url);
                if let Some(scope) = &mut group.scope {
                    self.mask_text(&mut scope.name);
                    self.mask_text(&mut scope.version);
                    self.mask_attributes(&mut scope.attributes);
                }
                group.spans.iter_mut().for_each(|span| self.mask_span(span));
            }
        }
    }

    fn mask_span(&self, span: &mut Span) {
        self.mask_text(&mut span.name);
        self.mask_text(&mut span.trace_state);
        self.mask_attributes(&mut span.attributes);
        span.status.iter_mut().for_each(|status| self.mask_text(&mut status.message));
        for event in &mut span.events {
            self.mask_text(&mut event.name);
            self.mask_attributes(&mut event.attributes);
        }
        for link in &mut span.links {
            self.mask_text(&mut link.trace_state);
            self.mask_attributes(&mut link.attributes);
        }
    }

    fn mask_attributes(&self, attributes: &mut [KeyValue]) {
        self.mask_members(attributes, false);
    }

    fn mask_members(&self, attributes: &mut [KeyValue], are_secret: bool) {
        for KeyValue { key, value, .. } in attributes {
            let is_secret = are_secret || shapes::names_secret(key.as_bytes());
            value.iter_mut().for_each(|value| self.mask_value(value, is_secret));
            self.mask_text(key);
        }
    }

    fn mask_value(&self, value: &mut AnyValue, is_secret: bool) {
        match &mut value.value {
            Some(Value::StringValue(text)) => {
                self.mask_text(text);
                if is_secret && !text.is_empty() && !text.contains(MASK_PREFIX) {
                    *text = self.mask(text.as_bytes());
                }
            }
            Some(Value::BytesValue(bytes)) if is_secret => *bytes = self.mask(bytes).into(),
            Some(Value::BytesValue(bytes)) => {
                if let Some(masked) = self.masked(bytes) {
                    *bytes = masked;
                }
            }
            Some(Value::ArrayValue(array)) => {
                array.values.iter_mut().for_each(|item| self.mask_value(item, is_secret))
            }
            Some(Value::KvlistValue(map)) => self.mask_members(&mut map.values, is_secret),
            _ => {}
        }
    }

    fn mask_text(&self, text: &mut String) {
        if let Some(masked) = self.masked(text.as_bytes()) {
            *text = String::from_utf8_lossy(&masked).into_owned();
        }
    }

    /// `text` with its secrets masked, if it has any.
    fn masked(&self, text: &[u8]) -> Option<Vec<u8>> {
        self.finder.replaced(text, |secret| self.mask(secret))
    }

    /// Line ends do not count, raw or escaped, so a private key has one mask at any depth of JSON.
    fn mask(&self, secret: &[u8]) -> String {
        let is_layout = |(at, byte): &(usize, &u8)| {
            let is_escaped_break = matches!(byte, b'n' | b'r') && secret[..*at].ends_with(b"\\");
            is_escaped_break || matches!(byte, b'\\' | b'\n' | b'\r')
        };
        let plain =
            secret.iter().enumerate().filter(|byte| !is_layout(byte)).map(|(_, byte)| *byte);
        let hash = self.key.clone().chain_update(Vec::from_iter(plain)).finalize().into_bytes();
        format!("{MASK_PREFIX}{}]", hex::encode(&hash[..6]))
    }
}
