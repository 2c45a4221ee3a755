//! LangChain and LangGraph, as OpenInference, LangSmith and Langfuse trace them.

use serde_json::{Value, json};

use super::{Oddities, Producer, TextKeys, json_member};
use crate::dialect::Draft;
use crate::{Attributes, Kind, json};

const METADATA: &str = "metadata";
const LANGSMITH_AGENT: &str = "langsmith.metadata.lc_agent_name";
const LANGFUSE_AGENT: &str = "langfuse.observation.metadata.lc_agent_name";

pub(super) const PRODUCER: Producer = Producer {
    control_flow: &["ParentCommand", "GraphInterrupt", "GeneratorExit"],
    output: TextKeys { unwrap: tool_message, ..TextKeys::EMPTY },
    oddities: Some(Oddities {
        keys: &[METADATA, LANGSMITH_AGENT, LANGFUSE_AGENT],
        name_prefixes: &[],
        correct,
    }),
    ..Producer::EMPTY
};

fn correct(draft: &mut Draft<'_, '_>) {
    let metadata = draft.text(METADATA).unwrap_or_default();
    place_in_graph(draft, metadata);
    // Every span in a run of `create_agent` has the agent's name, which may be written as JSON.
    let stated =
        draft.first_text(&[LANGSMITH_AGENT, LANGFUSE_AGENT]).map(|it| it.trim_matches('"'));
    let stated = stated.or_else(|| json_member(metadata, r#""lc_agent_name""#));
    if let Some(agent) = stated.filter(|name| !name.contains('\\')) {
        draft.agent = Some(agent);
        if draft.head.kind == Kind::Chain && draft.head.name == agent {
            draft.set_kind(Kind::Agent);
        }
    }
}

/// Corrects the kind of a LangGraph span, and names the agent that it is in.
///
/// OpenInference calls any span an agent that has the word in its name: a tool, or the node that
/// makes one model call. What LangGraph runs as an agent is a subgraph.
fn place_in_graph<'a>(draft: &mut Draft<'_, 'a>, metadata: &'a str) {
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

/// The content of a `ToolMessage`. That of a tool which failed keeps its status, for the verdict.
fn tool_message(_: &Attributes, sent: &str) -> Option<Value> {
    let outer = sent.contains(r#""tool_call_id""#).then(|| json::container(sent))??;
    let layers = [&outer["kwargs"], &outer["data"], &outer];
    let message =
        layers.into_iter().find(|it| it["type"] == "tool" && it["tool_call_id"].is_string())?;
    let content = message.get("content")?;
    Some(if message["status"] == "error" {
        json!({"status": "error", "content": content})
    } else {
        content.clone()
    })
}
