//! What the index holds: turns and handoff calls, in order of start.

use std::ops::{Range, RangeInclusive};

use bitcode::{Decode, Encode};
use serde::{Deserialize, Serialize};
use swarm_model::Kind;
use swarm_model::hermes::HandoffToken;
use swarm_model::time::{HOUR, Nanos};
use swarm_stitcher::{Call, Claim, Form, Group, Link, Merged, Text, Turn, TurnId};

use crate::Revision;
use crate::members::{self, Member};

/// How far from its start the spans of a turn that stands alone may lie.
pub(crate) const USUAL_REACH: Nanos = HOUR;

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) enum Row {
    Turn(Box<StoredTurn>),
    Call(Box<StoredCall>),
}

/// A row's start, its span's id and, for a call, its turn's id. No two rows have one place.
pub(crate) type Place = (Nanos, i64, i64);

/// A turn as it is kept: with excerpts of its texts, and the records of its spans.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct StoredTurn {
    pub turn: Turn,
    pub tree_id: TurnId,
    pub revision: Revision,
    /// Whether parent ids give its cause.
    pub(crate) is_nested: bool,
    /// Whether the trace id of one of its spans is still a guess.
    pub(crate) has_guess: bool,
    /// Unless its model calls are just its `llm` spans, each of its bot.
    pub(crate) is_unusual: bool,
    /// How far its spans reach before its start, and after its end.
    pub(crate) overhang: (Nanos, Nanos),
    pub(crate) packed_members: Vec<u8>,
}

/// A call, with its link and evidence as they were inferred.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) struct StoredCall {
    pub call: Call,
    pub inferred_turn: Option<TurnId>,
    /// Whether a turn names it as its cause, which leaves nothing to infer.
    pub is_claimed: bool,
}

impl Row {
    pub fn turn(&self) -> Option<&StoredTurn> {
        if let Self::Turn(stored) = self { Some(stored) } else { None }
    }

    pub fn call(&self) -> Option<&StoredCall> {
        if let Self::Call(stored) = self { Some(stored) } else { None }
    }

    pub fn place(&self) -> Place {
        match self {
            Self::Turn(stored) => stored.place(),
            Self::Call(stored) => stored.place(),
        }
    }

    /// Its session id, if that holds a handoff token, and the token.
    pub fn token_session_mut(&mut self) -> Option<(&mut String, &HandoffToken)> {
        let Self::Turn(stored) = self else { return None };
        let Some(Claim::Token(token)) = &stored.turn.claim else { return None };
        Some((stored.turn.session_id.as_mut()?, token))
    }

    /// Its start, and its end if it has one.
    pub fn times_mut(&mut self) -> (&mut Nanos, Option<&mut Nanos>) {
        match self {
            Self::Turn(it) => (&mut it.turn.start_time, Some(&mut it.turn.end_time)),
            Self::Call(it) => (&mut it.call.start_time, it.call.end_time.as_mut()),
        }
    }
}

impl StoredTurn {
    /// A root, until its tree is settled.
    pub(crate) fn new(
        mut turn: Turn,
        group: &Group<'_, '_>,
        packed_members: Vec<u8>,
        revision: Revision,
    ) -> Self {
        [&mut turn.message, &mut turn.reply].into_iter().flatten().for_each(Text::cut);
        let heads = || group.members.iter().map(|(span, _)| &span.head);
        let is_usual = |(span, is_model_call): &(&Merged<'_>, bool)| match span.head.kind {
            Kind::Llm => *is_model_call && span.head.bot == turn.bot,
            _ => !is_model_call,
        };
        Self {
            tree_id: turn.turn_id,
            revision,
            is_nested: turn.cause.is_some(),
            has_guess: heads().any(|head| head.trace_id_guessed),
            is_unusual: !group.members.iter().all(is_usual),
            overhang: (
                heads().map(|head| turn.start_time - head.start()).fold(0, Nanos::max),
                heads().map(|head| head.end() - turn.end_time).fold(0, Nanos::max),
            ),
            packed_members,
            turn,
        }
    }

    /// In order of start.
    pub fn members(&self) -> Vec<Member> {
        members::decode(&self.packed_members)
    }

    pub(crate) fn place(&self) -> Place {
        (self.turn.start_time, self.turn.turn_id.0.cast_signed(), 0)
    }

    /// From the first to the last instant of its spans.
    pub(crate) fn active(&self) -> RangeInclusive<Nanos> {
        self.turn.start_time - self.overhang.0..=self.turn.end_time + self.overhang.1
    }

    pub(crate) fn was_active(&self, period: &Range<Nanos>) -> bool {
        *self.active().end() >= period.start && *self.active().start() < period.end
    }

    pub(crate) fn is_denial(&self) -> bool {
        self.turn.form == Form::Denial
    }

    /// Whether only the spans near it in time can change it.
    pub(crate) fn stands_alone(&self) -> bool {
        matches!(self.turn.form, Form::Hermes | Form::Derived) && !self.turn.time_estimated
    }

    /// Whether its cause, if it has any, is left to inference.
    pub(crate) fn is_uncaused(&self) -> bool {
        let is_inferred = |link| matches!(link, Some(Link::Content | Link::Timing));
        !matches!(self.turn.claim, Some(Claim::Token(_)))
            && !self.is_nested
            && !self.is_denial()
            && self.turn.cause.is_none_or(|cause| is_inferred(cause.link))
    }
}

impl StoredCall {
    pub fn new(mut call: Call) -> Self {
        [&mut call.message, &mut call.reply].into_iter().flatten().for_each(Text::cut);
        Self { call, inferred_turn: None, is_claimed: false }
    }

    pub fn place(&self) -> Place {
        let Call { start_time, call_span_id, from_turn_id, .. } = self.call;
        (start_time, call_span_id.0.cast_signed(), from_turn_id.0.cast_signed())
    }
}

impl From<StoredTurn> for Row {
    fn from(stored: StoredTurn) -> Self {
        Self::Turn(Box::new(stored))
    }
}

impl From<StoredCall> for Row {
    fn from(stored: StoredCall) -> Self {
        Self::Call(Box::new(stored))
    }
}
