//! A whole span.

use serde::{Deserialize, Serialize};

use crate::messages::{self, Payload};
use crate::{Body, Head, Source, Status, json, log, producers, verdict};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    #[serde(flatten)]
    pub head: Head,
    pub body: Body,
}

impl Span {
    /// Joins the copies of one span, to the same result in whatever order they come.
    pub fn merge(mut copies: Vec<Self>) -> Option<Self> {
        if copies.len() <= 1 {
            return copies.pop();
        }
        let text = |span: &Self| serde_json::to_string(&span.body).unwrap_or_default();
        copies.sort_by(|left, right| {
            let by_head = left.head.borrowed().precedence(&right.head.borrowed());
            by_head.then_with(|| text(left).cmp(&text(right)))
        });
        let head = Head::merge(copies.iter().map(|copy| copy.head.borrowed()))?.owned();
        for earlier in copies.iter_mut().filter(|copy| copy.head.is_revised_by(&head)) {
            earlier.body.forget_outcome();
        }
        let logs = copies.iter_mut().filter(|copy| copy.head.source == Source::Log);
        let mut logged = Vec::from_iter(logs.flat_map(|copy| copy.body.events.drain(..)));
        log::put_in_order(&mut logged);
        let bodies = copies.into_iter().map(|copy| copy.body);
        let body = bodies.chain([Body { events: logged, ..Body::default() }]).reduce(
            |mut best, next| {
                best.fill_from(next);
                best
            },
        )?;
        Some(Self { head, body })
    }

    /// A model call's prompt, a tool's arguments, or whatever else the span was given.
    pub fn input(&self) -> Option<Payload> {
        messages::input(self)
    }

    pub fn output(&self) -> Option<Payload> {
        messages::output(self)
    }

    /// Whether the sender cut some of the input or the output short, or left it out.
    pub fn lacks_text(&self) -> bool {
        messages::lacks_text(self)
    }

    /// Why a model stopped writing, in its provider's words.
    pub fn finish_reason(&self) -> Option<&str> {
        crate::finish::reason_in(&self.body.attributes)
    }

    /// What went wrong, in the producer's words.
    pub fn error(&self) -> Option<String> {
        self.body.error().map(str::to_owned).or_else(|| {
            let mut keys = producers::every(|producer| producer.error_keys);
            let error = keys.find_map(|key| self.body.attributes.get(*key));
            Some(verdict::message_in(&json::parsed(error.or_else(|| self.logged_error())?)))
        })
    }

    fn logged_error(&self) -> Option<&serde_json::Value> {
        let logged = self.body.events.iter().filter(|event| event.is_logged());
        let mut errors = logged.filter_map(|it| it.field("error.message").or(it.field("error")));
        errors.next().filter(|_| self.head.status == Status::Error)
    }
}
