//! How each producer says that a span was cut short, refused or cancelled, or that it failed.

use super::*;
use crate::Status;

#[test]
fn each_spelling_of_the_token_limit_cuts_a_reply() {
    let reasons = [
        json!({"gen_ai.response.finish_reason": "FinishReason.LENGTH"}),
        json!({"anthropic.message.stop_reason": "max_tokens"}),
        json!({"langfuse.observation.metadata.finish_reason": "\"length\""}),
    ];
    assert_eq!(reasons.map(|reason| span("chat", reason).head.is_cut), [true; 3]);
}

#[test]
fn a_tool_that_openclaw_refused_is_blocked() {
    let attributes = json!({"openclaw.outcome": "blocked", "openclaw.deniedReason": "tools.deny"});
    let tool = span("openclaw.tool.execution", attributes);
    assert_eq!(verdict(&tool), Some((Verdict::Blocked, "tools.deny".to_owned())));
}

#[test]
fn a_cancelled_run_of_strands_was_interrupted() {
    let run = span("invoke_agent main", json!({"strands.cancellation.type": "CancelledError"}));
    assert_eq!(Verdict::of(&run, None).unwrap().0, Verdict::Interrupted);
}

#[test]
fn a_reply_that_the_provider_withheld_or_broke_off_is_a_failure() {
    for (reason, verdict, words) in [
        (
            r#"["content_filter"]"#,
            Verdict::Blocked,
            "the provider blocked the reply (content_filter)",
        ),
        ("content-filter", Verdict::Blocked, "the provider blocked the reply (content-filter)"),
        ("SAFETY", Verdict::Blocked, "the provider blocked the reply (SAFETY)"),
        ("error", Verdict::Failed, "the reply broke off (error)"),
    ] {
        let call = span("chat", json!({"gen_ai.response.finish_reasons": reason}));
        assert_eq!(Verdict::of(&call, None), Some((verdict, words.into())));
    }
}

#[test]
fn a_tools_result_explains_a_failure_that_has_only_a_type() {
    let mut tool = span("execute_tool query", json!({"error.type": "TOOL_ERROR"}));
    tool.body.status_message = "TOOL_ERROR".into();
    let verdict = Verdict::of(&tool, Some(r#"{"error": "No such table"}"#));
    assert_eq!(verdict, Some((Verdict::Failed, "No such table".into())));
}

#[test]
fn a_run_of_agno_or_haystack_says_only_in_its_output_how_it_failed() {
    let of_agno = |output| span("helper.run", json!({"agno.run.id": "r1", "output.value": output}));
    let cancelled = Verdict::of(&of_agno("Run r1 was cancelled"), None);
    assert_eq!(cancelled, Some((Verdict::Interrupted, "the run was cancelled".into())));
    assert_eq!(Verdict::of(&of_agno("Run club on Monday was cancelled"), None), None);
    let mut failed = of_agno("No such model");
    (failed.head.status, failed.body.status_message) = (Status::Error, "run status: error".into());
    assert_eq!(
        Verdict::of(&failed, None),
        Some((Verdict::Failed, "the run's output: No such model".into()))
    );

    for (reason, verdict) in [("max_agent_steps", Some(Verdict::Failed)), ("text", None)] {
        let output = json!({"messages": [], "exit_reason": reason}).to_string();
        let run = span("haystack.agent.run", json!({"haystack.agent.output": output}));
        assert_eq!(Verdict::of(&run, None).map(|(verdict, _)| verdict), verdict);
    }
}

#[test]
fn a_finish_reason_is_taken_from_a_reply_and_not_from_a_prompt() {
    let messages = json!([{"meta": {"finish_reason": "stop"}}]).to_string();
    for (side, reason) in [("output", Some("stop")), ("input", None)] {
        let key = format!("haystack.agent.step.llm.{side}");
        assert_eq!(span("haystack.agent.step.llm", json!({key: messages})).finish_reason(), reason);
    }
}
