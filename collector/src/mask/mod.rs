//! Replaces each secret by a keyed hash of it.
//!
//! One secret always gets one mask, so handoffs still link and its holders can be found. Without
//! the deployment's key, a mask cannot even be used to test a guess.

mod shapes;
#[cfg(test)]
mod tests;

use std::ops::Range;

use hmac::{Hmac, Mac};
use memchr::memmem::Finder;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::trace::v1::Span;
use regex::bytes::Regex;
use sha2::Sha256;
use swarm_model::text::MASK_PREFIX;

/// Anything shorter would match ordinary text.
const MIN_KNOWN_BYTES: usize = 8;

/// What the user wants masked, beyond the known shapes.
#[derive(Clone, Debug, Default)]
pub struct Secrets {
    pub values: Vec<String>,
    /// Each masks its first group, or else its whole match.
    pub patterns: Vec<Regex>,
}

pub(crate) struct Masker {
    key: Hmac<Sha256>,
    values: Vec<Finder<'static>>,
    patterns: Vec<Regex>,
}

impl Masker {
    pub fn new(key: &str, secrets: Secrets) -> Self {
        let values = secrets.values.iter().filter(|value| value.len() >= MIN_KNOWN_BYTES);
        Self {
            key: Hmac::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length"),
            values: values.map(|value| Finder::new(value).into_owned()).collect(),
            patterns: secrets.patterns,
        }
    }

    /// False only if an encoded request holds no secret, which spares decoding it.
    pub fn may_apply_to(&self, request: &[u8]) -> bool {
        !self.patterns.is_empty()
            || self.values.iter().any(|value| value.find(request).is_some())
            || shapes::may_be_in_message(request)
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
        let known = self
            .values
            .iter()
            .flat_map(|value| value.find_iter(text).map(|at| at..at + value.needle().len()));
        let matches = self.patterns.iter().flat_map(|pattern| pattern.captures_iter(text));
        let described = matches.filter_map(|found| Some(found.get(1).or(found.get(0))?.range()));
        let mut secrets =
            Vec::<Range<usize>>::from_iter(known.chain(described).chain(shapes::secrets(text)));
        secrets.retain(|secret| !secret.is_empty());
        if secrets.is_empty() {
            return None;
        }
        secrets.sort_by_key(|secret| (secret.start, std::cmp::Reverse(secret.end)));
        let (mut masked, mut done) = (Vec::with_capacity(text.len()), 0);
        for secret in secrets {
            if secret.start >= done {
                masked.extend(&text[done..secret.start]);
                masked.extend(self.mask(&text[secret.clone()]).bytes());
            }
            done = done.max(secret.end);
        }
        masked.extend(&text[done..]);
        Some(masked)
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
