//! A head that the tables have filled, for a producer to correct.

use super::fields::{Field, Found, number, text};
use crate::finish::Finish;
use crate::wire::{self, Value};
use crate::{Head, Kind, Role, Status};

pub(crate) struct Draft<'s, 'a> {
    pub head: Head<&'a str>,
    /// The agent that the span names. It becomes the bot, unless the resource names one.
    pub agent: Option<&'a str>,
    /// If not, the kind is guessed from the other fields.
    pub(super) is_kind_known: bool,
    span: &'s wire::Span<'a>,
}

impl<'s, 'a> Draft<'s, 'a> {
    pub(super) fn new(
        head: Head<&'a str>,
        span: &'s wire::Span<'a>,
        found: &Found<'_, 'a>,
    ) -> Self {
        let mut draft =
            Self { head, agent: found.text(Field::Agent), is_kind_known: found.states_kind, span };
        draft.apply_finish_reason(found.finish_reason());
        draft
    }

    /// Marks a reply that was cut short, filtered or broken off.
    pub fn apply_finish_reason(&mut self, reason: Option<&str>) {
        match reason.and_then(Finish::of) {
            Some(Finish::TokenLimit) => self.head.is_cut = true,
            Some(Finish::Filtered | Finish::Broken) => self.head.status = Status::Error,
            None => {}
        }
    }

    pub fn set_kind(&mut self, kind: Kind) {
        (self.head.kind, self.is_kind_known) = (kind, true);
    }

    /// Gives the span a fixed part, in which its agent's and its model's names mean nothing.
    pub fn cast_as(&mut self, role: Role, kind: Kind) {
        self.set_kind(kind);
        (self.head.role, self.head.model, self.agent) = (Some(role), None, None);
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        text(self.get(key)?)
    }

    /// The text of the first of these keys that has any.
    pub fn first_text(&self, keys: &[&str]) -> Option<&'a str> {
        keys.iter().find_map(|key| self.text(key))
    }

    /// Every attribute that is a text.
    pub fn texts(&self) -> impl Iterator<Item = &'a str> {
        self.span.attributes.iter().filter_map(|(_, value)| text(value))
    }

    pub fn number(&self, key: &str) -> Option<f64> {
        number(self.get(key)?)
    }

    pub fn count(&self, key: &str) -> Option<i64> {
        self.number(key).map(|number| number as i64)
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        match self.get(key)? {
            Value::Bool(flag) => Some(*flag),
            other => text(other)?.parse().ok(),
        }
    }

    pub fn event_text(&self, event: &str, key: &str) -> Option<&'a str> {
        text(self.in_event(event, key)?)
    }

    pub fn event_count(&self, event: &str, key: &str) -> Option<i64> {
        number(self.in_event(event, key)?).map(|number| number as i64)
    }

    fn in_event(&self, name: &str, wanted: &str) -> Option<&'s Value<'a>> {
        let event = self.span.events.iter().find(|event| event.name == name)?;
        event.attributes.iter().rfind(|(key, _)| *key == wanted).map(|(_, value)| value)
    }

    fn get(&self, wanted: &str) -> Option<&'s Value<'a>> {
        self.span.attributes.iter().rfind(|(key, _)| *key == wanted).map(|(_, value)| value)
    }
}
