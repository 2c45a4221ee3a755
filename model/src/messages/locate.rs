//! Finds a span's input and output among its attributes and events.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::Value;

use super::{Message, Payload, parse};
use crate::producers::{self, Producer, TextKeys};
use crate::{Attributes, Body, Kind, Role, Span, json, log, text};

/// The input or the output.
#[derive(Clone, Copy)]
struct Side {
    keys: fn(&Producer) -> &TextKeys,
    /// Who speaks when a message does not say.
    role: &'static str,
}

const INPUT: Side = Side { keys: |producer| &producer.input, role: "user" };
const OUTPUT: Side = Side { keys: |producer| &producer.output, role: "assistant" };

pub(crate) fn input(span: &Span) -> Option<Payload> {
    let mut input = INPUT.read(span)?;
    let instructions = attribute(&span.body, "gen_ai.system_instructions");
    if let (Payload::Messages(messages), Some(instructions)) = (&mut input, instructions) {
        let parts = parse::parts(json::parsed(instructions));
        if !parts.is_empty() {
            messages.insert(0, Message { role: "system".into(), parts });
        }
    }
    Some(input)
}

pub(crate) fn output(span: &Span) -> Option<Payload> {
    OUTPUT.read(span)
}

/// Whether the sender cut some of the span's text short, or left it out.
pub(crate) fn lacks_text(span: &Span) -> bool {
    // An SDK's limit on attributes drops some of a long prompt's messages, and leaves the others.
    let may_be_text =
        || span.head.kind == Kind::Llm || span.head.is_work() && input(span).is_none();
    if span.body.dropped_attributes > 0 && may_be_text() {
        return true;
    }
    [INPUT, OUTPUT].into_iter().any(|side| {
        let mut as_sent = side.attributes(&span.body, |keys| keys.messages);
        as_sent.any(|value| value.as_str().is_some_and(json::is_cut_short))
            || side.value(&span.body).is_some_and(|value| is_placeholder(&value))
            || side.read(span).is_some_and(|said| said.texts().any(|it| text::holds_cut_mark(&it)))
    })
}

impl Side {
    fn read(self, span: &Span) -> Option<Payload> {
        // The search below tries the keys of every producer, which is slow for a span with no text.
        if !span.head.has_content {
            return None;
        }
        let body = &span.body;
        let value = || self.value(body).filter(|value| !is_placeholder(value));
        let as_text = |value: String| Payload::Text(json::with_letters(&value).into_owned());
        let as_conversation = |value: &str| {
            let messages = json::container(value).filter(parse::is_only_messages)?;
            Some(Payload::Messages(parse::conversation(messages, self.role)))
        };
        match span.head.kind {
            _ if matches!(
                span.head.role,
                Some(Role::Turn | Role::Session | Role::Bookkeeping | Role::Marker | Role::Denial)
            ) =>
            {
                None
            }
            Kind::Tool => {
                let said = value().or_else(|| self.in_tool_event(body));
                let said = said.or_else(|| self.in_tool_messages(body))?;
                Some(as_text(self.unwrapped(body, said)))
            }
            Kind::Llm => self.messages(body).map(Payload::Messages).or_else(|| {
                let value = value()?;
                let messages = json::container(&value).map(|it| parse::conversation(it, self.role));
                Some(messages.filter(|it| !it.is_empty()).map_or(as_text(value), Payload::Messages))
            }),
            // The value of an agent or a graph is its state, which may be nothing but messages.
            _ => {
                let value = value();
                let state = value.as_deref().and_then(as_conversation);
                state.or_else(|| self.messages(body).map(Payload::Messages)).or(value.map(as_text))
            }
        }
    }

