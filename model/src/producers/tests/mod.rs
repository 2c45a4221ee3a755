//! Spans in the shapes that each producer sends, and what is read from them.

mod endings;

use serde_json::{Value, json};

use crate::dialect::Origin;
use crate::messages::{Payload, without_template};
use crate::{Attributes, Event, Kind, Source, Span, Usage, Verdict, wire};

const QUESTION: &str = "Будет ли дождь?";
const ANSWER: &str = "Нет.";

fn span(name: &str, attributes: Value) -> Span {
    span_with_events(name, attributes, &[])
}

fn span_with_events(name: &str, attributes: Value, events: &[(&str, Value)]) -> Span {
    let on_wire = events.iter().map(|(name, fields)| wire::Event {
        time: 0,
        name,
        attributes: wire_attributes(fields),
    });
    let sent = wire::Span {
        trace_id: &[1; 16],
        span_id: &[1; 8],
        name,
        attributes: wire_attributes(&attributes),
        events: on_wire.collect(),
        ..wire::Span::default()
    };
    let head = Origin::new(None, Source::Otlp, &[]).head(&sent).unwrap().owned();
    let mut span = Span { head, ..Span::default() };
    span.body.attributes = members(&attributes).clone();
    span.body.events.extend(events.iter().map(|(name, fields)| Event {
        name: (*name).to_owned(),
        attributes: members(fields).clone(),
        time: 0,
    }));
    span
}

fn members(object: &Value) -> &Attributes {
    object.as_object().unwrap()
}

fn wire_attributes(object: &Value) -> Vec<wire::Attribute<'_>> {
    let attributes = members(object).iter().map(|(key, value)| {
        let value = match value {
            Value::String(text) => wire::Value::Text(text),
            Value::Bool(flag) => wire::Value::Bool(*flag),
            other => other.as_f64().map_or(wire::Value::Empty, wire::Value::Double),
        };
        (key.as_str(), value)
    });
    attributes.collect()
}

/// Each message as its role, then the type and the text of each of its parts.
fn said(payload: Option<Payload>) -> Vec<String> {
    let payload = payload.unwrap();
    let lines = payload.messages().iter().map(|message| {
        let texts = Vec::from_iter(Payload::Messages(vec![message.clone()]).texts());
        let parts = message.parts.iter().zip(texts);
        let parts = parts.map(|(part, text)| format!(" {} {text}", json!(part)["type"]));
        format!("{}:{}", message.role, String::from_iter(parts).replace('"', ""))
    });
    lines.collect()
}

fn text(payload: Option<Payload>) -> String {
    payload.unwrap().into_text()
}

fn verdict(span: &Span) -> Option<(Verdict, String)> {
    Verdict::of(span, span.output().map(Payload::into_text).as_deref())
}

fn counts(usage: Usage) -> [Option<i64>; 4] {
    [usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.reasoning_tokens]
}

fn openai_call() -> Value {
    json!({"id": "c", "type": "function", "function": {"name": "look", "arguments": "{\"q\": 1}"}})
}

fn chat_with_events(events: &[(&str, Value)]) -> Span {
    span_with_events("chat", json!({"gen_ai.operation.name": "chat"}), events)
}

#[test]
fn events_read_the_same_as_fields_and_as_one_json_text() {
    let asks = json!({"role": "assistant", "tool_calls": [openai_call()]});
    let as_fields = [
        ("gen_ai.user.message", json!({"role": "user", "content": QUESTION})),
        ("gen_ai.assistant.message", asks.clone()),
        ("gen_ai.tool.message", json!({"role": "tool", "content": "Dry", "id": "c"})),
        ("gen_ai.choice", json!({"finish_reason": "tool_calls", "message": asks})),
    ];
    let as_text = as_fields.clone().map(|(name, all)| (name, json!({"content": all.to_string()})));
    for call in [chat_with_events(&as_fields), chat_with_events(&as_text)] {
        let asks = "assistant: tool_call look {q:1}";
        let prompt = [&format!("user: text {QUESTION}"), asks, "tool: tool_call_response Dry"];
        assert_eq!(said(call.input()), prompt);
        assert_eq!(said(call.output()), [asks]);
    }
}

