//! Small stand-ins for texts, which are enough to tell whether what a call said is inside what a
//! turn heard, however long either is.
//!
//! A turn keeps a short hash of each word of its message. A call keeps one hash for each text in
//! its arguments. Letter case, punctuation and escapes play no part.

mod phrases;
mod words;

use bitcode::{Decode, Encode};
use swarm_model::time::{MILLISECOND, Nanos};
use swarm_model::{Head, SpanId, text};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub(crate) use self::phrases::{answer_in, phrases};
pub(crate) use self::words::{Finder, Phrase, Words};
use crate::exchange::Exchange;
use crate::{CallFacts, CallId, Outcome, Rules, Turn, TurnId};

/// A call that is over this soon cannot have waited for a turn.
const QUICK: Nanos = 50 * MILLISECOND;
/// A result of more words than this says more than that the work was accepted.
const RECEIPT_WORDS: usize = 12;

/// What stands where a bot or its framework has masked a secret.
pub(crate) const MASK_SIGNS: [&str; 3] = ["***", "redacted", "masked"];

/// Words in the names of tools that keep or find text, and so pass work to nobody.
#[rustfmt::skip]
const KEEPING_WORDS: [&str; 27] = [
    "log", "logs", "logger", "audit", "record", "print", "search", "find", "grep", "glob", "lookup",
    "retrieve", "read", "write", "edit", "patch", "save", "append", "store", "cache", "file",
    "memory", "remember", "note", "todo", "think", "final",
];
/// Words that say that a tool passes work on after all.
const PASSING_WORDS: [&str; 9] =
    ["agent", "bot", "teammate", "queue", "enqueue", "dispatch", "delegate", "job", "inbox"];

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Sketch {
    Heard(Heard),
    Said(Said),
}

impl Sketch {
    /// The turn that heard or said it.
    pub fn turn_id(&self) -> TurnId {
        match self {
            Self::Heard(heard) => heard.turn_id,
            Self::Said(said) => said.from_turn_id,
        }
    }

    pub fn start_time(&self) -> Nanos {
        match self {
            Self::Heard(heard) => heard.start_time,
            Self::Said(said) => said.start_time,
        }
    }

    /// The call, for what was said.
    pub fn call_id(&self) -> Option<CallId> {
        if let Self::Said(said) = self { Some(said.call_id()) } else { None }
    }

    /// Whether this is a call of a tool that is not known to pass work on.
    pub fn is_candidate(&self) -> bool {
        matches!(self, Self::Said(Said { candidate: Some(_), .. }))
    }

    /// About how many bytes it takes.
    pub fn bytes(&self) -> usize {
        64 + if let Self::Heard(heard) = self { 2 * heard.words.len() } else { 0 }
    }
}

/// The message and the reply of a turn whose cause is not known.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Heard {
    pub(crate) turn_id: TurnId,
    start_time: Nanos,
    pub(crate) words: Words,
    /// Whether the sender cut the message short.
    pub(crate) is_cut: bool,
    /// Whether some of it may have been masked on the way.
    pub(crate) has_mask: bool,
    pub(crate) reply: Option<Phrase>,
}

impl Heard {
    pub(crate) fn of(turn: &Turn) -> Option<Self> {
        let message = turn.message.as_ref().map_or("", |message| &message.text);
        let before_cut = text::before_cut_mark(message);
        let words = Words::of(before_cut.unwrap_or(message)).within_limit();
        let reply = turn.reply.as_ref().and_then(|reply| Words::of(&reply.text).phrase());
        let Turn { turn_id, start_time, .. } = *turn;
        let is_cut = before_cut.is_some() || message.ends_with('…');
        let has_mask = MASK_SIGNS
            .iter()
            .any(|sign| message.contains(sign) || message.contains(&sign.to_uppercase()));
        (words.len() > 0 || reply.is_some()).then_some(Self {
            turn_id,
            start_time,
            words,
            is_cut,
            has_mask,
            reply,
        })
    }
}

/// The arguments and the result of a tool call.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Said {
    pub(crate) from_turn_id: TurnId,
    pub(crate) call_span_id: SpanId,
    part: u16,
    pub(crate) start_time: Nanos,
    /// One for each text that may be the message, in the order of [`phrases`].
    pub(crate) phrases: Vec<Phrase>,
    /// The start of the first of them, if that is long. It is all that a cut copy would hold.
    pub(crate) opening: Option<Phrase>,
    /// The hashes of the texts in the result that may be the reply.
    pub(crate) replies: Vec<u32>,
    pub(crate) candidate: Option<Candidate>,
}

