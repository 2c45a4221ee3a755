//! What SQL and `swarm traces` must say of the work.

use itertools::Itertools;
use serde_json::{Value, json};

use super::*;

fn rows(deployment: &Deployment, query: &str) -> Vec<Value> {
    serde_json::from_value(deployment.sql(query)).unwrap()
}

fn parsed(json: &Value) -> Value {
    serde_json::from_str(json.as_str().unwrap()).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// What a message says as the model's API has it: reasoning, text or a result, and arguments.
fn said_on_the_wire(message: &Value) -> Vec<Value> {
    let texts = ["reasoning_content", "content"].map(|field| message[field].clone());
    let arguments = items(&message["tool_calls"]).map(|it| parsed(&it["function"]["arguments"]));
    texts.into_iter().filter(|text| !text.is_null() && text != "").chain(arguments).collect()
}

fn said_in_the_store(message: &Value) -> Vec<Value> {
    let said = |part: &Value| {
        ["content", "response", "arguments"].iter().find_map(|field| part.get(field)).cloned()
    };
    items(&message["parts"]).filter_map(said).collect()
}

pub fn calls_are_those_served(deployment: &Deployment, served: &[Value]) {
    let calls = rows(
        deployment,
        "SELECT attributes->>'gen_ai.response.id' AS id, c.purpose, c.status, c.input_tokens, \
         c.output_tokens, c.cache_read_tokens, input, output \
         FROM llm_calls c JOIN spans USING (span_id)",
    );
    assert_eq!(calls.len(), served.len());
    let failed = served.iter().filter(|call| call["failed"] == true).count();
    assert_eq!(calls.iter().filter(|call| call["status"] == "error").count(), failed);

    for theirs in served.iter().filter(|call| call["failed"] != true) {
        let ours = calls.iter().find(|call| call["id"] == theirs["id"]).unwrap();
        let usage = &theirs["usage"];
        assert_eq!(ours["purpose"], theirs["purpose"].as_str().unwrap_or("conversation"));
        assert_eq!(ours["input_tokens"], usage["prompt_tokens"]);
        assert_eq!(ours["output_tokens"], usage["completion_tokens"]);
        assert_eq!(ours["cache_read_tokens"], usage["prompt_tokens_details"]["cached_tokens"]);
        let (prompt, reply) = (parsed(&ours["input"]), parsed(&ours["output"]));
        let stored = items(&prompt).chain(items(&reply)).map(said_in_the_store);
        let sent = items(&theirs["prompt"]).chain([&theirs["said"]]).map(said_on_the_wire);
        stored.zip_eq(sent).for_each(|(stored, sent)| assert_eq!(stored, sent));
    }

    let total = |field| served.iter().filter_map(|call| call["usage"][field].as_u64()).sum::<u64>();
    let (input, output) = (total("prompt_tokens"), total("completion_tokens"));
    let totals = "SELECT sum(llm_calls) AS calls, sum(input_tokens) AS input, \
                  sum(output_tokens) AS output, sum(calls_without_usage) AS unknown FROM trees";
    let expected = json!({ "calls": served.len(), "input": input, "output": output, "unknown": 0 });
    assert_eq!(deployment.sql(totals)[0], expected);
}

pub fn turns_are_whole(deployment: &Deployment, exchanges: &[Exchange]) {
    let trees = rows(deployment, "SELECT tree_id, message, reply, status FROM trees");
    let turns = rows(deployment, "SELECT tree_id, message, reply FROM turns");
    assert_eq!(trees.len(), exchanges.len() + 1, "only the killed turn has no exchange");
    for Exchange { message, reply } in exchanges {
        let is_asked = |row: &&Value| row["message"] == **message;
        let tree = trees.iter().find(is_asked).unwrap();
        let mut in_tree = turns.iter().filter(|turn| turn["tree_id"] == tree["tree_id"]);
        let first = in_tree.clone().find(is_asked).unwrap();
        assert_eq!(reply.is_none(), message == OUTAGE);
        assert_eq!(first["reply"].as_str(), reply.as_deref());
        // Hermes 0.21 brings a subagent's result in a further turn, which ends the same request.
        let brings_result = |turn: &&Value| turn["message"].as_str().unwrap().starts_with("[ASYNC");
        assert_eq!(tree["reply"], in_tree.find(brings_result).unwrap_or(first)["reply"]);
        assert_eq!(tree["status"], if message == OUTAGE { "error" } else { "ok" });
    }
}

pub fn tools_are_whole(deployment: &Deployment) {
    let commands = rows(deployment, "SELECT input, output FROM spans WHERE tool_name = 'terminal'");
    let outputs_of = |command: &str| {
        let ran = commands.iter().filter(|row| parsed(&row["input"])["command"] == command);
        Vec::from_iter(ran.map(|row| parsed(&row["output"])["output"].clone()))
    };
    assert_eq!(outputs_of(LARGE_OUTPUT), vec![(1..=3000).join("\n"); LONG_SESSION_MESSAGES]);
    for step in 0..LONG_TURN_STEPS {
        assert_eq!(outputs_of(&format!("echo step {step}")), [format!("step {step}")]);
    }
}

pub fn each_handoff_is_linked_once(deployment: &Deployment) {
    let handoffs = deployment.sql(
        "SELECT tool_name, link, turns.bot, turns.message, turns.status \
         FROM handoffs LEFT JOIN turns ON to_turn_id = turn_id ORDER BY tool_name",
    );
    let handoff = |tool, link, bot, message| json!({ "tool_name": tool, "link": link, "bot": bot, "message": message, "status": "ok" });
    let expected = [
        handoff("delegate_task", "context", "researcher", delegated()),
        handoff("message_teammate", "token", "reviewer", handed_off()),
    ];
    assert_eq!(handoffs, json!(expected));
    let sent = deployment.sql("SELECT message FROM handoffs WHERE link = 'token'");
    assert_eq!(sent, json!([{ "message": handed_off() }]));
}

/// Before 0.22, Hermes has the model judge such a command, and then leaves it to a person. From
/// 0.22, it knows that no person can answer a plain API request, and refuses with no model call.
pub fn dangerous_commands_are_blocked(deployment: &Deployment) {
    let commands = rows(
        deployment,
        "SELECT span_id, verdict, output FROM spans \
         WHERE tool_name = 'terminal' AND input LIKE '%python3 -c%'",
    );
    assert_eq!(commands.len(), 2, "each bot tries one");
    let approvals = rows(
        deployment,
        "SELECT s.parent_span_id FROM llm_calls c JOIN spans s USING (span_id) \
         WHERE c.purpose = 'approval'",
    );
    for command in commands {
        assert_eq!(command["verdict"], "blocked");
        let result = parsed(&command["output"]);
        let is_judged = result["status"] == "pending_approval";
        let is_refused = result["error"].as_str().is_some_and(|it| it.contains("unattended"));
        assert_ne!(is_judged, is_refused, "{result}");
        let calls = approvals.iter().filter(|call| call["parent_span_id"] == command["span_id"]);
        assert_eq!(calls.count(), usize::from(is_judged));
    }
}

pub fn failures_are_failures(deployment: &Deployment) {
    let trees = rows(deployment, "SELECT tree_id, message, status FROM trees");
    let tree_of = |script| {
        let follows = |tree: &&Value| tree["message"].as_str().unwrap().starts_with(script);
        trees.iter().find(follows).unwrap()
    };
    for (script, kind, verdict, shown) in [
        (NEEDS_APPROVAL, "tool", "blocked", "blocked"),
        (FAILING_COMMAND, "tool", "failed", "failed"),
        (UNKNOWN_TOOL, "tool", "failed", "no such tool"),
        (CUT_REPLY, "llm", "cut", "cut"),
        (OUTAGE, "llm", "failed", "the model is down"),
    ] {
        let id = tree_of(script)["tree_id"].as_str().unwrap();
        let verdicts = deployment.sql(&format!(
            "SELECT DISTINCT kind, verdict FROM tree_spans \
             WHERE tree_id = '{id}' AND verdict IS NOT NULL AND kind <> 'agent'"
        ));
        assert_eq!(verdicts, json!([{ "kind": kind, "verdict": verdict }]), "{script}");
        let drawn = deployment.run(&format!("traces --tree {id}"));
        assert!(drawn.contains(shown), "{drawn}");
    }

    let killed = tree_of(KILLED);
    assert_eq!(killed["status"], "interrupted");
    let drawn = deployment.run(&format!("traces --tree {}", killed["tree_id"].as_str().unwrap()));
    assert!(drawn.contains("interrupted"), "{drawn}");
    assert_eq!(deployment.sql("SELECT * FROM activity"), json!([]));
    let failed = rows(deployment, "SELECT tree_id FROM findings WHERE rule = 'request_failed'");
    assert!(failed.iter().any(|finding| finding["tree_id"] == tree_of(OUTAGE)["tree_id"]));
}
