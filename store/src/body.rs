//! Puts a stored body together again.

use std::iter::Peekable;

use serde_json::Value;
use swarm_model::Body;

use crate::json;
use crate::pieces::{Form, HOLE};

pub(crate) fn read<'a>(
    stored: &str,
    pieces: impl Iterator<Item = (Form, &'a str)>,
) -> serde_json::Result<Body> {
    let (json, mut set_aside) = fill(stored, pieces.peekable());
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
    mut pieces: Peekable<impl Iterator<Item = (Form, &'a str)>>,
) -> (String, Vec<String>) {
    let (mut json, mut set_aside) = (String::with_capacity(2 * stored.len()), Vec::new());
    let mut rest = stored;
    while let Some((before, after)) = rest.split_once(HOLE) {
        json.push_str(before);
        rest = after;
        if pieces.peek().is_some_and(|(form, _)| *form == Form::InnerJson) {
            // Such a string is nothing but holes, between its quotes.
            let (further_holes, after) = rest.split_once('"').unwrap_or_default();
            let parts = pieces.by_ref().take(1 + further_holes.len()).map(|(_, text)| text);
            json.pop();
            json::display(!(set_aside.len() as u64), &mut json);
            set_aside.push(Vec::from_iter(parts).concat());
            rest = after;
        } else {
            json.extend(pieces.next().map(|(_, text)| text));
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
