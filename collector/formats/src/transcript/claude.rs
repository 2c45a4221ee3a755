//! Claude Code's transcripts: `SESSION.jsonl`, and `agent-ID.jsonl` for each subagent.

use opentelemetry_proto::tonic::common::v1::KeyValue;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use swarm_model::dialect::token_count;

use super::conversation::{Agent, Conversation};
use super::parts::parts;
use super::{Output, note_unknown, time_of};
use crate::content::{flattened, text_of, text_part};
use crate::ids::Id;
use crate::json::Take;
use crate::spans::Attributes;

/// Kinds of line that hold no work: titles, settings, progress and what a request was built from.
#[rustfmt::skip]
const BOOKKEEPING: &[&str] = &[
    "agent-color", "agent-name", "agent-setting", "ai-title", "api-request", "api-request-blob",
    "api-request-route", "api-request-shape", "atis-latch", "attachment", "bridge-session",
    "cost-state", "custom-title", "file-history-snapshot", "last-prompt", "mode", "permission-mode",
    "pr-link", "progress", "queue-operation", "summary", "system", "tag", "tools-used",
    "worktree-state",
];
/// Where a tool's result gives the id of the subagent or background task that it started.
const TASK_IDS: [&str; 3] = ["agentId", "resumedAgentId", "backgroundTaskId"];
/// How the output of something that the user ran without the model starts.
const LOCAL_OUTPUT: [&str; 3] = ["<local-command-", "<bash-", "<system-reminder>"];
/// The model of a message that Claude Code wrote itself.
const NO_MODEL: &str = "<synthetic>";
/// The subagents whose files may start with a copy of the session's history.
const OFFSHOOTS: [Offshoot; 2] = [
    Offshoot {
        id_prefix: "acompact",
        name: "compaction",
        openings: &[
            "Your task is to create a detailed summary",
            "CRITICAL: Respond with TEXT ONLY",
        ],
    },
    Offshoot {
        id_prefix: "aside_question",
        name: "side-question",
        openings: &["<system-reminder>This is a side question"],
    },
];
/// More than are ever run at once.
const MAX_SIDECHAINS: usize = 64;

struct Offshoot {
    id_prefix: &'static str,
    name: &'static str,
    /// How its own prompt starts. Nothing else marks where the history ends.
    openings: &'static [&'static str],
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Claude {
    /// The id of the tool call that started the subagent whose file this is, until its first line.
    #[serde(skip)]
    call_id: Option<String>,
    /// The agent whose file this is.
    own: Option<Thread>,
    /// Version 1 writes subagents' lines in the session's file, each pointing at the one before.
    #[serde(skip)]
    sidechains: Vec<Thread>,
}

#[derive(Serialize, Deserialize)]
struct Thread {
    conversation: Conversation,
    time: u64,
    #[serde(skip)]
    last_line: Value,
    /// A slash command or a summary, which starts a turn only if the model is then called.
    #[serde(skip)]
    possible_prompt: Option<(Vec<Value>, u64)>,
    /// Set while the lines are an offshoot's copy of the history.
    #[serde(skip)]
    in_history_of: Option<&'static Offshoot>,
}

impl Claude {
    pub fn started_by(call_id: Option<&str>) -> Self {
        Self { call_id: call_id.map(str::to_owned), ..Self::default() }
    }

    pub fn read(&mut self, line: Value, output: &mut Output) -> Option<Self> {
        match line["type"].as_str().unwrap_or_default() {
            "user" | "assistant" if line["message"].is_object() => {}
            "attachment" if line["attachment"]["type"] == "queued_command" => {}
            kind if BOOKKEEPING.contains(&kind) => return None,
            kind => {
                note_unknown(kind, output);
                return None;
            }
        }
        let is_own =
            |own: &Thread| own.conversation.agent.id.as_deref() == line["agentId"].as_str();
        if line["isSidechain"] != true {
            // A session's file can start with a subagent's lines.
            self.sidechains.extend(self.own.take_if(|own| own.conversation.agent.id.is_some()));
        } else if line["agentId"].is_null() || !self.own.as_ref().is_none_or(is_own) {
            self.sidechain(&line, output).read(line, output);
            return None;
        }
        let own = self.own.get_or_insert_with(|| Thread::new(&line, self.call_id.take()));
        let bookmark = own.read(line, output)?;
        self.sidechains.drain(..).for_each(|thread| thread.finish(output));
        Some(Self { own: Some(bookmark), ..Self::default() })
    }

