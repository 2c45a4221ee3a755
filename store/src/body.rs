//! Puts a stored body together again.

use std::iter::Peekable;

use serde_json::Value;
use swarm_model::{Body, Head};

use crate::json;
use crate::pieces::{Form, hole};

pub(crate) fn read<'a>(
    stored: &str,
    head: &Head<&str>,
    pieces: impl Iterator<Item = (Form, &'a str)>,
) -> serde_json::Result<Body> {
    let (json, mut set_aside) = fill(stored, head, pieces.peekable());
    let mut body: Body = serde_json::from_str(&json)?;
    if !set_aside.is_empty() {
        let of_events = body.events.iter_mut().map(|event| &mut event.attributes);
        let of_links = body.links.iter_mut().map(|link| &mut link.attributes);
        for attributes in [&mut body.attributes].into_iter().chain(of_events).chain(of_links) {
            attributes.values_mut().for_each(|value| put_back(value, &mut set_aside));
        }
    }
    Ok(body)
}

/// Fills the holes. A string that holds JSON would be escaped only to be unescaped again, so it is
/// set aside. In its place goes a number that no attribute can hold: its position, inverted.
fn fill<'a>(
    stored: &str,
    head: &Head<&str>,
    mut pieces: Peekable<impl Iterator<Item = (Form, &'a str)>>,
) -> (String, Vec<String>) {
    let (mut json, mut set_aside) = (String::with_capacity(2 * stored.len()), Vec::new());
    let mut rest = stored;
    while let Some(at) = rest.bytes().position(|byte| byte < 0x20) {
        json.push_str(&rest[..at]);
        let hole = char::from(rest.as_bytes()[at]);
        rest = &rest[at + 1..];
        let mut count = |count: Option<i64>| json::display(count.unwrap_or_default(), &mut json);
        match hole {
            hole::INPUT_TOKENS => count(head.usage.input_tokens),
            hole::OUTPUT_TOKENS => count(head.usage.output_tokens),
            hole::CACHE_READ_TOKENS => count(head.usage.cache_read_tokens),
            hole::SESSION_ID => json::escape(head.session_id.unwrap_or_default(), &mut json),
            hole::TURN_KEY => json::escape(head.turn_key.unwrap_or_default(), &mut json),
            hole::TOOL_CALL_ID => json::escape(head.tool_call_id.unwrap_or_default(), &mut json),
            _ if pieces.peek().is_some_and(|(form, _)| *form == Form::InnerJson) => {
                // Such a string is nothing but holes, between its quotes.
                let (further_holes, after) = rest.split_once('"').unwrap_or_default();
                let parts = pieces.by_ref().take(1 + further_holes.len()).map(|(_, text)| text);
                json.pop();
                json::display(!(set_aside.len() as u64), &mut json);
                set_aside.push(Vec::from_iter(parts).concat());
                rest = after;
            }
            _ => json.extend(pieces.next().map(|(_, text)| text)),
        }
    }
    json.push_str(rest);
    (json, set_aside)
}

fn put_back(value: &mut Value, set_aside: &mut [String]) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| put_back(item, set_aside)),
        Value::Object(members) => members.values_mut().for_each(|it| put_back(it, set_aside)),
        _ => {
            let position = value.as_u64().and_then(|number| usize::try_from(!number).ok());
            if let Some(text) = position.and_then(|position| set_aside.get_mut(position)) {
                *value = std::mem::take(text).into();
            }
        }
    }
}
