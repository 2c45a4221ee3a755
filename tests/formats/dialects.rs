use serde_json::{Value, json};

use super::spans::{key_values, request, span, with};
use super::{imported, rows};

fn event(name: &str, attributes: Value) -> Value {
    json!({ "name": name, "attributes": key_values(attributes) })
}

/// The same model call in each dialect.
fn model_calls() -> Vec<Value> {
    let says = |role, text| {
        json!([{ "role": role, "parts": [{ "type": "text", "content": text }] }]).to_string()
    };
    let chat = |role, text| json!([{ "role": role, "content": text }]).to_string();
    let old = json!({
        "gen_ai.request.model": "m", "gen_ai.usage.prompt_tokens": 5, "gen_ai.usage.completion_tokens": 2,
    });
    let attributes = [
        json!({
            "gen_ai.operation.name": "chat", "gen_ai.request.model": "m",
            "gen_ai.usage.input_tokens": 5, "gen_ai.usage.output_tokens": 2,
            "gen_ai.input.messages": says("user", "ping"), "gen_ai.output.messages": says("assistant", "pong"),
        }),
        json!({
            "openinference.span.kind": "LLM", "llm.model_name": "m",
            "llm.token_count.prompt": 5, "llm.token_count.completion": 2,
            "llm.input_messages.0.message.content": "ping", "llm.output_messages.0.message.content": "pong",
        }),
        with(
            old.clone(),
            json!({
                "llm.request.type": "chat", "gen_ai.prompt.0.content": "ping", "gen_ai.completion.0.content": "pong",
            }),
        ),
        with(
            old.clone(),
            json!({
                "langsmith.span.kind": "llm", "gen_ai.prompt": chat("user", "ping"), "gen_ai.completion": "pong",
            }),
        ),
        json!({
            "ai.operationId": "ai.generateText.doGenerate", "ai.model.id": "m",
            "ai.usage.inputTokens": 5, "ai.usage.outputTokens": 2,
            "ai.prompt.messages": chat("user", "ping"), "ai.response.text": "pong",
        }),
    ];
    let in_events = [
        [
            event("gen_ai.user.message", json!({ "content": "ping" })),
            event("gen_ai.choice", json!({ "message": "pong" })),
        ],
        [
            event("gen_ai.content.prompt", json!({ "gen_ai.prompt": "ping" })),
            event("gen_ai.content.completion", json!({ "gen_ai.completion": "pong" })),
        ],
    ];
    let with_events = (10..)
        .zip(in_events)
        .map(|(id, events)| with(span(id, 0, old.clone()), json!({ "events": events })));
    (1..)
        .zip(attributes)
        .map(|(id, attributes)| span(id, 0, attributes))
        .chain(with_events)
        .collect()
}

#[test]
fn a_model_call_reads_the_same_in_every_dialect() {
    let store = imported(&request(&model_calls()));
    let query = "SELECT kind, model, input_tokens, output_tokens, input LIKE '%ping%', output LIKE '%pong%', count(*)
                 FROM spans GROUP BY 1, 2, 3, 4, 5, 6";
    assert_eq!(rows(&store, query), json!([["llm", "m", 5, 2, true, true, 7]]));
}

#[test]
fn a_tool_call_reads_the_same_in_every_dialect() {
    let dialects = [
        [
            "gen_ai.operation.name",
            "execute_tool",
            "gen_ai.tool.name",
            "gen_ai.tool.call.arguments",
            "gen_ai.tool.call.result",
        ],
        ["openinference.span.kind", "TOOL", "tool.name", "input.value", "output.value"],
        [
            "traceloop.span.kind",
            "tool",
            "traceloop.entity.name",
            "traceloop.entity.input",
            "traceloop.entity.output",
        ],
        [
            "ai.operationId",
            "ai.toolCall",
            "ai.toolCall.name",
            "ai.toolCall.args",
            "ai.toolCall.result",
        ],
        ["langsmith.span.kind", "tool", "gen_ai.tool.name", "gen_ai.prompt", "gen_ai.completion"],
    ];
    let spans = (1..).zip(dialects).map(|(id, [kind, tool, name, input, output])| {
        span(id, 0, json!({ kind: tool, name: "grep", input: "needle", output: "found" }))
    });
    let store = imported(&request(&Vec::from_iter(spans)));
    let query = "SELECT kind, tool_name, input, output, count(*) FROM spans GROUP BY 1, 2, 3, 4";
    assert_eq!(rows(&store, query), json!([["tool", "grep", "needle", "found", 5]]));
}

#[test]
fn langgraphs_control_flow_is_no_failure() {
    let throws = |id, exception| {
        let events = [event("exception", json!({ "exception.type": exception }))];
        with(
            span(id, 0, json!({"gen_ai.operation.name": "invoke_agent"})),
            json!({ "status": { "code": 2 }, "events": events }),
        )
    };
    let store =
        imported(&request(&[throws(1, "langgraph.errors.ParentCommand"), throws(2, "KeyError")]));
    assert_eq!(rows(&store, "SELECT errors FROM trees ORDER BY tree_id"), json!([[0], [1]]));
}