#[test]
fn json_that_somebody_said_stays_text_in_an_event() {
    let order = r#"{"text": "Rain?", "message": {"city": "Oslo"}}"#;
    let call = chat_with_events(&[
        ("gen_ai.user.message", json!({"content": order})),
        ("gen_ai.choice", json!({"message": {"content": "[1, 2]"}})),
    ]);
    assert_eq!(call.input().unwrap().last_said_by("user").unwrap(), order);
    assert_eq!(call.output().unwrap().last_said_by("assistant").unwrap(), "[1, 2]");
}

#[test]
fn a_langchain_tool_message_gives_its_content_and_its_status_under_every_tracer() {
    let traced = |status: &str| {
        let message =
            json!({"type": "tool", "tool_call_id": "c", "content": ANSWER, "status": status});
        let constructed = json!({"lc": 1, "type": "constructor", "kwargs": message});
        let attributes = [
            json!({"openinference.span.kind": "TOOL", "output.value": json!({"type": "tool", "data": message}).to_string()}),
            json!({"langsmith.span.kind": "tool", "gen_ai.completion": json!({"output": message}).to_string()}),
            json!({"langfuse.observation.type": "tool", "langfuse.observation.output": message.to_string()}),
            json!({
                "traceloop.span.kind": "tool",
                "traceloop.entity.name": "look",
                "traceloop.entity.output": json!({"output": constructed, "kwargs": {}}).to_string(),
            }),
        ];
        attributes.map(|attributes| span("look", attributes))
    };
    for tool in traced("success") {
        assert_eq!((text(tool.output()), verdict(&tool)), (ANSWER.to_owned(), None));
    }
    for tool in traced("error") {
        assert_eq!(verdict(&tool), Some((Verdict::Failed, ANSWER.to_owned())));
    }
}

#[test]
fn a_result_that_only_resembles_a_wrapper_is_kept() {
    let result = r#"{"output":"Dry"}"#;
    let tool = span("look", json!({"gen_ai.tool.name": "look", "gen_ai.tool.call.result": result}));
    assert_eq!(text(tool.output()), result);
}

