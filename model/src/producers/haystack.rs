//! Haystack's own tracer.

use super::{Oddities, Producer, TextKeys, json_member, last_json_value};
use crate::dialect::{Draft, Field};
use crate::{Kind, Status, Usage};

const AGENT_CALL_OUTPUT: &str = "haystack.agent.step.llm.output";
const AGENT_OUTPUT: &str = "haystack.agent.output";
const COMPONENT_OUTPUT: &str = "haystack.component.output";

#[rustfmt::skip]
pub(super) const PRODUCER: Producer = Producer {
    keys: &[(Field::ToolName, &["haystack.tool.name"])],
    input: TextKeys {
        values: &[
            "haystack.agent.input", "haystack.agent.step.llm.input", "haystack.agent.step.tool.input",
            "haystack.component.input",
        ],
        ..TextKeys::EMPTY
    },
    output: TextKeys {
        values: &[AGENT_OUTPUT, AGENT_CALL_OUTPUT, "haystack.agent.step.tool.output", COMPONENT_OUTPUT],
        ..TextKeys::EMPTY
    },
    explain_failure: |body| failure_in(body.attributes.get(AGENT_OUTPUT)?.as_str()?).map(str::to_owned),
    oddities: Some(Oddities { keys: &[], name_prefixes: &["haystack."], correct }),
    ..Producer::EMPTY
};

fn correct(draft: &mut Draft<'_, '_>) {
    let component = draft.text("haystack.component.type").unwrap_or_default();
    draft.set_kind(match draft.head.name {
        "haystack.agent.run" => Kind::Agent,
        "haystack.agent.step.llm" => Kind::Llm,
        "haystack.agent.step.tool" => Kind::Tool,
        _ if component.ends_with("Generator") => Kind::Llm,
        _ if component.ends_with("Retriever") => Kind::Retriever,
        _ if component.ends_with("Embedder") => Kind::Embedding,
        _ => Kind::Chain,
    });
    if draft.text(AGENT_OUTPUT).and_then(failure_in).is_some() {
        draft.head.status = Status::Error;
    }
    // The model and the tokens are only inside the reply.
    if draft.head.kind == Kind::Llm
        && let Some(reply) = draft.first_text(&[AGENT_CALL_OUTPUT, COMPONENT_OUTPUT])
    {
        draft.head.model = json_member(reply, r#""model""#);
        draft.apply_finish_reason(json_member(reply, r#""finish_reason""#));
        let usage = last_json_value(reply, r#""usage""#);
        draft.head.usage = usage.as_ref().map(Usage::of_reply).unwrap_or_default();
    }
}

/// An agent that reaches its limit of steps returns as usual, with no answer.
fn failure_in(output: &str) -> Option<&'static str> {
    let reason = last_json_value(output, r#""exit_reason""#)?;
    (reason == "max_agent_steps").then_some("the agent reached its limit of steps")
}
