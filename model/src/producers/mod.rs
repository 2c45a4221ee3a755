//! What is particular to each producer of spans, one file for each.
//!
//! A producer is mostly data: the names of its attributes and of its handoff tools. Every
//! producer's names are tried on every span, since one process often runs several instrumentors.

mod ag2;
mod agno;
mod claude_code;
mod codex;
mod crewai;
mod dspy;
mod gemini_cli;
mod gen_ai;
mod google_adk;
mod haystack;
mod hermes;
mod langchain;
mod langfuse;
mod langsmith;
mod litellm;
mod llamaindex;
mod monocle;
mod openai_agents;
mod openclaw;
mod openinference;
mod openllmetry;
mod pydantic_ai;
mod relay;
mod smolagents;
mod strands;
mod swarm;
#[cfg(test)]
mod tests;
mod vercel;

use serde_json::Value;

use crate::dialect::{Draft, Field};
use crate::handoff::{KnownTool, Opening};
use crate::messages::Message;
use crate::routine::Scheduler;
use crate::{Attributes, Body, Kind};

pub use self::hermes::message_digest_of_session;

/// Where two producers have a key for one field, the earlier one's wins.
pub(crate) static ALL: [Producer; 27] = [
    swarm::PRODUCER,
    gen_ai::PRODUCER,
    vercel::PRODUCER,
    openinference::PRODUCER,
    langsmith::PRODUCER,
    openllmetry::PRODUCER,
    relay::PRODUCER,
    hermes::PRODUCER,
    langfuse::PRODUCER,
    litellm::PRODUCER,
    langchain::PRODUCER,
    openai_agents::PRODUCER,
    google_adk::PRODUCER,
    strands::PRODUCER,
    ag2::PRODUCER,
    agno::PRODUCER,
    crewai::PRODUCER,
    pydantic_ai::PRODUCER,
    smolagents::PRODUCER,
    llamaindex::PRODUCER,
    haystack::PRODUCER,
    dspy::PRODUCER,
    claude_code::PRODUCER,
    codex::PRODUCER,
    gemini_cli::PRODUCER,
    openclaw::PRODUCER,
    monocle::PRODUCER,
];

type Names = &'static [&'static str];

pub(crate) struct Producer {
    /// The attributes that fill each field. Earlier keys win.
    pub keys: &'static [(Field, Names)],
    /// What the values of [`Field::Kind`] mean, in any letter case.
    pub kinds: &'static [(Kind, Names)],
    pub input: TextKeys,
    pub output: TextKeys,
    /// Prefixes of the keys that describe the tools, which every model call repeats unchanged.
    pub tool_schemas: Names,
    /// What the producer writes in place of a text that it leaves out.
    pub placeholders: Names,
    /// Attributes that say what went wrong, as text or as JSON with a `message`.
    pub error_keys: Names,
    /// Attributes that may name the [`Verdict`](crate::Verdict) on a span that did not succeed.
    pub verdict_keys: Names,
    /// Says what went wrong with a failed span of its own, where the span's status does not.
    pub explain_failure: fn(&Body) -> Option<String>,
    /// Exceptions that it raises to hand over or to pause, and that are no failures.
    pub control_flow: Names,
    pub oddities: Option<Oddities>,
    /// Reads those of its log records that tell of work. It is given every producer's.
    pub read_log: fn(&mut Draft<'_, '_>),
    pub handoff_tools: &'static [KnownTool],
    /// Recognises a message that the producer itself wrote to start a turn.
    pub opening: fn(message: &str) -> Option<Opening>,
    /// Takes a turn's message out of the template in which the producer sends it to the model.
    pub message_in: fn(prompt: &str) -> Option<&str>,
    /// Recognises a message in which it quotes other agents, in the user's name.
    pub is_quotation: fn(&Message) -> bool,
    /// The id by which a later [`Opening`] will refer to a tool call.
    pub ticket: fn(tool_name: &str, result: &str) -> Option<String>,
    pub scheduler: Option<Scheduler>,
    /// What it puts before a bot's name to make the name of a service.
    pub service_prefixes: Names,
    /// What it calls an agent that was given no name. The service's name tells such agents apart.
    pub unnamed_agents: Names,
    /// How the names and ids that it makes up begin. A purge of text must leave these readable.
    pub own_prefixes: Names,
}

