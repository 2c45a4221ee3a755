//! Which attribute fills which field of a [`Head`], in each dialect. Earlier keys win.

use std::sync::LazyLock;

use foldhash::HashMap;

use crate::hermes::{self, Role};
use crate::messages;
use crate::text::clip;
use crate::time::{LATEST, Nanos};
use crate::wire::{self, Attribute, Value};
use crate::{Head, Kind, Source, SpanId, Status, TraceId, Usage};

/// Marks a span whose format does not give its trace id.
pub const TRACE_ID_GUESSED: &str = "swarm.trace_id_guessed";
/// Marks a span whose times were made up.
pub const TIME_ESTIMATED: &str = "swarm.time_estimated";

/// Longer bot names are cut, since every row repeats one.
const MAX_NAME_BYTES: usize = 256;
/// A larger count is no real count, and could overflow a sum.
const MAX_TOKENS: i64 = 1 << 40;

#[derive(Clone, Copy)]
enum Field {
    Kind,
    Agent,
    Entity,
    Metadata,
    Session,
    TurnKey,
    RequestKey,
    Model,
    Provider,
    InputTokens,
    OutputTokens,
    CacheReadTokens,
    CacheWriteTokens,
    UsageJson,
    Cost,
    ToolName,
    ToolCallId,
    Outcome,
    TimeEstimated,
    TraceIdGuessed,
    /// Its keys are those of [`messages`]. It comes last.
    Content,
}

#[rustfmt::skip]
const KEYS: [(Field, &[&str]); 20] = [
    (Field::Kind, &[
        "openinference.span.kind", "gen_ai.operation.name", "langsmith.span.kind",
        "traceloop.span.kind", "llm.request.type", "ai.operationId", "nemo_relay.scope_type",
    ]),
    (Field::Agent, &["gen_ai.agent.name", "agent.name", "graph.node.id", "ai.telemetry.functionId"]),
    (Field::Entity, &["traceloop.entity.name"]),
    (Field::Metadata, &["metadata"]),
    (Field::Session, &[
        "gen_ai.conversation.id", "session.id", "openinference.metadata.session_id",
        "nemo_relay.start.metadata.session_id", "langsmith.metadata.thread_id",
        "traceloop.association.properties.session_id", "traceloop.association.properties.thread_id",
        "ai.telemetry.metadata.sessionId", "gcp.vertex.agent.session_id",
    ]),
    (Field::TurnKey, &["openinference.metadata.turn_id", "nemo_relay.start.metadata.turn_id"]),
    (Field::RequestKey, &[
        "openinference.metadata.api_request_id", "nemo_relay.start.metadata.api_request_id",
        "nemo_relay.end.metadata.api_request_id", "api_request_id",
    ]),
    (Field::Model, &[
        "gen_ai.response.model", "llm.model_name", "gen_ai.request.model", "ai.response.model",
        "ai.model.id", "nemo_relay.model_name", "embedding.model_name",
    ]),
    (Field::Provider, &[
        "gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system", "ai.model.provider",
    ]),
    (Field::InputTokens, &[
        "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt",
        "ai.usage.inputTokens", "ai.usage.promptTokens",
    ]),
    (Field::OutputTokens, &[
        "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens",
        "llm.token_count.completion", "ai.usage.outputTokens", "ai.usage.completionTokens",
    ]),
    (Field::CacheReadTokens, &[
        "gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read", "ai.usage.inputTokenDetails.cacheReadTokens",
        "ai.usage.cachedInputTokens",
    ]),
    (Field::CacheWriteTokens, &[
        "gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens", "llm.token_count.prompt_details.cache_write",
        "ai.usage.inputTokenDetails.cacheWriteTokens", "gen_ai.usage.cache_write_input_tokens",
    ]),
    (Field::UsageJson, &["nemo_relay.end.output.usage"]),
    (Field::Cost, &["llm.cost.total", "nemo_relay.llm.cost.total"]),
    (Field::ToolName, &["gen_ai.tool.name", "tool.name", "ai.toolCall.name"]),
    (Field::ToolCallId, &[
        "gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id", "nemo_relay.tool_call_id",
        "openinference.metadata.tool_call_id", "nemo_relay.start.metadata.tool_call_id",
    ]),
    (Field::Outcome, &["nemo_relay.end.output.outcome"]),
    (Field::TimeEstimated, &[TIME_ESTIMATED]),
    (Field::TraceIdGuessed, &[TRACE_ID_GUESSED]),
];

