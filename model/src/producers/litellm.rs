//! LiteLLM, as a library or as a gateway.

use serde_json::{Value, json};

use super::{Oddities, Producer, TextKeys};
use crate::dialect::{Draft, Field};
use crate::{Body, Kind, Usage, json, python};

/// The only attribute that has the cached and the reasoning tokens.
const USAGE: &str = "metadata.usage_object";
const CACHE_HIT: &str = "litellm.cache_hit";

pub(super) const PRODUCER: Producer = Producer {
    keys: &[(Field::Cost, &["gen_ai.cost.total_cost"])],
    kinds: &[
        (Kind::Llm, &["acompletion", "responses", "aresponses", "anthropic_messages"]),
        (Kind::Embedding, &["aembedding"]),
    ],
    output: TextKeys { assemble: reply_with_calls, ..TextKeys::EMPTY },
    oddities: Some(Oddities { keys: &[USAGE, CACHE_HIT], name_prefixes: &[], correct }),
    ..Producer::EMPTY
};

fn correct(draft: &mut Draft<'_, '_>) {
    if draft.flag(CACHE_HIT) == Some(true) {
        // LiteLLM answered from its own cache, with the tokens of the call that filled it.
        draft.set_kind(Kind::Chain);
        (draft.head.usage, draft.head.stated_cost_usd) = (Usage::default(), None);
    } else if draft.head.usage.is_known()
        && let Some(usage) = draft.text(USAGE).and_then(python::value)
    {
        draft.head.usage = draft.head.usage.or(Usage::of_reply(&usage));
    }
}

/// The tool calls that a reply asks for are in numbered attributes, apart from its text.
fn reply_with_calls(body: &Body) -> Option<Value> {
    let of_call = |position: usize, field: &str| {
        body.attributes.get(&format!("gen_ai.completion.{position}.function_call.{field}"))
    };
    body.attributes.get("litellm.call_id")?;
    let call =
        |at| Some(json!({"name": of_call(at, "name")?, "arguments": of_call(at, "arguments")}));
    let mut messages = json::parsed(body.attributes.get("gen_ai.output.messages")?);
    let has_calls = json::select(&messages, "parts.type").iter().any(|kind| *kind == "tool_call");
    let reply = messages.get_mut(0).filter(|_| !has_calls)?.as_object_mut()?;
    reply.entry("tool_calls").or_insert_with(|| (0..).map_while(call).collect());
    Some(messages)
}
