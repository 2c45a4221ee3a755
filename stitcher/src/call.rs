//! A call that passes work to another bot.

use bitcode::{Decode, Encode};
use serde::{Deserialize, Serialize};
use swarm_model::time::Nanos;
use swarm_model::{SpanId, bot, named_enum};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{Cause, Text, Turn, TurnId};

named_enum! {
    /// How the receiving turn is known, strongest first.
    #[derive(Encode, Decode)]
    Link {
        Context = "context",
        Token = "token",
        Content = "content",
        Timing = "timing",
        Ambiguous = "ambiguous",
        None = "none",
    }
}

named_enum! {
    /// What the sender saw.
    #[derive(Encode, Decode)]
    Outcome {
        Answered = "answered",
        Failed = "failed",
        TimedOut = "timed_out",
        /// It did not wait.
        Sent = "sent",
        Unknown = "unknown",
    }
}

impl Outcome {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut)
    }
}

/// The sender's side of a handoff.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct Call {
    pub call_span_id: SpanId,
    pub from_turn_id: TurnId,
    pub from_bot: String,
    pub to_bot: Option<String>,
    pub tool_name: Option<String>,
    pub tool_call_id: Option<String>,
    pub start_time: Nanos,
    /// Unknown while the sender is still waiting.
    pub end_time: Option<Nanos>,
    pub time_estimated: bool,
    pub message: Option<Text>,
    /// The answer, or the error.
    pub reply: Option<Text>,
    pub outcome: Outcome,
    /// Until the sender's turn has ended, the call's text may be yet to come.
    pub from_turn_ended: bool,
    pub link: Link,
    pub evidence: String,
}

/// A call, and the turn that it caused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handoff {
    #[serde(flatten)]
    pub call: Call,
    pub to_turn_id: Option<TurnId>,
}

impl Call {
    pub fn duration(&self) -> Option<Nanos> {
        Some(self.end_time.filter(|_| !self.time_estimated)? - self.start_time)
    }

    pub fn has_failed(&self) -> bool {
        self.outcome.is_failure()
    }

    /// Whether a turn can be of the receiver that the call names.
    pub(crate) fn may_go_to(&self, turn: &Turn) -> bool {
        self.to_bot.as_ref().is_none_or(|name| bot::answers_to(&turn.bot, turn.verified, name))
    }

    /// When the call ended, if that was because the receiver's turn did.
    pub(crate) fn awaited_end(&self) -> Option<Nanos> {
        self.end_time.filter(|_| !matches!(self.outcome, Outcome::Sent | Outcome::TimedOut))
    }

    pub(crate) fn as_cause(&self, link: Option<Link>) -> Cause {
        Cause { turn_id: self.from_turn_id, span_id: self.call_span_id, link, takes_over: false }
    }
}

/// All that the stitcher has concluded about a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct CallFacts {
    pub call: Call,
    pub kind: CallKind,
    /// Which of its span's messages this is, since one span may pass on several.
    pub part: u16,
    pub is_one_of_several: bool,
    /// The id that the sender's turn would have, where another turn wanted that id too.
    pub contested_turn_id: Option<SpanId>,
    /// The id under which it left work to be done later.
    pub ticket: Option<String>,
    /// Some of the masked secrets in all that it sent and in its whole reply.
    pub masks: Vec<String>,
    /// The number of its first record, where the sender is verified.
    pub arrival: Option<u64>,
    /// Whether a turn names it as its cause, which leaves nothing to infer.
    pub is_claimed: bool,
    pub inferred_turn: Option<TurnId>,
}

/// Why a span is kept as a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub enum CallKind {
    /// Its tool is known to pass work on.
    Known,
    /// A turn of its trace hangs under it.
    Caller,
    /// Its tool was found to pass work on, by what was said and when.
    Discovered(Discovery),
    /// It is the span of an agent that may have run elsewhere. It is no handoff by itself.
    StandIn,
    /// It only left a ticket, so that the turn which brings its result can find it. Where the
    /// ticket is a routine's id, its message is that routine's name.
    Background,
}

/// What inference learned about a call of a tool that was not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct Discovery {
    /// Which of the texts in its arguments was the message.
    pub phrase: u16,
    pub waited: bool,
}

/// The sender's turn, the span, and the part.
pub type CallId = (TurnId, SpanId, u16);

impl CallFacts {
    /// The part of a [`CallKind::Background`] call, which must differ from a handoff's in its span.
    pub(crate) const BACKGROUND_PART: u16 = u16::MAX;

    pub fn id(&self) -> CallId {
        (self.call.from_turn_id, self.call.call_span_id, self.part)
    }

    /// Whether its receiver can only be inferred. A discovered call is inferred from its sketch.
    pub fn is_left_to_inference(&self) -> bool {
        matches!(self.kind, CallKind::Known | CallKind::StandIn) && !self.is_claimed
    }

    pub fn is_discovered(&self) -> bool {
        matches!(self.kind, CallKind::Discovered(_))
    }

    /// The names by which a turn can claim it.
    pub fn names(&self) -> [Option<CallName>; 3] {
        let (bot, ticket) = (&self.call.from_bot, self.ticket.as_deref());
        let call_id = self.call.tool_call_id.as_deref().filter(|_| !self.is_discovered());
        [
            call_id.map(|id| CallName::within_bot(bot, id)),
            ticket.map(|id| CallName::within_bot(bot, id)),
            ticket.map(CallName::within_team),
        ]
    }

    /// Whether its message or its reply may be only an excerpt.
    pub fn has_excerpt(&self) -> bool {
        self.call.message.iter().chain(&self.call.reply).any(Text::may_be_excerpt)
    }

    pub fn keep_only_excerpts(&mut self) {
        self.call.message.iter_mut().chain(&mut self.call.reply).for_each(Text::keep_only_excerpt);
    }

    /// Marks it as claimed or as free again, and forgets what was inferred for it.
    pub fn set_claimed(&mut self, is_claimed: bool) {
        (self.is_claimed, self.inferred_turn) = (is_claimed, None);
        (self.call.link, self.call.evidence) = (Link::None, String::new());
    }
}

/// A hash of what a turn's claim and the call that it names have in common.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Encode, Decode,
)]
pub struct CallName(pub u64);

impl CallName {
    pub(crate) fn within_bot(bot: &str, id: &str) -> Self {
        Self(xxh3_64_with_seed(id.as_bytes(), xxh3_64(bot.as_bytes())))
    }

    pub(crate) fn within_team(ticket: &str) -> Self {
        Self(xxh3_64(ticket.as_bytes()))
    }
}
