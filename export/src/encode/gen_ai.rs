//! The OpenTelemetry GenAI conventions, and what LangSmith wants beside them.

use swarm_model::Kind;
use swarm_model::messages::{Message, Part, Payload};

use super::attributes::{Attributes, reasoning_tokens};
use super::open_inference::put_value;
use crate::node::Node;

/// The span's facts, and its content.
pub(super) fn describe(node: &Node<'_>) -> (Attributes, Attributes) {
    let mut facts = facts(node);
    let operation = match node.kind() {
        Kind::Llm => "chat",
        Kind::Tool => "execute_tool",
        Kind::Agent => "invoke_agent",
        Kind::Retriever => "retrieval",
        Kind::Embedding => "embeddings",
        Kind::Chain | Kind::Other => "invoke_workflow",
    };
    facts.put("gen_ai.operation.name", operation);
    facts.put("gen_ai.agent.name", &*node.turn.bot);
    facts.put("gen_ai.conversation.id", node.turn.session_id.as_deref());
    facts.put("gen_ai.provider.name", provider(node));
    facts.put("gen_ai.usage.cost", node.model_call().and_then(|it| it.span.head.stated_cost_usd));
    if node.kind() != Kind::Tool {
        return (facts, messages(node));
    }
    let mut content = Attributes::default();
    content.put("gen_ai.tool.call.arguments", node.input().as_ref().map(Payload::to_text));
    content.put("gen_ai.tool.call.result", node.output().as_ref().map(Payload::to_text));
    (facts, content)
}

pub(super) fn describe_for_langsmith(
    node: &Node<'_>,
    session: Option<&str>,
) -> (Attributes, Attributes) {
    let mut facts = facts(node);
    // LangSmith has no run type for an agent.
    let run_type = if node.kind() == Kind::Agent { Kind::Chain } else { node.kind() };
    facts.put("langsmith.span.kind", run_type.name());
    // A slash in a session's id breaks LangSmith's page for that thread.
    facts.put("langsmith.metadata.thread_id", session.map(|id| id.replace('/', "_")));
    facts.put("gen_ai.system", provider(node));
    facts.put("gen_ai.usage.total_tokens", node.usage().total());
    if node.kind() == Kind::Llm {
        return (facts, messages(node));
    }
    let mut content = Attributes::default();
    node.input().inspect(|input| put_value(&mut content, "input", input));
    node.output().inspect(|output| put_value(&mut content, "output", output));
    (facts, content)
}

fn facts(node: &Node<'_>) -> Attributes {
    let mut facts = Attributes::default();
    if let Some(head) = node.placed.map(|placed| &placed.span.head) {
        facts.put("gen_ai.tool.name", head.tool_name.as_deref());
        facts.put("gen_ai.tool.call.id", head.tool_call_id.as_deref());
    }
    if let Some(head) = node.model_call().map(|call| &call.span.head) {
        facts.put("gen_ai.request.model", head.model.as_deref());
        facts.put("gen_ai.usage.input_tokens", head.usage.input_tokens);
        facts.put("gen_ai.usage.output_tokens", head.usage.output_tokens);
        facts.put("gen_ai.usage.cache_read.input_tokens", head.usage.cache_read_tokens);
        facts.put("gen_ai.usage.cache_write.input_tokens", head.usage.cache_write_tokens);
        facts.put("gen_ai.usage.reasoning.output_tokens", reasoning_tokens(node));
    }
    facts
}

fn provider<'t>(node: &Node<'t>) -> Option<&'t str> {
    node.model_call()?.span.head.provider.as_deref()
}

fn messages(node: &Node<'_>) -> Attributes {
    let said_by = |role: &str, payload| match payload {
        Payload::Text(content) => {
            let parts = vec![Part::Text { content }];
            Payload::Messages(vec![Message { role: role.into(), parts }]).to_text()
        }
        messages => messages.to_text(),
    };
    let mut content = Attributes::default();
    content.put("gen_ai.input.messages", node.input().map(|input| said_by("user", input)));
    content.put("gen_ai.output.messages", node.output().map(|output| said_by("assistant", output)));
    content
}