/// The values of [`Field::Kind`], in any letter case.
#[rustfmt::skip]
const KINDS: [(Kind, &[&str]); 6] = [
    (Kind::Llm, &[
        "chat", "llm", "text_completion", "completion", "generate_content",
        "ai.generateText.doGenerate", "ai.streamText.doStream",
        "ai.generateObject.doGenerate", "ai.streamObject.doStream",
    ]),
    (Kind::Tool, &["execute_tool", "tool", "ai.toolCall"]),
    (Kind::Agent, &["invoke_agent", "agent"]),
    (Kind::Chain, &[
        "chain", "invoke_workflow", "workflow", "task", "function", "prompt", "parser",
        "ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject",
    ]),
    (Kind::Retriever, &["retriever", "retrieval"]),
    (Kind::Embedding, &[
        "embedding", "embeddings", "embedder", "ai.embed.doEmbed", "ai.embedMany.doEmbed",
    ]),
];

/// Exceptions that LangGraph raises to hand over or to pause, and that are no failures.
const CONTROL_FLOW: [&str; 2] = ["ParentCommand", "GraphInterrupt"];

static FIELD_OF_KEY: LazyLock<HashMap<&str, (Field, usize)>> = LazyLock::new(|| {
    let ranked = |(field, keys): (Field, &'static [&str])| {
        keys.iter().enumerate().map(move |(rank, key)| (*key, (field, rank)))
    };
    let content = messages::keys().map(|key| (key, (Field::Content, 0)));
    content.chain(KEYS.into_iter().flat_map(ranked)).collect()
});

/// Why a span cannot be stored.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum InvalidSpan {
    #[error("a trace id must be 16 bytes, not all zero")]
    TraceId,
    #[error("a span id must be 8 bytes, not all zero")]
    SpanId,
    #[error("a parent span id must be 8 bytes or empty")]
    ParentId,
    #[error("a time must be before the year 2200")]
    Time,
}

/// What the spans of one resource share.
#[derive(Clone, Copy, Debug)]
pub struct Origin<'a> {
    sender: Option<&'a str>,
    source: Source,
    /// A name that no span can override.
    bot: Option<&'a str>,
    service: &'a str,
}

impl<'a> Origin<'a> {
    pub fn new(sender: Option<&'a str>, source: Source, resource: &[Attribute<'a>]) -> Self {
        let named = |wanted| {
            let (_, value) = resource.iter().rfind(|(key, _)| *key == wanted)?;
            text(value).map(|name| clip(name, MAX_NAME_BYTES))
        };
        let bot = sender.or(named("agent.name"));
        Self { sender, source, bot, service: bot.or(named("service.name")).unwrap_or("unknown") }
    }

    /// Reads what a span means.
    pub fn head(&self, span: &wire::Span<'a>) -> Result<Head<&'a str>, InvalidSpan> {
        if !matches!(span.parent_span_id.len(), 0 | 8) {
            return Err(InvalidSpan::ParentId);
        }
        let found = Found::among(&span.attributes);
        let kind = found.text(Field::Kind).map_or(Kind::Other, kind_named);
        let turn_key = found.turn_key();
        let mut head = Head {
            trace_id: TraceId::from_bytes(span.trace_id).ok_or(InvalidSpan::TraceId)?,
            span_id: SpanId::from_bytes(span.span_id).ok_or(InvalidSpan::SpanId)?,
            parent_span_id: SpanId::from_bytes(span.parent_span_id),
            sender: self.sender,
            service: self.service,
            bot: self.service,
            name: span.name,
            kind,
            source: self.source,
            start_time: instant(span.start_time)?,
            end_time: instant(span.end_time)?,
            time_estimated: found.is_true(Field::TimeEstimated),
            trace_id_guessed: found.is_true(Field::TraceIdGuessed),
            status: if is_control_flow(span) {
                Status::Unset
            } else {
                found.status(span.status_code)
            },
            session_id: found.text(Field::Session).or(turn_key.and_then(session_of_turn)),
            turn_key,
            model: found.text(Field::Model),
            provider: found.text(Field::Provider),
            usage: found.usage(),
            stated_cost_usd: found.number(Field::Cost),
            tool_name: None,
            tool_call_id: None,
            has_content: found.get(Field::Content).is_some()
                || !(span.events.is_empty()
                    && span.links.is_empty()
                    && span.status_message.is_empty()),
        };
        match head.role() {
            Some(role) => {
                head.kind = role.kind();
                head.model = None;
                if role == Role::Marker {
                    head.session_id = hermes::marked_session(span.name);
                }
            }
            None => self.identify(&mut head, &found),
        }
        Ok(head)
    }

    /// Names the agent and the tool of a span that has no fixed role.
    fn identify(&self, head: &mut Head<&'a str>, found: &Found<'_, 'a>) {
        let subgraph =
            found.text(Field::Metadata).and_then(|json| read_langgraph(json, head, found));
        let entity = found.text(Field::Entity);
        let agent =
            found.text(Field::Agent).or(subgraph).or(entity.filter(|_| head.kind == Kind::Agent));
        let agent = agent.map(|name| clip(name, MAX_NAME_BYTES));
        head.bot = self.bot.or(agent).unwrap_or(self.service);
        if found.get(Field::Kind).is_none() && head.model.is_some() {
            head.kind = Kind::Llm;
        }
        if head.kind == Kind::Tool {
            head.tool_name = found.text(Field::ToolName).or(entity).or(Some(head.name));
            head.tool_call_id = found.text(Field::ToolCallId);
        }
    }
}

