//! Replaces each secret by a keyed hash of it.
//!
//! One secret always gets one mask, so handoffs still link and its holders can be found. Without
//! the deployment's key, a mask cannot even be used to test a guess.
//!
//! A fast pass finds [`anchors`]. One that is part of a secret's name ([`names`]) leads to the value
//! that goes with it ([`assignments`]); any other is tried against a pattern ([`shapes`], listed in
//! [`kinds`]). Either way, what is found must not look like code or a placeholder ([`values`]).
//! [`tables`], [`kubernetes`] and [`variables`] find the values that have no telling name beside them,
//! and [`structures`] those whose name is another value of an array or a map.

mod anchors;
mod assignments;
mod cursor;
mod extent;
mod finder;
mod kinds;
mod kubernetes;
mod names;
mod scanned;
mod search;
mod shapes;
mod sieve;
mod strings;
mod structures;
mod tables;
#[cfg(test)]
mod tests;
mod values;
mod variables;
mod words;

use std::ops::Range;

use hmac::{Hmac, Mac};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::trace::v1::Span;
use sha2::Sha256;
use swarm_model::log;
use swarm_model::text::MASK_PREFIX;
use swarm_store::Run;

pub use self::finder::{SecretFinder, Secrets, without_secrets};
use self::names::Meaning;
use self::search::meaning_of_key;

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
            let sent_resource = group.resource.clone();
            if let Some(resource) = &mut group.resource {
                self.mask_attributes(&mut resource.attributes);
            }
            let is_resource_masked = group.resource != sent_resource;
            for group in &mut group.scope_spans {
                self.mask_text(&mut group.schema_url);
                let sent_scope = group.scope.clone();
                if let Some(scope) = &mut group.scope {
                    self.mask_text(&mut scope.name);
                    self.mask_text(&mut scope.version);
                    self.mask_attributes(&mut scope.attributes);
                }
                let is_origin_masked = is_resource_masked || group.scope != sent_scope;
                for span in &mut group.spans {
                    let sent_carrier = (span.name == log::CARRIER).then(|| span.clone());
                    self.mask_span(span);
                    if sent_carrier.is_some_and(|sent| is_origin_masked || sent != *span) {
                        self.mask_ids(span);
                    }
                }
            }
        }
    }

    /// A log record's id is a hash of all that was sent, against which a guess could be tested.
    fn mask_ids(&self, carrier: &mut Span) {
        let hash = self.key.clone().chain_update(&carrier.span_id).finalize().into_bytes();
        // The trace id of a record that names no trace ends in its own id.
        if carrier.trace_id.ends_with(&carrier.span_id) {
            carrier.trace_id = hash[..16].to_vec();
        }
        carrier.span_id = hash[8..16].to_vec();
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
        self.mask_members(attributes, None);
    }

    /// `outer` is what the keys around these attributes say about all that is in them.
    fn mask_members(&self, attributes: &mut [KeyValue], outer: Option<Meaning>) {
        let named = attributes.iter().filter_map(structures::meaning_of_member).max();
        for member in attributes {
            let named = named.filter(|_| structures::holds_named_value(member));
            let KeyValue { key, value, .. } = member;
            let meaning = meaning_of_key(key.as_bytes()).max(outer).max(named);
            value.iter_mut().for_each(|value| self.mask_value(value, meaning, Vec::new()));
            self.mask_text(key);
        }
    }

    /// `found` are the secrets in it that its neighbours have shown.
    fn mask_value(&self, value: &mut AnyValue, key: Option<Meaning>, found: Vec<Range<usize>>) {
        match &mut value.value {
            Some(Value::StringValue(text)) => self.mask_string(text, key, found),
            Some(Value::BytesValue(bytes)) if key >= Some(Meaning::Token) => {
                *bytes = self.mask(bytes).into();
            }
            Some(Value::BytesValue(bytes)) => {
                if let Some(masked) = self.masked(bytes, key, found) {
                    *bytes = masked;
                }
            }
            Some(Value::ArrayValue(array)) => {
                let found = structures::secrets_in_items(&array.values);
                for (item, found) in array.values.iter_mut().zip(found) {
                    self.mask_value(item, key, found);
                }
            }
            Some(Value::KvlistValue(map)) => self.mask_members(&mut map.values, key),
            _ => {}
        }
    }

    pub fn mask_text(&self, text: &mut String) {
        self.mask_string(text, None, Vec::new());
    }

    fn mask_string(&self, text: &mut String, key: Option<Meaning>, found: Vec<Range<usize>>) {
        if let Some(masked) = self.masked(text.as_bytes(), key, found) {
            *text = String::from_utf8_lossy(&masked).into_owned();
        }
    }

    /// `text` with its secrets masked, if it has any.
    fn masked(
        &self,
        text: &[u8],
        key: Option<Meaning>,
        found: Vec<Range<usize>>,
    ) -> Option<Vec<u8>> {
        self.finder.replaced_in_attribute(text, key, found, |secret| self.mask(secret))
    }

    /// Escapes and line ends do not count, so a secret has one mask at any depth of JSON.
    fn mask(&self, secret: &[u8]) -> String {
        let mut plain = cursor::unescaped(secret);
        plain.retain(|byte| !matches!(byte, b'\\' | b'\n' | b'\r'));
        let hash = self.key.clone().chain_update(plain).finalize().into_bytes();
        format!("{MASK_PREFIX}{}]", hex::encode(&hash[..6]))
    }
}