    pub fn finish(self, output: &mut Output) {
        self.own.into_iter().chain(self.sidechains).for_each(|thread| thread.finish(output));
    }

    fn sidechain(&mut self, line: &Value, output: &mut Output) -> &mut Thread {
        let answered = line["message"]["content"][0]["tool_use_id"].as_str().unwrap_or_default();
        let continues = |thread: &Thread| match line["agentId"].as_str() {
            Some(id) => thread.conversation.agent.id.as_deref() == Some(id),
            None => thread.last_line == line["parentUuid"] || thread.conversation.awaits(answered),
        };
        let goes_on = line["parentUuid"].is_string() && line["agentId"].is_null();
        let latest = self.sidechains.len().checked_sub(1).filter(|_| goes_on);
        let index = self.sidechains.iter().position(continues).or(latest).unwrap_or_else(|| {
            if self.sidechains.len() >= MAX_SIDECHAINS {
                self.sidechains.remove(0).finish(output);
            }
            self.sidechains.push(Thread::new(line, None));
            self.sidechains.len() - 1
        });
        &mut self.sidechains[index]
    }
}

impl Thread {
    fn new(first_line: &Value, call_id: Option<String>) -> Self {
        let text = |key: &str| first_line[key].as_str().map(str::to_owned);
        let is_subagent = first_line["isSidechain"] == true;
        let id = text("agentId").filter(|_| is_subagent);
        let offshoot = OFFSHOOTS.iter().find(|it| id.iter().any(|id| id.starts_with(it.id_prefix)));
        let name = match offshoot {
            Some(offshoot) => offshoot.name.into(),
            None if is_subagent => "subagent".into(),
            None => text("agentName").unwrap_or("claude-code".into()),
        };
        let agent = Agent {
            name,
            session_id: text("sessionId"),
            parent_session_id: is_subagent.then(|| text("sessionId").unwrap_or_default()),
            id,
            call_id,
            provider: Some("anthropic".into()),
        };
        Self { in_history_of: offshoot, ..Self::resuming(Conversation::of(agent), 0) }
    }

    fn resuming(conversation: Conversation, time: u64) -> Self {
        Self {
            conversation,
            time,
            last_line: Value::Null,
            possible_prompt: None,
            in_history_of: None,
        }
    }

    /// Returns a bookmark if the line starts a model call.
    fn read(&mut self, mut line: Value, output: &mut Output) -> Option<Self> {
        self.last_line = line.take_field("uuid");
        if line["type"] == "attachment" {
            self.read_queued(line);
            return None;
        }
        self.time = time_of(&line).unwrap_or(self.time);
        if let Some(offshoot) = self.in_history_of {
            self.pass_history(offshoot, line, output);
            return None;
        }
        let agent = &mut self.conversation.agent;
        // A resumed session's file starts with lines of the earlier one.
        agent.session_id = line.take_text("sessionId").or(agent.session_id.take());
        if let Some(name) = line.take_text("attributionAgent") {
            agent.name = name;
        }
        if line["type"] == "assistant" {
            return self.read_reply(line, output);
        }
        self.read_user(line, output);
        None
    }

    fn finish(mut self, output: &mut Output) {
        self.conversation.end_turn(None, output);
    }

    /// Reads what was typed, or what came, while the agent worked. It is input to the next call.
    fn read_queued(&mut self, mut line: Value) {
        if self.in_history_of.is_none() {
            let prompt = line.take_field("attachment").take_field("prompt");
            self.conversation.overhear("user", parts(prompt));
        }
    }

