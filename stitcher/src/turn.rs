//! One bot working on one incoming message.

use bitcode::{Decode, Encode};
use serde::{Deserialize, Serialize};
use swarm_model::handoff::HandoffToken;
use swarm_model::time::Nanos;
use swarm_model::{Bill, Head, Prices, Purpose, SpanId, TraceId, Verdict, named_enum};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::findings::{FindingFacts, Site};
use crate::link::{MAX_DELAY, Twin};
use crate::{CallMark, CallName, CallTokens, Link, Text, Totals};

/// The id of the turn's own span, or of its first span if it has none.
pub type TurnId = SpanId;

named_enum! {
    /// What a turn is known by.
    #[derive(Encode, Decode)]
    Form {
        /// A span that its producer makes for each turn of a session.
        Declared = "declared",
        /// An agent span, or the first span of a trace or a service.
        Span = "span",
        /// Its model and tool spans alone.
        Derived = "derived",
        /// Some children of a span that is not its own, such as those of a tool that ran a subagent.
        Enclosed = "enclosed",
        /// The children of a span that has not arrived.
        Awaited = "awaited",
        /// No agent, model or tool is among its spans. They are kept together only to be found.
        Plumbing = "plumbing",
    }
}

named_enum! {
    #[derive(Encode, Decode)]
    TurnStatus {
        Ok = "ok",
        Error = "error",
        /// Its bot was stopped or killed.
        Interrupted = "interrupted",
        /// Still running, or its last spans never came.
        Incomplete = "incomplete",
    }
}

impl TurnStatus {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Error | Self::Interrupted)
    }
}

/// A turn as readers see it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct Turn {
    pub turn_id: TurnId,
    pub trace_id: TraceId,
    pub form: Form,
    pub bot: String,
    /// Whether an ingest token vouches for the bot's name.
    pub verified: bool,
    pub session_id: Option<String>,
    /// Anything but a conversation is work that the bot does for itself, and has no message.
    pub purpose: Purpose,
    /// The name of the routine that it is a run of.
    pub routine: Option<String>,
    pub start_time: Nanos,
    pub end_time: Nanos,
    pub time_estimated: bool,
    pub message: Option<Text>,
    pub reply: Option<Text>,
    /// Whether the sender cut the message or the reply short, or left the prompt out.
    pub lacks_text: bool,
    pub status: TurnStatus,
    #[serde(flatten)]
    pub totals: Totals,
    /// Whether the turn says what caused it. That span may not have arrived.
    pub names_cause: bool,
    pub cause: Option<Cause>,
}

impl Turn {
    pub fn is_complete(&self) -> bool {
        self.status != TurnStatus::Incomplete
    }

    /// Known once the turn has ended, if its times were really measured.
    pub fn duration(&self) -> Option<Nanos> {
        (self.is_complete() && !self.time_estimated).then_some(self.end_time - self.start_time)
    }
}

/// All that the stitcher has concluded about a turn. Its totals are not yet priced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct TurnFacts {
    pub turn: Turn,
    pub bill: Bill,
    /// The id that it would have, where another turn wanted that id too.
    pub contested_id: Option<SpanId>,
    /// The position of its own span among its members.
    pub own_span: Option<u32>,
    pub claim: Option<Claim>,
    pub basis: Option<Basis>,
    /// The process that did the work, where the bot's name is verified.
    pub instance: Option<u64>,
    /// Whether it has not ended, and one of its spans is known to be open.
    pub is_open: bool,
    /// Whether its producer would have told of its end, so that no end means that it is stuck.
    pub expects_end: bool,
    /// Whether the outermost wrapper around its own span failed, if there is one.
    pub wrapper_failed: Option<bool>,
    /// Whether it may be only a client's span for an agent that ran elsewhere.
    pub may_stand_in: bool,
    /// Whether that agent's own turn was found.
    pub is_replaced: bool,
    /// Whether it was read from a transcript.
    pub is_transcribed: bool,
    /// The turn whose work it is only a second record of. Its cause may be another turn, in which
    /// it is nested.
    pub repeat_of: Option<TurnId>,
    /// The model of those of its calls that name none.
    pub model: Option<String>,
    /// What its model calls are known by.
    pub call_marks: Vec<CallMark>,
    /// In order of start. They are kept and restored with the marks.
    pub call_tokens: Vec<CallTokens>,
    /// Where the turn is nothing but one such call, a hash of the service and the span's name.
    pub lone_recorder: Option<u32>,
    /// Some of the masked secrets in its whole message and reply.
    pub masks: Vec<String>,
    pub faults: Vec<Fault>,
    pub findings: Vec<FindingFacts>,
}

impl TurnFacts {
    pub fn priced(&self, prices: &Prices) -> Turn {
        Turn { totals: self.turn.totals.priced(&self.bill, prices), ..self.turn.clone() }
    }

    pub fn is_plumbing(&self) -> bool {
        self.turn.form == Form::Plumbing
    }

    /// Whether it only repeats the work of another turn, and so is shown as part of that one.
    pub fn is_folded(&self) -> bool {
        self.is_replaced || self.repeat_of.is_some()
    }