/// What is known of a call that is not kept as a [`CallFacts`], since it may be no handoff.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Candidate {
    pub from_bot: String,
    pub tool_name: String,
    /// A hash of the program that a shell command runs, so that each is judged by itself.
    pub program: u16,
    pub duration: Option<Nanos>,
    pub outcome: Outcome,
    /// Whether the tool's name says that it keeps or finds text.
    pub only_keeps_text: bool,
    /// The [`conversation`] that it was made in, unless its tool is pinned.
    pub conversation: Option<u32>,
    /// Whether it only repeats words that its own turn was given.
    pub is_echo: bool,
    pub has_long_result: bool,
}

impl Said {
    pub(crate) fn of_call(
        facts: &CallFacts,
        texts: &[String],
        result: Option<&str>,
    ) -> Option<Self> {
        let said = Self::new(facts.id(), facts.call.start_time, texts, result);
        (!said.phrases.is_empty()).then_some(said)
    }

    /// Nothing, for a call that could not be linked whatever the other bots did.
    pub(crate) fn of_candidate(
        turn: &Turn,
        tool: &Head,
        exchange: &Exchange,
        outcome: Outcome,
        rules: &Rules,
    ) -> Option<Self> {
        let (tool_name, duration) = (tool.tool_name.as_deref()?, tool.duration());
        let may_have_waited = duration.is_none_or(|duration| duration > QUICK);
        let is_pinned = rules.pins_tool(&turn.bot, tool_name);
        let only_keeps_text = only_keeps_text(tool_name) && !is_pinned;
        if only_keeps_text && !may_have_waited {
            return None;
        }
        let texts = exchange.arguments.as_deref().map(phrases).unwrap_or_default();
        let result = exchange.result.as_deref();
        let id = (turn.turn_id, tool.span_id, 0);
        let said = Self::new(id, tool.start(), &texts, result.filter(|_| may_have_waited));
        let own_message = turn.message.as_ref().map_or("", |message| &message.text);
        let program = exchange.arguments.as_deref().and_then(phrases::program);
        let candidate = Candidate {
            from_bot: turn.bot.clone(),
            tool_name: tool_name.to_owned(),
            program: program.map_or(0, |name| xxh3_64(name.as_bytes()) as u16),
            duration: tool.end_time.map(|_| tool.end() - tool.start()),
            outcome,
            only_keeps_text,
            conversation: conversation(turn).filter(|_| !is_pinned),
            is_echo: texts.first().is_some_and(|text| own_message.contains(text.trim())),
            has_long_result: result
                .is_some_and(|it| it.split_whitespace().nth(RECEIPT_WORDS).is_some()),
        };
        let has_text = !said.phrases.is_empty() || !said.replies.is_empty();
        has_text.then_some(Self { candidate: Some(candidate), ..said })
    }

    fn new(id: CallId, start_time: Nanos, texts: &[String], result: Option<&str>) -> Self {
        let words = Vec::from_iter(texts.iter().map(|text| Words::of_uncut(text)));
        let answers = result.map(phrases::answers).unwrap_or_default();
        Self {
            from_turn_id: id.0,
            call_span_id: id.1,
            part: id.2,
            start_time,
            phrases: words.iter().filter_map(Words::phrase).collect(),
            opening: words.first().and_then(Words::opening),
            replies: answers
                .iter()
                .filter_map(|text| Some(Words::of(text).phrase()?.hash))
                .collect(),
            candidate: None,
        }
    }

    pub(crate) fn call_id(&self) -> CallId {
        (self.from_turn_id, self.call_span_id, self.part)
    }
}

/// A hash of a turn's bot and its session, if it has one.
pub(crate) fn conversation(turn: &Turn) -> Option<u32> {
    let session = turn.session_id.as_ref()?.as_bytes();
    Some(xxh3_64_with_seed(session, xxh3_64(turn.bot.as_bytes())) as u32)
}

fn only_keeps_text(tool_name: &str) -> bool {
    // A capital starts a new word, as in `WebSearch`.
    let spaced = tool_name.chars().flat_map(|c| [c.is_uppercase().then_some(' '), Some(c)]);
    let spaced = String::from_iter(spaced.flatten());
    let words = || spaced.split(|c: char| !c.is_alphanumeric());
    let has_any =
        |list: &[&str]| words().any(|word| list.iter().any(|it| it.eq_ignore_ascii_case(word)));
    has_any(&KEEPING_WORDS) && !has_any(&PASSING_WORDS)
}
