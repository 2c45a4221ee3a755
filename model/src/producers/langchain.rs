//! LangChain and LangGraph, as OpenInference traces them.

use super::{Oddities, Producer, json_member};
use crate::Kind;
use crate::dialect::Draft;

pub(super) const PRODUCER: Producer = Producer {
    control_flow: &["ParentCommand", "GraphInterrupt"],
    oddities: Some(Oddities { keys: &["metadata"], name_prefixes: &[], correct }),
    ..Producer::EMPTY
};

/// Corrects the kind of a LangGraph span, and names the agent that it is in.
///
/// OpenInference calls any span an agent that has the word in its name: a tool, or the node that
/// makes one model call. What LangGraph runs as an agent is a subgraph.
fn correct(draft: &mut Draft<'_, '_>) {
    let metadata = draft.text("metadata").unwrap_or_default();
    // The nodes from the outermost graph down, as `name:id|name:id`.
    let Some(path) = json_member(metadata, r#""langgraph_checkpoint_ns""#) else { return };
    let mut nodes = path.rsplit('|').filter_map(|node| node.split(':').next());
    let (node, outer_node) = (nodes.next(), nodes.next());
    let head = &mut draft.head;
    if matches!(head.kind, Kind::Agent | Kind::Chain) {
        let is_subgraph = json_member(metadata, r#""checkpoint_ns""#) == Some(path)
            && (node == Some(head.name) || head.name == "LangGraph");
        if is_subgraph {
            (head.kind, draft.agent) = (Kind::Agent, draft.agent.or(node));
            return;
        }
        head.kind = if head.tool_name.is_some() { Kind::Tool } else { Kind::Chain };
    }
    draft.agent = draft.agent.or(outer_node);
}