/// The best value that one span has for each field, with its key's rank.
struct Found<'v, 'a>([Option<(usize, &'v Value<'a>)>; Field::Content as usize + 1]);

impl<'v, 'a> Found<'v, 'a> {
    fn among(attributes: &'v [Attribute<'a>]) -> Self {
        let fields = &*FIELD_OF_KEY;
        let mut found = [None; Field::Content as usize + 1];
        for (key, value) in attributes {
            let flattened = || messages::is_flattened(key).then_some(&(Field::Content, 0));
            let Some(&(field, rank)) = fields.get(key).or_else(flattened) else { continue };
            let best = &mut found[field as usize];
            let is_blank = matches!(value, Value::Empty | Value::Text(""));
            if !is_blank && best.is_none_or(|(best_rank, _)| rank <= best_rank) {
                *best = Some((rank, value));
            }
        }
        Self(found)
    }

    fn get(&self, field: Field) -> Option<&Value<'a>> {
        self.0[field as usize].map(|(_, value)| value)
    }

    fn text(&self, field: Field) -> Option<&'a str> {
        text(self.get(field)?)
    }

    fn is_true(&self, field: Field) -> bool {
        self.get(field) == Some(&Value::Bool(true))
    }

    fn number(&self, field: Field) -> Option<f64> {
        let number = match self.get(field)? {
            Value::Int(number) => *number as f64,
            Value::Double(number) => *number,
            Value::Text(digits) => digits.trim().parse().ok()?,
            _ => return None,
        };
        (0.0..=MAX_TOKENS as f64).contains(&number).then_some(number)
    }

    /// Hermes's request ids are `<turn key>:api:<n>`.
    fn turn_key(&self) -> Option<&'a str> {
        let of_request = || Some(self.text(Field::RequestKey)?.rsplit_once(":api:")?.0);
        self.text(Field::TurnKey).or_else(of_request)
    }

    fn status(&self, code: u64) -> Status {
        match (code, self.text(Field::Outcome)) {
            (2, _) | (_, Some("failed")) => Status::Error,
            (1, _) | (_, Some("success")) => Status::Ok,
            _ => Status::Unset,
        }
    }

    fn usage(&self) -> Usage {
        let count = |field| self.number(field).map(|number| number as i64);
        let usage = Usage {
            input_tokens: count(Field::InputTokens),
            output_tokens: count(Field::OutputTokens),
            cache_read_tokens: count(Field::CacheReadTokens),
            cache_write_tokens: count(Field::CacheWriteTokens),
        };
        match self.text(Field::UsageJson) {
            Some(json) if !usage.is_known() => provider_usage(json).unwrap_or(usage),
            _ => usage,
        }
    }
}