    /// Whether it is a transcript's turn that lasts so long that a piece of its traces may begin
    /// in a window which does not hold its start.
    pub fn is_long_transcript(&self) -> bool {
        self.is_transcribed && self.turn.end_time - self.turn.start_time > MAX_DELAY
    }

    /// The id that it has unless that is contested.
    pub fn natural_id(&self) -> SpanId {
        self.contested_id.unwrap_or(self.turn.turn_id)
    }

    /// Whether its own spans say that it has ended.
    pub(crate) fn has_ended(&self) -> bool {
        self.turn.is_complete() && !self.is_open
    }

    /// Whether its cause, if it has any, can only be inferred.
    pub fn is_left_to_inference(&self) -> bool {
        !self.is_plumbing()
            && matches!(self.claim, None | Some(Claim::SpanLink(..)))
            && !matches!(self.basis, Some(Basis::Parent | Basis::Claim))
    }

    /// Identifies the conversation in which a later turn may follow this one without naming it.
    pub fn thread(&self) -> Option<u64> {
        if let Some(Claim::Room(room)) = self.claim {
            return Some(room);
        }
        let has_sessions = matches!(self.turn.form, Form::Declared | Form::Derived);
        let session = self.turn.session_id.as_ref().filter(|_| has_sessions)?;
        Some(xxh3_64_with_seed(session.as_bytes(), xxh3_64(self.turn.bot.as_bytes())))
    }

    /// Whether its message or its reply may be only an excerpt.
    pub fn has_excerpt(&self) -> bool {
        self.turn.message.iter().chain(&self.turn.reply).any(Text::may_be_excerpt)
    }

    pub fn keep_only_excerpts(&mut self) {
        self.turn.message.iter_mut().chain(&mut self.turn.reply).for_each(Text::keep_only_excerpt);
    }

    /// Whether it and another turn may be two records of the same work. Only then are the marks of
    /// their calls compared.
    pub fn may_have_twin(&self) -> bool {
        self.lone_recorder.is_some() || self.is_transcribed
    }

    /// Marks are random, and would take a tenth of a store that has no text.
    pub fn drop_marks_unless_needed(&mut self) {
        if !self.may_have_twin() {
            (self.call_marks, self.call_tokens) = Default::default();
        }
    }

    /// Undoes that, from the heads of its model calls.
    pub fn restore_marks<'a>(&mut self, calls: impl Iterator<Item = Head<&'a str>>) {
        for call in calls {
            self.call_marks.extend(CallMark::of(&call, self.turn.form, false));
            self.call_tokens.extend(CallTokens::of(&call));
        }
    }

    pub fn cause(&self) -> Option<(Cause, Basis)> {
        self.turn.cause.zip(self.basis)
    }

    /// The cause that it has, given its twin. What it names or is nested in comes first.
    pub fn cause_with(&self, twin: Option<Twin>) -> Option<(Cause, Basis)> {
        match twin {
            Some(twin) if self.is_left_to_inference() => Some((twin.cause(), Basis::Repeat)),
            _ => self.cause().filter(|(_, basis)| *basis != Basis::Repeat),
        }
    }

    pub fn set_cause(&mut self, cause: Option<(Cause, Basis)>) {
        (self.turn.cause, self.basis) = cause.unzip();
    }
}

/// What a turn itself says about its cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub enum Claim {
    Token(HandoffToken),
    SpanLink(TraceId, SpanId),
    /// It began with the result of the bot's own background call.
    Result(CallName),
    /// It took up the work that a call had filed.
    Assignment(CallName),
    /// It is the bot's own work on the turn before it in its session.
    Afterthought,
    /// It answers what was said in this room.
    Room(u64),
    /// A schedule started it, so it has no cause. The call that made the schedule has the routine's
    /// name, and `guessed_name` serves until that is found.
    Routine {
        call: CallName,
        guessed_name: String,
    },
}

/// How a turn's cause is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub enum Basis {
    /// From the spans of its trace.
    Parent,
    Claim,
    Inference,
    /// From another record of the same work.
    Repeat,
}

/// The span that a turn hangs under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct Cause {
    pub turn_id: TurnId,
    pub span_id: SpanId,
    /// Absent where the turn is only nested in another, and no work was passed.
    pub link: Option<Link>,
    /// Whether the turn goes on with the other's request, so that its reply is that request's.
    pub takes_over: bool,
}

impl Cause {
    /// Hangs a turn directly under another, which passed it no work.
    pub(crate) fn below(turn_id: TurnId) -> Self {
        Self { turn_id, span_id: turn_id, link: None, takes_over: false }
    }
}

/// The verdict on one span of a turn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct Fault {
    /// The span's position among the turn's members.
    pub member: u32,
    pub span_id: SpanId,
    /// When the span began.
    pub time: Nanos,
    pub end_time: Nanos,
    pub site: Site,
    pub tool_name: Option<String>,
    pub verdict: Verdict,
    /// The start of the words that the verdict rests on.
    pub excerpt: String,
}
