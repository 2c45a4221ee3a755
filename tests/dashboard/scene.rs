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
    let spans = [
        tool(0x21, MARKUP, &json!({MARKUP: MARKUP}), &json!(MARKUP)).failed(MARKUP).under(&root),
        handoff(0x22, MARKUP, MARKUP, &json!({"error": MARKUP})).under(&root),
        chat(0x23).saying(MARKUP, MARKUP).under(&root),
        root,
    ];
    spans.map(|span| span.during(start, start + 1.0)).into()
}