    /// Skips a line, which the session's own file has too, unless it is the offshoot's prompt.
    fn pass_history(&mut self, offshoot: &Offshoot, mut line: Value, output: &mut Output) {
        let said = parts(line.take_field("message").take_field("content"));
        let opens = |text: &&str| offshoot.openings.iter().any(|it| text.starts_with(it));
        let prompt = said.iter().filter_map(text_of).find(opens);
        let Some(prompt) = prompt.filter(|_| line["type"] == "user") else { return };
        let asked = prompt.split_once("</system-reminder>").map_or(prompt, |(_, asked)| asked);
        self.in_history_of = None;
        self.begin_turn(vec![text_part(asked.trim().into())], self.time, output);
        self.conversation.hear("user", said, self.time);
    }

    fn read_user(&mut self, mut line: Value, output: &mut Output) {
        let mut said = parts(line["message"].take_field("content"));
        for mut result in said.extract_if(.., |part| part["type"] == "tool_result") {
            let call_id = result.take_text("tool_use_id").unwrap_or_default();
            for task_id in TASK_IDS.iter().filter_map(|key| line["toolUseResult"][key].as_str()) {
                self.conversation.start_task(&call_id, task_id, output);
            }
            let (content, has_failed) =
                (parts(result.take_field("content")), result["is_error"] == true);
            self.conversation.end_tool(&call_id, &content, has_failed, self.time, output);
        }
        if !said.is_empty() {
            self.read_words(&line, &said, output);
            self.conversation.hear("user", said, self.time);
        }
    }

    /// Much of what has the user's role is not a request: notices, reminders and local output.
    fn read_words(&mut self, line: &Value, said: &[Value], output: &mut Output) {
        let is_local = |part: &&Value| {
            text_of(part).is_some_and(|text| LOCAL_OUTPUT.iter().any(|it| text.starts_with(it)))
        };
        let words = Vec::from_iter(said.iter().filter(|part| !is_local(part)).cloned());
        let text = words.iter().find_map(text_of).unwrap_or_default();
        let is_working = self.conversation.is_working();
        // The command before this has been answered without the model.
        if said.iter().filter_map(text_of).any(|text| text.starts_with("<local-command-stdout>")) {
            self.possible_prompt = None;
        }
        if text.starts_with("[Request interrupted") {
            if is_working || !text.contains("tool use") {
                self.conversation.fail("interrupted by the user", self.time);
            }
            self.conversation.end_turn(None, output);
        } else if let Some(command) = between(text, "<command-name>", "</command-name>") {
            let arguments = between(text, "<command-args>", "</command-args>").unwrap_or_default();
            let typed = format!("{command} {arguments}").trim_end().to_owned();
            self.possible_prompt = Some((vec![text_part(typed)], self.time));
        } else if line["isCompactSummary"] == true {
            if self.conversation.turn().is_none() {
                self.possible_prompt = Some((words, self.time));
            }
        } else if text.starts_with("<task-notification>") {
            if !is_working {
                self.begin_turn(words.clone(), self.time, output);
                let task_id = between(text, "<task-id>", "</task-id>").unwrap_or_default();
                self.conversation.wake(task_id, output);
            }
        } else if line["isMeta"] == true {
            // A message from another agent, which an idle subagent takes up as a new turn.
            if line["origin"].is_object() && !is_working {
                let sent = between(text, "while you were working:\n", "\n\nAddress this");
                self.begin_turn(vec![text_part(sent.unwrap_or(text).into())], self.time, output);
            }
        } else if !words.is_empty() {
            self.begin_turn(words, self.time, output);
        }
    }

    fn begin_turn(&mut self, prompt: Vec<Value>, time: u64, output: &mut Output) {
        self.possible_prompt = None;
        // A fork gives its copy of a line a new UUID and session, and keeps its time and text.
        // Subagents that start together with one prompt differ in their ids.
        let agent = &self.conversation.agent;
        let line = self.last_line.as_str().filter(|_| agent.parent_session_id.is_some());
        let agent_id = agent.id.as_deref().or(line).unwrap_or_default();
        let text = (output.without_secrets)(flattened(&prompt).unwrap_or_default());
        let id = Id::of_texts(&[&time.to_string(), agent_id, &text]);
        self.conversation.begin_turn(id, time, output);
        self.conversation.ask(prompt, time, output);
    }