/// Corrections that a table cannot express.
pub(crate) struct Oddities {
    /// `correct` is called for a span that has one of these attributes,
    pub keys: Names,
    /// or whose name starts with one of these.
    pub name_prefixes: Names,
    pub correct: fn(&mut Draft<'_, '_>),
}

/// Where a producer puts what went into a span, or what came out. Earlier keys win.
pub(crate) struct TextKeys {
    /// Puts together messages whose pieces are in several places. It is tried before any key, but
    /// only on a span that has an event, or one of the keys below.
    pub assemble: fn(&Body) -> Option<Value>,
    /// Keys that hold messages as JSON, or a provider's request or reply around them.
    pub messages: Names,
    /// Prefixes of messages that were flattened into numbered keys.
    pub flattened: Names,
    /// Events that are one message each, with that message's role.
    pub events: &'static [(&'static str, &'static str)],
    /// An event, and its attribute that holds a tool's arguments or result.
    pub tool_events: &'static [(&'static str, &'static str)],
    /// A log record's event name, and its attribute that holds the text.
    pub logged: &'static [(&'static str, &'static str)],
    /// Keys that hold any other value.
    pub values: Names,
    /// Prefixes under which an object's members are spread, one to a key.
    pub spread: Names,
    /// Takes a tool's arguments or result out of what the producer wrapped them in. Each producer
    /// is given what the one before it left.
    pub unwrap: fn(&Attributes, sent: &str) -> Option<Value>,
}

impl Producer {
    const EMPTY: Self = Self {
        keys: &[],
        kinds: &[],
        input: TextKeys::EMPTY,
        output: TextKeys::EMPTY,
        tool_schemas: &[],
        placeholders: &[],
        error_keys: &[],
        verdict_keys: &[],
        explain_failure: |_| None,
        control_flow: &[],
        oddities: None,
        read_log: |_| {},
        handoff_tools: &[],
        opening: |_| None,
        message_in: |_| None,
        is_quotation: |_| false,
        ticket: |_, _| None,
        scheduler: None,
        service_prefixes: &[],
        unnamed_agents: &[],
        own_prefixes: &[],
    };
}

impl TextKeys {
    const EMPTY: Self = Self {
        assemble: |_| None,
        messages: &[],
        flattened: &[],
        events: &[],
        tool_events: &[],
        logged: &[],
        values: &[],
        spread: &[],
        unwrap: |_, _| None,
    };
}

/// One list of every producer, joined.
pub(crate) fn every<T: 'static>(
    list: impl Fn(&'static Producer) -> &'static [T],
) -> impl Iterator<Item = &'static T> {
    ALL.iter().flat_map(list)
}

/// The text between the first `before` and the next `after`.
fn between<'a>(text: &'a str, before: &str, after: &str) -> Option<&'a str> {
    Some(text.split_once(before)?.1.split_once(after)?.0)
}

/// The first string in some JSON that has this name, which is given with its quotes. Nothing is
/// parsed or unescaped, so that the result can borrow from the request.
pub(crate) fn json_member<'a>(json: &'a str, quoted_name: &str) -> Option<&'a str> {
    let value = json.split_once(quoted_name)?.1.trim_start_matches([':', ' ']);
    Some(value.strip_prefix('"')?.split_once('"')?.0)
}

/// The JSON value that starts after the last use of a name, which is given with its quotes.
fn last_json_value(json: &str, quoted_name: &str) -> Option<Value> {
    let value = json.rsplit_once(quoted_name)?.1.trim_start_matches([':', ' ']);
    serde_json::Deserializer::from_str(value).into_iter().next()?.ok()
}