/// Corrects the kind of a LangGraph span, and names the agent that it is in.
///
/// OpenInference calls any span an agent that has the word in its name: a tool, or the node that
/// makes one model call. What LangGraph runs as an agent is a subgraph.
fn read_langgraph<'a>(
    metadata: &'a str,
    head: &mut Head<&'a str>,
    found: &Found<'_, 'a>,
) -> Option<&'a str> {
    let member = |quoted_key| {
        let value = metadata.split_once(quoted_key)?.1.trim_start_matches([':', ' ']);
        Some(value.strip_prefix('"')?.split_once('"')?.0)
    };
    // The nodes from the outermost graph down, as `name:id|name:id`.
    let path = member(r#""langgraph_checkpoint_ns""#)?;
    let mut nodes = path.rsplit('|').filter_map(|node| node.split(':').next());
    let node = nodes.next()?;
    if matches!(head.kind, Kind::Agent | Kind::Chain) {
        if member(r#""checkpoint_ns""#) == Some(path) && [node, "LangGraph"].contains(&head.name) {
            head.kind = Kind::Agent;
            return Some(node);
        }
        head.kind = if found.get(Field::ToolName).is_some() { Kind::Tool } else { Kind::Chain };
    }
    nodes.next()
}

fn is_control_flow(span: &wire::Span<'_>) -> bool {
    let details = span.events.iter().flat_map(|event| &event.attributes);
    let thrown =
        details.filter(|(key, _)| *key == "exception.type").filter_map(|(_, value)| text(value));
    let mut names = thrown.filter_map(|path| path.rsplit('.').next()).chain([span.status_message]);
    span.status_code == 2
        && names.any(|name| CONTROL_FLOW.iter().any(|flow| name.starts_with(flow)))
}

/// A count in JSON, which may be written as a float or in quotes.
pub fn token_count(value: &serde_json::Value) -> Option<i64> {
    let count = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    (0.0..=MAX_TOKENS as f64).contains(&count).then_some(count as i64)
}

/// Reads the usage object of a provider's reply.
fn provider_usage(json: &str) -> Option<Usage> {
    let reply: serde_json::Value = serde_json::from_str(json).ok()?;
    let count = |pointers: &[&str]| pointers.iter().find_map(|at| token_count(reply.pointer(at)?));
    // Anthropic alone leaves cached tokens out of its input count.
    let read_apart = count(&["/cache_read_input_tokens"]);
    let written_apart = count(&["/cache_creation_input_tokens"]);
    let apart = read_apart.unwrap_or(0) + written_apart.unwrap_or(0);
    let read = count(&[
        "/prompt_tokens_details/cached_tokens",
        "/input_tokens_details/cached_tokens",
        "/cache_read_tokens",
    ]);
    Some(Usage {
        input_tokens: count(&["/prompt_tokens"]).or(count(&["/input_tokens"]).map(|n| n + apart)),
        output_tokens: count(&["/completion_tokens", "/output_tokens"]),
        cache_read_tokens: read.or(read_apart),
        cache_write_tokens: count(&["/cache_write_tokens"]).or(written_apart),
    })
}

/// Hermes's turn keys are `<session>:<task>:<nonce>`.
fn session_of_turn(turn_key: &str) -> Option<&str> {
    Some(turn_key.split_once(':')?.0)
}

fn kind_named(name: &str) -> Kind {
    let has_name = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
    KINDS.iter().find(|(_, names)| has_name(names)).map_or(Kind::Other, |(kind, _)| *kind)
}

fn text<'a>(value: &Value<'a>) -> Option<&'a str> {
    match value {
        Value::Text(text) if !text.is_empty() => Some(text),
        _ => None,
    }
}

/// In OTLP, a time of 0 is no time.
fn instant(nanos: u64) -> Result<Option<Nanos>, InvalidSpan> {
    match Nanos::try_from(nanos) {
        Ok(0) => Ok(None),
        Ok(time @ ..=LATEST) => Ok(Some(time)),
        _ => Err(InvalidSpan::Time),
    }
}