    fn read_reply(&mut self, mut line: Value, output: &mut Output) -> Option<Self> {
        let mut message = line.take_field("message");
        let said = parts(message.take_field("content"));
        if message["model"] == NO_MODEL {
            if line["isApiErrorMessage"] == true {
                self.conversation.fail(&flattened(&said).unwrap_or_default(), self.time);
            }
            return None;
        }
        let (response_id, request_id) = (message.take_text("id"), line.take_text("requestId"));
        let is_same_call = self.conversation.call().is_some_and(|call| {
            response_id.is_some()
                && (&call.response_id, &call.request_id) == (&response_id, &request_id)
        });
        let bookmark = (!is_same_call).then(|| self.begin_call(&response_id, &request_id, output));
        for mut part in said {
            if part["type"] == "tool_use" {
                let call_id = part.take_text("id").unwrap_or_default();
                let name = part.take_text("name").unwrap_or_default();
                self.conversation.use_tool(
                    call_id,
                    &name,
                    part.take_field("input"),
                    self.time,
                    output,
                );
            } else {
                self.conversation.say([part], self.time);
            }
        }
        // A line may add nothing but its counts.
        self.conversation.say([], self.time);
        let call = self.conversation.call()?;
        (call.response_id, call.request_id) = (response_id, request_id);
        call.model = message.take_text("model");
        call.finish_reason = message.take_text("stop_reason").or(call.finish_reason.take());
        // Each line of a reply gives the counts so far, so the last has them all.
        if message["usage"].is_object() {
            call.usage = usage(&message["usage"], &line["costUSD"]);
        }
        bookmark
    }

    fn begin_call(
        &mut self,
        response_id: &Option<String>,
        request_id: &Option<String>,
        output: &mut Output,
    ) -> Self {
        if let Some((prompt, time)) = self.possible_prompt.take() {
            self.begin_turn(prompt, time, output);
        }
        let bookmark = Self::resuming(self.conversation.bookmark(), self.time);
        // Only Anthropic's own API gives a request id, and others' response ids may repeat.
        let request = request_id.clone().unwrap_or_else(|| self.time.to_string());
        let response = response_id.as_deref().or(self.last_line.as_str()).unwrap_or_default();
        self.conversation.begin_call(Id::of_texts(&[response, &request]), self.time, output);
        bookmark
    }
}

/// Anthropic leaves cached tokens out of its input count, and the GenAI conventions do not.
fn usage(usage: &Value, cost_usd: &Value) -> Vec<KeyValue> {
    let count = |pointer| usage.pointer(pointer).and_then(token_count);
    let (read, written) =
        (count("/cache_read_input_tokens"), count("/cache_creation_input_tokens"));
    let input =
        count("/input_tokens").map(|fresh| fresh + read.unwrap_or(0) + written.unwrap_or(0));
    let mut attributes = Vec::new();
    attributes.put("gen_ai.usage.input_tokens", input);
    attributes.put("gen_ai.usage.output_tokens", count("/output_tokens"));
    attributes.put("gen_ai.usage.cache_read.input_tokens", read);
    attributes.put("gen_ai.usage.cache_write.input_tokens", written);
    attributes.put(
        "gen_ai.usage.cache_write.1h.input_tokens",
        count("/cache_creation/ephemeral_1h_input_tokens"),
    );
    attributes.put(
        "gen_ai.usage.reasoning.output_tokens",
        count("/output_tokens_details/thinking_tokens"),
    );
    attributes.put("llm.cost.total", cost_usd.as_f64().filter(|usd| *usd > 0.0));
    attributes
}

fn between<'t>(text: &'t str, start: &str, end: &str) -> Option<&'t str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}
