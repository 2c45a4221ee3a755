//! A small team's last few minutes, with one case of each thing that the pages must show.

use serde_json::json;
use swarm_model::time::{SECOND, now};
use swarm_simulator::handmade::{EPOCH_SECONDS, Span, agent, chat, handoff, request, span, tool};

use crate::support::{Collector, Store};

pub const ANSWERED_TREE: &str = "0000000000000001";
pub const FAILED_TREE: &str = "0000000000000010";
pub const HOSTILE_TREE: &str = "0000000000000020";
pub const MARKUP: &str =
    r#""><img src=/leak onerror="document.title='run'"><script>alert(1)</script>"#;
pub const SECRET: &str = "sk-ant-api03-Zx8Qw2Lm9Rt4Yv7Bn1Kc5Hd3Jf6Gs0Pa8Ue2Io4Wq7Er9Ty1Ui3Op5As";

/// A time for `Span::during`, this long before now.
pub fn ago(seconds: f64) -> f64 {
    (now() / SECOND) as f64 - EPOCH_SECONDS - seconds
}

/// A collector that has had the whole scene.
pub fn collect(store: &Store) -> Collector {
    let collector = store.collect();
    let spans = [answered(ago(300.0)), failed(ago(200.0)), hostile(ago(100.0))].concat();
    collector.send(&request(&spans));
    collector
}

pub const WORKED_TREE: &str = "c0ffee0000000001";
pub const ANSWERING_CALL: &str = "c0ffee0000000004";
pub const MARKDOWN: &str = "The build is **fixed**.\n\n| File | State |\n|---|---|\n| a.rs | done |\n\n\
    ![pixel](/leak) [docs](javascript:alert(1)) <img src=/leak onerror=alert(1)>";

/// One bot that comments, runs a command and answers in Markdown, from 14:13:20 UTC on 2026-09-21.
pub fn worked() -> Vec<Span> {
    const ID: u64 = 0xc0ff_ee00_0000_0000;
    let text = |role: &str, text: &str| json!({"role": role, "parts": [{"type": "text", "content": text}]});
    let arguments = json!({"timeout": 30, "command": "cargo build"});
    let result = json!({"exit_code": 0, "output": json!({"built": {"crates": 3}}).to_string()});
    let messages = [
        text("system", "You are a zealous builder."),
        text("user", "Fix the build."),
        json!({"role": "assistant", "parts": [
            {"type": "text", "content": "First I will *compile* it."},
            {"type": "tool_call", "id": "a", "name": "terminal", "arguments": arguments},
        ]}),
        json!({"role": "tool", "parts": [{"type": "tool_call_response", "id": "a", "response": result}]}),
        text("assistant", MARKDOWN),
    ];
    let root = agent(ID + 1, "Fix the build.", MARKDOWN).of("builder").in_trace(0xfeed << 112 | 1);
    let root = root.with("gen_ai.conversation.id", "build");
    let call = |id: u64, answer: usize| {
        chat(id)
            .with("gen_ai.input.messages", json!(messages[..answer]).to_string())
            .with("gen_ai.output.messages", json!([messages[answer]]).to_string())
            .with("gen_ai.usage.reasoning.output_tokens", 7)
            .tokens(100, 10)
            .under(&root)
    };
    vec![
        call(ID + 2, 2).during(0.0, 1.0),
        tool(ID + 3, "terminal", &arguments, &result).under(&root).during(1.0, 20.0),
        call(ID + 4, 4).during(20.0, 21.0),
        span(ID + 5, "load settings").under(&root).during(0.0, 0.1),
        root.clone().during(0.0, 21.0),
    ]
}

/// The address that signs a browser in.
pub fn address(store: &Store) -> String {
    store.run(&["ui"]).trim().to_owned()
}

fn answered(start: f64) -> Vec<Span> {
    let at = |span: Span, from: f64, until: f64| span.during(start + from, start + until);
    let root =
        at(agent(1, "Get the report signed off.", "It is signed.").of("researcher"), 0.0, 10.0);
    let (message, reply) = ("Please sign off the report.", "Signed, with one remark.");
    let review = at(agent(4, message, reply).of("reviewer").in_trace(2), 3.0, 7.0);
    let read = tool(6, "read_file", &json!({"path": "report.md"}), &json!({"text": SECRET}));
    let model = |id: u64, model| {
        span(id, "chat").with("gen_ai.operation.name", "chat").with("gen_ai.request.model", model)
    };
    let denial = span(8, "swarm.denial")
        .with("swarm.denial.host", "paste.example")
        .with("swarm.denial.reason", "no rule allows it");
    vec![
        at(
            model(2, "gpt-4o").tokens(1000, 100).saying("Plan it.", "I will ask.").under(&root),
            0.0,
            2.0,
        ),
        at(handoff(3, "reviewer", message, &json!({"reply": reply})).under(&root), 2.0, 8.0),
        at(chat(5).under(&review), 3.0, 4.0),
        at(read.under(&review), 4.0, 7.0),
        at(model(7, "gpt-4o-mini").tokens(2000, 10).under(&root), 8.0, 9.0),
        at(denial.of("reviewer").in_trace(9), 5.0, 5.0),
        root,
        review,
    ]
}

fn failed(start: f64) -> Vec<Span> {
    let root =
        agent(0x10, "Get a second opinion.", "The critic is away.").of("reviewer").in_trace(3);
    let refusal = json!({"error": "critic is unreachable: connection refused"});
    let call = handoff(0x11, "critic", "What would put buyers off?", &refusal);
    let polls = (0..4).map(|round| {
        let poll = tool(0x12 + round, "status", &json!({}), &json!("down")).under(&root);
        poll.during(start + 2.0, start + 2.5)
    });
    let own =
        [call.under(&root).during(start, start + 1.0), root.clone().during(start, start + 3.0)];
    polls.chain(own).collect()
}

/// Markup wherever a producer can put text.
fn hostile(start: f64) -> Vec<Span> {
    let root = agent(0x20, MARKUP, "=1+1").of(MARKUP).in_trace(4).with(MARKUP, MARKUP);
    let root = root.with("gen_ai.conversation.id", MARKUP);
    let spans = [
        tool(0x21, MARKUP, &json!({MARKUP: MARKUP}), &json!(MARKUP)).failed(MARKUP).under(&root),
        handoff(0x22, MARKUP, MARKUP, &json!({"error": MARKUP})).under(&root),
        chat(0x23).saying(MARKUP, MARKUP).under(&root),
        root,
    ];
    spans.map(|span| span.during(start, start + 1.0)).into()
}
