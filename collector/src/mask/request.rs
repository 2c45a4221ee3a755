//! Masks every string of a decoded request, each with what its key and its neighbours say of it.

use std::ops::Range;

use hmac::Mac;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::trace::v1::Span;
use swarm_model::log;

use super::names::Meaning;
use super::search::meaning_of_key;
use super::survey::Survey;
use super::{Masker, structures};

/// The masking of one request.
pub(crate) struct RequestMasker<'a> {
    pub(super) masker: &'a Masker,
    /// Of that request, as it was encoded.
    pub(super) survey: Survey<'a>,
}

impl RequestMasker<'_> {
    pub fn mask(&self, request: &mut ExportTraceServiceRequest) {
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
        let hash = self.masker.key.clone().chain_update(&carrier.span_id).finalize().into_bytes();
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
                *bytes = self.masker.mask(bytes).into();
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

    fn mask_text(&self, text: &mut String) {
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
        mut found: Vec<Range<usize>>,
    ) -> Option<Vec<u8>> {
        found.extend(self.survey.secrets_in(text));
        let Masker { finder, .. } = self.masker;
        finder.replaced_in_attribute(text, key, found, |secret| self.masker.mask(secret))
    }
}