    fn every<T: 'static>(
        self,
        list: fn(&'static TextKeys) -> &'static [T],
    ) -> impl Iterator<Item = &'static T> {
        producers::every(move |producer| list((self.keys)(producer)))
    }

    fn attributes(
        self,
        body: &Body,
        keys: fn(&'static TextKeys) -> &'static [&'static str],
    ) -> impl Iterator<Item = &Value> {
        self.every(keys).filter_map(|key| attribute(body, key))
    }

    fn messages(self, body: &Body) -> Option<Vec<Message>> {
        let assembled = producers::ALL.iter().filter_map(|it| ((self.keys)(it).assemble)(body));
        let whole = self.attributes(body, |keys| keys.messages).map(json::parsed);
        let prefixes = self.every(|keys| keys.flattened);
        let flattened = prefixes.map(|prefix| unflatten(&body.attributes, prefix));
        let events = std::iter::once_with(|| self.event_messages(body));
        let found = assembled.chain(whole).chain(flattened).chain(events);
        found.map(|value| parse::conversation(value, self.role)).find(|it| !it.is_empty())
    }

    fn value(self, body: &Body) -> Option<String> {
        let spread = |prefix: &&str| {
            let members = body.attributes.iter().filter_map(|(key, value)| {
                Some((key.strip_prefix(prefix)?.to_owned(), value.clone()))
            });
            let object = Attributes::from_iter(members);
            (!object.is_empty()).then(|| Value::Object(object).to_string())
        };
        let whole = self.attributes(body, |keys| keys.values).next().map(json::plain);
        whole
            .or_else(|| self.every(|keys| keys.spread).find_map(spread))
            .or_else(|| self.in_log_record(body))
    }

    fn in_log_record(self, body: &Body) -> Option<String> {
        body.events.iter().find_map(|event| {
            let mut keys =
                self.every(|keys| keys.logged).filter(|(name, _)| event.is_logged_as(name));
            keys.find_map(|(_, key)| event.field(key)).map(json::plain)
        })
    }

    fn in_tool_event(self, body: &Body) -> Option<String> {
        self.every(|keys| keys.tool_events).find_map(|(name, key)| {
            let event = body.events.iter().find(|event| event.name == *name)?;
            event.attributes.get(*key).map(json::plain)
        })
    }

    /// Some producers put a tool's arguments or result, just as they are, where messages belong.
    fn in_tool_messages(self, body: &Body) -> Option<String> {
        match self.messages(body) {
            Some(messages) => parse::tool_text(messages),
            None => self.attributes(body, |keys| keys.messages).next().map(json::plain),
        }
    }

    fn unwrapped(self, body: &Body, sent: String) -> String {
        let inner = producers::ALL.iter().fold(sent, |sent, producer| {
            let inner = ((self.keys)(producer).unwrap)(&body.attributes, &sent);
            inner.as_ref().map_or(sent, json::plain)
        });
        parse::text_if_blocks(inner)
    }

    fn event_messages(self, body: &Body) -> Value {
        let messages = body.events.iter().filter_map(|event| {
            let (_, role) = self.every(|keys| keys.events).find(|(name, _)| *name == event.name)?;
            let mut message = message_of_event(&fields_of(&event.attributes));
            message.entry("role").or_insert_with(|| (*role).into());
            Some(Value::Object(message))
        });
        messages.collect()
    }
}

/// A log record's body is its message's content, or else holds more of its fields.
fn fields_of(attributes: &Attributes) -> Cow<'_, Attributes> {
    if !attributes.contains_key(log::BODY) {
        return Cow::Borrowed(attributes);
    }
    let mut fields = attributes.clone();
    match fields.shift_remove(log::BODY).unwrap_or_default() {
        Value::Null => {}
        Value::Object(members) => fields.extend(members),
        content => _ = fields.insert("content".into(), content),
    }
    Cow::Owned(fields)
}

/// An event's attributes are the fields of its message, unless one of them holds all of it.
fn message_of_event(fields: &Attributes) -> Attributes {
    let sent = ["content", "message"].iter().find_map(|key| fields.get(*key));
    let sent = sent.unwrap_or(&Value::Null);
    let has_role = |it: &Attributes| {
        let wrapped = it.get("message").and_then(|message| message.get("role"));
        it.get("role").or(wrapped).is_some()
    };
    let content = match json::parsed(sent) {
        Value::Object(whole) if has_role(&whole) => return whole,
        Value::Object(_) if fields.get("message").is_some_and(Value::is_object) => {
            return fields.clone();
        }
        Value::Array(parts) if parts.iter().all(Value::is_object) => Value::Array(parts),
        // Any other JSON is what somebody said.
        _ => sent.clone(),
    };
    let mut message = fields.clone();
    message.remove("message");
    message.insert("content".into(), content);
    message
}

fn is_placeholder(value: &str) -> bool {
    producers::every(|producer| producer.placeholders).any(|placeholder| *placeholder == value)
}

/// An attribute of the span, or else of one of its events.
fn attribute<'a>(body: &'a Body, key: &str) -> Option<&'a Value> {
    let in_event = || body.events.iter().find_map(|event| event.field(key));
    body.attributes.get(key).or_else(in_event).filter(|value| !value.is_null())
}

/// Rebuilds the value that was flattened into keys such as `<prefix>0.message.role`.
fn unflatten(attributes: &Attributes, prefix: &str) -> Value {
    const MAX_DEPTH: usize = 12;
    let under_prefix = attributes.iter().filter_map(|(key, value)| {
        Some((Vec::from_iter(key.strip_prefix(prefix)?.splitn(MAX_DEPTH, '.')), value))
    });
    nest(
        &Vec::from_iter(under_prefix)
            .iter()
            .map(|(path, value)| (&path[..], *value))
            .collect::<Vec<_>>(),
    )
}

fn nest(leaves: &[(&[&str], &Value)]) -> Value {
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for &(path, value) in leaves {
        let Some((&name, rest)) = path.split_first() else { return value.clone() };
        members.entry((name.parse::<usize>().ok(), name)).or_default().push((rest, value));
    }
    if members.keys().all(|(position, _)| position.is_some()) {
        return members.values().map(|leaves| nest(leaves)).collect();
    }
    members.iter().map(|((_, name), leaves)| (*name, nest(leaves))).collect()
}