#[test]
fn a_named_langchain_agent_is_a_bot_under_every_tracer() {
    let tracers = [
        json!({"openinference.span.kind": "CHAIN", "metadata": r#"{"lc_agent_name": "scout"}"#}),
        json!({"langsmith.span.kind": "chain", "langsmith.metadata.lc_agent_name": "scout"}),
        json!({"langfuse.observation.type": "chain", "langfuse.observation.metadata.lc_agent_name": "\"scout\""}),
    ];
    for attributes in tracers {
        let (run, step) = (span("scout", attributes.clone()).head, span("model", attributes).head);
        assert_eq!((run.kind, step.kind), (Kind::Agent, Kind::Chain));
        assert_eq!([run.bot, step.bot], ["scout"; 2]);
    }
}

#[test]
fn langchains_state_is_a_conversation() {
    let state = json!({"messages": [["user", QUESTION], {"type": "ai", "content": ANSWER}]});
    let run = span(
        "run",
        json!({"langsmith.span.kind": "chain", "gen_ai.completion": state.to_string()}),
    );
    assert_eq!(
        said(run.output()),
        [format!("user: text {QUESTION}"), format!("assistant: text {ANSWER}")]
    );
}

#[test]
fn langsmiths_model_call_has_its_messages_and_its_cached_tokens() {
    let message = |kind, content| json!({"lc": 1, "type": "constructor", "kwargs": {"type": kind, "content": content}});
    let generation =
        json!({"generation_info": {"finish_reason": "length"}, "message": message("ai", ANSWER)});
    let usage = json!({"input_token_details": {"cache_read": 40}, "output_token_details": {"reasoning": 3}});
    let call = span(
        "ChatOpenAI",
        json!({
            "langsmith.span.kind": "llm",
            "gen_ai.usage.input_tokens": 100,
            "gen_ai.usage.output_tokens": 10,
            "langsmith.metadata.usage_metadata": usage.to_string(),
            "gen_ai.prompt": json!({"messages": [[message("human", QUESTION)]]}).to_string(),
            "gen_ai.completion": json!({"generations": [[generation]]}).to_string(),
        }),
    );
    assert_eq!((counts(call.head.usage), call.head.is_cut), ([100, 10, 40, 3].map(Some), true));
    assert_eq!(said(call.input()), [format!("user: text {QUESTION}")]);
    assert_eq!(said(call.output()), [format!("assistant: text {ANSWER}")]);
}

#[test]
fn the_definitions_of_tools_are_no_messages() {
    let prompt =
        json!([{"role": "user", "content": QUESTION}, {"role": "tool", "content": openai_call()}]);
    let attributes = json!({"langfuse.observation.type": "generation", "langfuse.observation.input": prompt.to_string()});
    assert_eq!(said(span("call", attributes).input()), [format!("user: text {QUESTION}")]);
}

fn litellm_request(is_cache_hit: bool) -> Span {
    let reply = json!([{"role": "assistant", "parts": [{"type": "text", "content": ANSWER}]}]);
    let attributes = json!({
        "gen_ai.operation.name": "chat",
        "litellm.call_id": "1",
        "litellm.cache_hit": is_cache_hit,
        "gen_ai.cost.total_cost": 0.5,
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 10,
        "metadata.usage_object": "{'prompt_tokens_details': {'audio_tokens': None, 'cached_tokens': 40}}",
        "gen_ai.output.messages": reply.to_string(),
        "gen_ai.completion.0.function_call.name": "look",
        "gen_ai.completion.0.function_call.arguments": "{}",
    });
    span("litellm_request", attributes)
}

#[test]
fn litellms_call_has_its_cached_tokens_and_its_tool_calls() {
    let call = litellm_request(false);
    assert_eq!(counts(call.head.usage), [Some(100), Some(10), Some(40), None]);
    assert_eq!(said(call.output()), [format!("assistant: text {ANSWER} tool_call look {{}}")]);
}

#[test]
fn an_answer_from_litellms_cache_is_no_model_call() {
    let head = litellm_request(true).head;
    assert_eq!((head.is_work(), head.stated_cost_usd), (false, None));
}

#[test]
fn reasoning_is_found_where_a_producer_keeps_it_apart() {
    let completion =
        json!({"choices": [{"message": {"reasoning_content": "Hm.", "content": ANSWER}}]});
    let summaries = json!([{"type": "summary_text", "text": "Hm."}]).to_string();
    let parts =
        json!([{"type": "reasoning", "content": summaries}, {"type": "text", "content": ANSWER}]);
    let calls = [
        json!({
            "openinference.span.kind": "LLM",
            "llm.output_messages.0.message.content": ANSWER,
            "output.value": completion.to_string(),
        }),
        json!({"gen_ai.operation.name": "chat", "gen_ai.output.messages": json!([{"parts": parts}]).to_string()}),
        json!({"ai.operationId": "ai.streamText.doStream", "ai.response.reasoning": "Hm.", "ai.response.text": ANSWER}),
    ];
    for call in calls {
        assert_eq!(
            said(span("call", call).output()),
            [format!("assistant: reasoning Hm. text {ANSWER}")]
        );
    }
}

#[test]
fn vercels_reply_has_both_its_text_and_its_tool_calls() {
    let attributes = json!({
        "ai.operationId": "ai.generateText.doGenerate",
        "ai.response.text": ANSWER,
        "ai.response.toolCalls": r#"[{"toolCallId": "c", "toolName": "look", "input": "{}"}]"#,
    });
    assert_eq!(
        said(span("call", attributes).output()),
        [format!("assistant: text {ANSWER} tool_call look {{}}")]
    );
}

#[test]
fn gemini_clis_tool_has_its_arguments_and_its_failure() {
    let told = json!({"functionResponse": {"response": {"error": "No such file"}}});
    let attributes = json!({
        "gen_ai.operation.name": "tool_call",
        "gen_ai.input.messages": r#"{"callId": "c", "name": "read_file", "args": {"path": "a"}}"#,
        "gen_ai.output.messages": json!({"status": "error", "response": {"responseParts": [told]}}).to_string(),
    });
    let tool = span("tool_call", attributes);
    assert_eq!(text(tool.input()), r#"{"path":"a"}"#);
    assert_eq!(verdict(&tool), Some((Verdict::Failed, "No such file".to_owned())));
}

#[test]
fn openclaws_input_counts_its_cached_tokens_once() {
    let mut report = json!({"openclaw.tokens.input": 60, "openclaw.tokens.cache_read": 40});
    let input =
        |report: &Value| span("openclaw.model.usage", report.clone()).head.usage.input_tokens;
    assert_eq!(input(&report), Some(100));
    report["gen_ai.usage.input_tokens"] = json!(100);
    assert_eq!(input(&report), Some(100));
}

#[test]
fn monocles_tokens_and_text_are_read_from_its_events() {
    let attributes = |kind| json!({"monocle_apptrace.version": "0.6", "span.type": kind, "entity.1.name": "scout", "entity.2.name": "small"});
    let events = [
        ("data.input", json!({"input": [json!({"human": QUESTION}).to_string()]})),
        ("data.output", json!({"response": ANSWER})),
        ("metadata", json!({"prompt_tokens": 100, "completion_tokens": 10})),
    ];
    let call = span_with_events("create", attributes("inference"), &events);
    assert_eq!((call.head.model.as_deref(), call.head.usage.total()), (Some("small"), Some(110)));
    assert_eq!(said(call.input()), [format!("user: text {QUESTION}")]);
    assert_eq!(said(call.output()), [format!("assistant: text {ANSWER}")]);
    let agent = span("run", attributes("agentic.invocation")).head;
    assert_eq!((agent.kind, agent.bot.as_str()), (Kind::Agent, "scout"));
    let tool = span_with_events("run", attributes("agentic.tool.invocation"), &events);
    assert_eq!((tool.head.tool_name.as_deref(), &*text(tool.output())), (Some("scout"), ANSWER));
}

#[test]
fn dspys_printed_request_and_reply_are_messages_with_tokens() {
    let request = format!(
        "Request(messages=(Message(role='user', parts=(TextPart(text='{QUESTION}', type='text'),)),), system='Be brief.')"
    );
    let response = format!(
        "Response(\n text='{ANSWER}',\n finish_reason='length',\n usage=Usage(input_tokens=100, output_tokens=10, cache_read_tokens=40, reasoning_tokens=None),\n)"
    );
    let attributes = json!({
        "openinference.span.kind": "LLM",
        "input.value": format!(r#"{{"prompt": {}}}"#, json!(request)),
        "output.value": json!(response).to_string(),
    });
    let call = span("LM.__call__", attributes);
    assert_eq!(counts(call.head.usage), [Some(100), Some(10), Some(40), None]);
    assert!(call.head.is_cut);
    assert_eq!(said(call.input()), ["system: text Be brief.", &format!("user: text {QUESTION}")]);
    assert_eq!(said(call.output()), [format!("assistant: text {ANSWER}")]);
}

#[test]
fn dspys_module_has_a_message_and_a_reply_and_its_tool_a_plain_name() {
    let attributes = json!({
        "openinference.span.kind": "CHAIN",
        "input.value": json!({"input_args": {"question": QUESTION}}).to_string(),
        "output.value": json!({"reasoning": "Hm.", "answer": ANSWER}).to_string(),
    });
    let module = span("ReAct.forward", attributes);
    assert_eq!(module.input().unwrap().last_said_by("user").unwrap(), QUESTION);
    assert_eq!(module.output().unwrap().last_said_by("assistant").unwrap(), ANSWER);
    let tool = span("look.__call__", json!({"openinference.span.kind": "TOOL"}));
    assert_eq!(tool.head.tool_name.unwrap(), "look");
}

#[test]
fn claude_codes_command_has_its_text_and_its_output() {
    let events = [("tool.output", json!({"output": ANSWER}))];
    let tool = span_with_events("claude_code.tool", json!({"full_command": "date"}), &events);
    assert_eq!([text(tool.input()), text(tool.output())], ["date", ANSWER]);
}

#[test]
fn a_streamed_call_of_the_agents_sdk_has_its_reply_and_its_cached_tokens_in_a_listed_response() {
    let response = json!([{
        "object": "response",
        "output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]}],
        "usage": {"input_tokens": 118, "input_tokens_details": {"cached_tokens": 50}, "output_tokens": 14},
    }]);
    let call = span(
        "generation",
        json!({
            "openinference.span.kind": "LLM",
            "llm.token_count.prompt": 118,
            "output.value": response.to_string(),
        }),
    );
    assert_eq!(call.output().unwrap().last_said_by("assistant").unwrap(), ANSWER);
    assert_eq!(call.head.usage.cache_read_tokens, Some(50));
}

#[test]
fn a_run_of_smolagents_has_its_task_and_its_answer_and_fails_at_its_limit() {
    let task = format!("Given by your manager.\n---\nTask:\n{QUESTION}\n---\nYou're helping them.");
    let full = |state| format!("RunResult(output='{ANSWER}', state='{state}', steps=[])");
    for (output, has_failed) in [
        (ANSWER.to_owned(), false),
        (format!("ActionStep(step_number=1)FinalAnswerStep(output='{ANSWER}')"), false),
        (full("success"), false),
        (full("max_steps_error"), true),
    ] {
        let attributes = json!({
            "openinference.span.kind": "AGENT",
            "smolagents.max_steps": 3,
            "input.value": json!({"task": task, "stream": false}).to_string(),
            "output.value": output,
        });
        let run = span("helper.run", attributes);
        assert_eq!(run.input().unwrap().last_said_by("user").unwrap(), QUESTION);
        assert_eq!(run.output().unwrap().last_said_by("assistant").unwrap(), ANSWER);
        let failure = (Verdict::Failed, "the agent reached its limit of steps".into());
        assert_eq!(Verdict::of(&run, None), has_failed.then_some(failure));
    }
}

#[test]
fn the_tools_of_smolagents_and_llamaindex_have_their_own_arguments_and_results() {
    let arguments = json!({"city": "Oslo"});
    let of_smolagents = json!({"args": [], "sanitize_inputs_outputs": true, "kwargs": arguments});
    let tool_output =
        json!({"blocks": [{"text": ANSWER}], "raw_output": ANSWER, "is_error": false});
    for (input, output) in [
        (of_smolagents, ANSWER.to_owned()),
        (json!({"kwargs": arguments}), tool_output.to_string()),
    ] {
        let attributes = json!({
            "openinference.span.kind": "TOOL",
            "input.value": input.to_string(),
            "output.value": output,
        });
        let tool = span("weather", attributes);
        assert_eq!([text(tool.input()), text(tool.output())], [&arguments.to_string(), ANSWER]);
    }
}

#[test]
fn adk_counts_reasoning_once_and_its_quotations_are_not_the_users_words() {
    let user = |parts: &[&str]| {
        let parts = Vec::from_iter(parts.iter().map(|it| json!({"type": "text", "content": it})));
        json!({"role": "user", "parts": parts})
    };
    let prompt = json!([user(&[QUESTION]), user(&["For context:", "[triage] said: Ask Ann."])]);
    for (model, output_tokens) in [("openai/gpt-5", 60), ("gemini-2.5-pro", 100)] {
        let attributes = json!({
            "gen_ai.operation.name": "generate_content",
            "gcp.vertex.agent.event_id": "e1",
            "gen_ai.request.model": model,
            "gen_ai.usage.output_tokens": 100,
            "gen_ai.usage.reasoning.output_tokens": 40,
            "gen_ai.input.messages": prompt.to_string(),
        });
        let call = span("generate_content", attributes);
        assert_eq!(call.head.usage.output_tokens, Some(output_tokens));
        assert_eq!(call.input().unwrap().last_said_by("user").unwrap(), QUESTION);
    }
}

#[test]
fn crewais_message_is_the_task_in_its_prompt() {
    let prompt = format!("\nCurrent Task: {QUESTION}\n\nThis is the expected criteria: a word.");
    assert_eq!(without_template(prompt), QUESTION);
}
