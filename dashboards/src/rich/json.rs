//! JSON as fields that fold. A string that holds JSON is opened too.

use maud::{Markup, html};
use serde_json::Value;
use swarm_model::Attributes;
use swarm_model::json::is_container;
use swarm_model::messages::plain;
use swarm_model::text::{counted, inert, one_line};

use crate::parts::{MAX_TEXT_BYTES, prose};

/// What is nested deeper is shown as text.
const MAX_DEPTH: usize = 16;
/// Values start open down to this depth, unless they have more members than `OPEN_MEMBERS`.
const OPEN_DEPTH: usize = 2;
const OPEN_MEMBERS: usize = 12;
const PREVIEW_WIDTH: usize = 60;

pub fn draw(text: &str) -> Markup {
    held_in(text).map_or_else(|| prose(text), |value| contents(&value, 0))
}

pub fn fields(object: &Attributes) -> Markup {
    html! { div.text.data { @for (name, value) in object { (member(name, value, 1)) } } }
}

/// JSON that was cut short stays text, so that the cut can be seen. So does JSON that repeats a
/// field's name, since parsing keeps only the last.
pub fn held_in(text: &str) -> Option<Value> {
    let may_be_json = is_container(text) && text.len() <= MAX_TEXT_BYTES;
    let value = may_be_json.then(|| serde_json::from_str(text).ok()).flatten()?;
    (fields_in(&value) == colons_outside_strings(text)).then_some(value)
}

fn fields_in(value: &Value) -> usize {
    match value {
        Value::Object(object) => object.len() + object.values().map(fields_in).sum::<usize>(),
        Value::Array(items) => items.iter().map(fields_in).sum(),
        _ => 0,
    }
}

fn colons_outside_strings(json: &str) -> usize {
    let (mut bytes, mut is_in_string, mut colons) = (json.bytes(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_in_string = !is_in_string,
            b':' if !is_in_string => colons += 1,
            _ => {}
        }
    }
    colons
}

fn contents(value: &Value, depth: usize) -> Markup {
    html! {
        @match value {
            Value::Object(object) if !object.is_empty() => {
                @for (name, value) in object { (member(name, value, depth + 1)) }
            },
            Value::Array(items) if !items.is_empty() => {
                @for (position, item) in items.iter().enumerate() { (member(&position.to_string(), item, depth + 1)) }
            },
            _ => (prose(&plain(value))),
        }
    }
}

fn member(name: &str, value: &Value, depth: usize) -> Markup {
    let held = value.as_str().and_then(held_in);
    let inner = held.as_ref().unwrap_or(value);
    let (members, noun) = match inner {
        Value::Object(object) => (object.len(), "field"),
        Value::Array(items) => (items.len(), "item"),
        _ => (0, ""),
    };
    let name = html! { span.field { (inert(name)) } " " };
    html! {
        @if members == 0 || depth > MAX_DEPTH {
            div.member { (name) span { (prose(&plain(value))) } }
        } @else {
            details.nested open[depth <= OPEN_DEPTH && members <= OPEN_MEMBERS] {
                summary {
                    (name)
                    span.faint { (counted(members as i64, noun)) @if held.is_some() { ", in a string" } " " }
                    span.faint.preview { (one_line(&inner.to_string(), PREVIEW_WIDTH)) }
                }
                (contents(inner, depth))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_in_a_string_folds_too() {
        let drawn = draw(r#"{"output": "{\"<ok>\": true}"}"#).into_string();
        assert!(drawn.contains("1 field, in a string"), "{drawn}");
        assert!(drawn.contains(r#"<span class="field">&lt;ok&gt;</span> <span>true"#), "{drawn}");
    }

    #[test]
    fn a_field_that_is_given_twice_is_not_hidden() {
        assert!(draw(r#"[{"a": "first", "a": "second"}]"#).into_string().contains("first"));
    }

    #[test]
    fn json_that_was_cut_is_shown_as_it_came() {
        assert_eq!(draw("[1, 2, 3").into_string(), "[1, 2, 3");
    }
}
