//! LlamaIndex, as OpenInference traces it.

use serde_json::Value;

use super::{Oddities, Producer, TextKeys};
use crate::dialect::Draft;
use crate::handoff::{KnownTool, Style};
use crate::{Attributes, Kind, Role, json};

#[rustfmt::skip]
pub(super) const PRODUCER: Producer = Producer {
    input: TextKeys { unwrap: arguments, ..TextKeys::EMPTY },
    output: TextKeys { unwrap: result, ..TextKeys::EMPTY },
    oddities: Some(Oddities { keys: &["openinference.span.kind"], name_prefixes: &[], correct }),
    handoff_tools: &[KnownTool::new("handoff", Style::Transfer).to("to_agent").saying("reason")],
    unnamed_agents: &["Agent"],
    ..Producer::EMPTY
};

fn correct(draft: &mut Draft<'_, '_>) {
    // It only builds a request, but is marked as a model call.
    if draft.head.name.ends_with("._prepare_chat_with_tools") {
        draft.set_kind(Kind::Chain);
    }
    // An agent has no span of its own, and is named only in the input of each of its steps.
    if draft.head.name.ends_with(".run_agent_step")
        && let Some(input) = draft.text("input.value")
        && let Some((_, rest)) = input.rsplit_once("current_agent_name='")
        && let Some((name, _)) = rest.split_once('\'')
    {
        draft.set_kind(Kind::Chain);
        (draft.head.role, draft.agent) = (Some(Role::Step), Some(name));
    }
}

/// A tool's arguments are sent as the one parameter of its method.
fn arguments(_: &Attributes, sent: &str) -> Option<Value> {
    let mut call = sent.starts_with(r#"{"kwargs":"#).then(|| json::container(sent))??;
    (call.as_object()?.len() == 1).then(|| call["kwargs"].take())
}

/// What a tool returned, out of its `ToolOutput`. That of a tool which failed stays, for the verdict.
fn result(_: &Attributes, sent: &str) -> Option<Value> {
    let mut output = sent.starts_with(r#"{"blocks":"#).then(|| json::container(sent))??;
    let has_returned = output["is_error"] == false && !output["raw_output"].is_null();
    has_returned.then(|| output["raw_output"].take())
}
