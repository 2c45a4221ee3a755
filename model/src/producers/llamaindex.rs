//! LlamaIndex, as OpenInference traces it.

use super::{Oddities, Producer};
use crate::dialect::Draft;
use crate::handoff::{KnownTool, Style};
use crate::{Kind, Role};

#[rustfmt::skip]
pub(super) const PRODUCER: Producer = Producer {
    oddities: Some(Oddities { keys: &["openinference.span.kind"], name_prefixes: &[], correct }),
    handoff_tools: &[KnownTool::new("handoff", Style::Transfer).to("kwargs.to_agent").saying("kwargs.reason")],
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
