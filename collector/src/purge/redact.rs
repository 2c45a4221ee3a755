//! Replaces some text in spans, and leaves the rest of them as it was.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::trace::v1::Span;
use serde::de::IgnoredAny;
use serde_json::Value;
use swarm_model::{log, terms};
use swarm_store::Needle;

const REPLACEMENT: &str = "[redacted]";

/// Its function gives what to look for in a text, or nothing if that cannot be there.
pub(super) struct Redactor<'a, 'n>(pub &'a dyn Fn(&[u8]) -> Option<&'n Needle>);

impl Redactor<'_, '_> {
    pub fn request(
        &self,
        request: &mut ExportTraceServiceRequest,
        is_chosen: impl Fn(&Span) -> bool,
    ) {
        for group in &mut request.resource_spans {
            if !group.scope_spans.iter().flat_map(|group| &group.spans).any(&is_chosen) {
                continue;
            }
            group.resource.iter_mut().for_each(|it| self.attributes(&mut it.attributes));
            for group in &mut group.scope_spans {
                self.text(&mut group.schema_url);
                if let Some(scope) = &mut group.scope {
                    [&mut scope.name, &mut scope.version].into_iter().for_each(|it| self.text(it));
                    self.attributes(&mut scope.attributes);
                }
                group
                    .spans
                    .iter_mut()
                    .filter(|span| is_chosen(span))
                    .for_each(|span| self.span(span));
            }
        }
    }

    fn span(&self, span: &mut Span) {
        let message = span.status.iter_mut().map(|status| &mut status.message);
        let of_events = span.events.iter_mut().map(|it| (&mut it.name, &mut it.attributes));
        let of_links = span.links.iter_mut().map(|it| (&mut it.trace_state, &mut it.attributes));
        message.chain([&mut span.trace_state]).for_each(|text| self.text(text));
        for (text, attributes) in
            of_events.chain(of_links).chain([(&mut span.name, &mut span.attributes)])
        {
            self.text(text);
            self.attributes(attributes);
        }
    }

    fn attributes(&self, attributes: &mut [KeyValue]) {
        for KeyValue { key, value, .. } in attributes {
            self.text(key);
            let is_count = |it: &AnyValue| {
                matches!(it.value, Some(Any::IntValue(_) | Any::DoubleValue(_)))
                    && terms::is_count(key)
            };
            value.iter_mut().filter(|it| !is_count(it)).for_each(|value| self.value(value));
        }
    }

    fn value(&self, AnyValue { value }: &mut AnyValue) {
        let digits = match value {
            Some(Any::StringValue(text)) => return self.text(text),
            Some(Any::BytesValue(bytes)) => {
                if let Some(needle) = self.0(bytes) {
                    *bytes = needle.replace_in_bytes(bytes, REPLACEMENT);
                }
                return;
            }
            Some(Any::ArrayValue(list)) => {
                return list.values.iter_mut().for_each(|it| self.value(it));
            }
            Some(Any::KvlistValue(map)) => return self.attributes(&mut map.values),
            Some(Any::IntValue(number)) => number.to_string(),
            Some(Any::DoubleValue(number)) => Value::from(*number).to_string(),
            _ => return,
        };
        if self.needle_in(&digits).is_some() {
            *value = Some(Any::StringValue(REPLACEMENT.into()));
        }
    }

    /// Text that is JSON stays JSON, or the messages in it could no longer be read.
    fn text(&self, text: &mut String) {
        let Some(needle) = self.needle_in(text).filter(|_| !log::is_carriers(text)) else { return };
        let mut replaced = needle.replace_in(text, REPLACEMENT);
        if text.trim_start().starts_with(['[', '{'])
            && serde_json::from_str::<IgnoredAny>(&replaced).is_err()
            && let Ok(mut json) = serde_json::from_str(text)
        {
            self.json(&mut json);
            // Text that runs across several values must go too, whatever that breaks.
            replaced = needle.replace_in(&json.to_string(), REPLACEMENT);
        }
        *text = replaced;
    }

    fn needle_in(&self, text: &str) -> Option<&Needle> {
        self.0(text.as_bytes()).filter(|needle| needle.is_in(text))
    }

    fn json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Number(number) if self.needle_in(&number.to_string()).is_some() => {
                *value = REPLACEMENT.into()
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(members) => members.values_mut().for_each(|member| self.json(member)),
            _ => {}
        }
    }
}
