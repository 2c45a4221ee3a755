//! Codex's transcripts: one `rollout-….jsonl` for each thread, be it a session or a subagent.

use opentelemetry_proto::tonic::common::v1::KeyValue;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use swarm_model::dialect::token_count;
use uuid::Uuid;

use super::conversation::{Agent, Conversation};
use super::parts::parts;
use super::{Output, note_unknown, time_of};
use crate::content::{flattened, text_of, text_part};
use crate::ids::Id;
use crate::json::{Take, parsed};
use crate::spans::Attributes;

/// Kinds of line and of item that hold no work.
const BOOKKEEPING: &[&str] =
    &["world_state", "inter_agent_communication_metadata", "ghost_snapshot", "compaction"];
/// How the text of a command's result gives its exit code.
const EXIT_CODES: [&str; 2] = ["Process exited with code ", "Exit code: "];

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Codex {
    conversation: Conversation,
    /// The thread that the history began in, which a fork repeats.
    first_thread_id: String,
    model: Option<String>,
    time: u64,
    /// The thread's tokens so far. A count that repeats this is no new call.
    total_tokens: i64,
    /// Newer versions record each call's usage, and then repeat it as a count.
    has_usage_records: bool,
    /// Newer versions say when a turn starts, and older ones only what the user said.
    marks_turns: bool,
    /// How many turns have begun that were not marked. It tells apart those with the same prompt.
    unmarked_turns: u64,
    /// Whether the lines are a fork's copy of turns that were taken before it began.
    is_in_history: bool,
    #[serde(skip)]
    stage: Stage,
}

/// How far the last model call has come.
#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Over,
    /// It has said something, and its usage will end it.
    Speaking,
    /// Its usage came first, as in early versions, and what it said follows.
    Counted,
}

impl Codex {
    pub fn read(&mut self, mut line: Value, output: &mut Output) -> Option<Self> {
        self.time = time_of(&line).unwrap_or(self.time);
        let payload = line.take_field("payload");
        match line["type"].as_str().unwrap_or_default() {
            "session_meta" => self.read_session(&payload),
            "event_msg" => return self.read_event(payload, output),
            "turn_context" | "compacted" => {
                self.model = payload["model"].as_str().map(str::to_owned).or(self.model.take());
                if self.stage == Stage::Counted {
                    self.stage = Stage::Over;
                }
            }
            _ if self.is_in_history => {}
            "response_item" => return self.read_item(payload, output),
            "token_usage_record" => {
                let bookmark = self.count(&payload["usage"], output);
                self.has_usage_records = true;
                self.conversation.call()?.response_id =
                    payload["response_id"].as_str().map(str::to_owned);
                return bookmark;
            }
            kind if BOOKKEEPING.contains(&kind) => {}
            kind => note_unknown(kind, output),
        }
        None
    }

    pub fn finish(mut self, output: &mut Output) {
        self.conversation.end_turn(None, output);
    }

    fn read_session(&mut self, session: &Value) {
        let text = |pointers: &[&str]| {
            pointers.iter().find_map(|at| session.pointer(at)?.as_str()).map(str::to_owned)
        };
        let id = text(&["/id"]);
        self.first_thread_id = id.clone().unwrap_or_default();
        // A second one is that of the thread which this one was forked from.
        if self.conversation.agent.session_id.is_some() {
            return;
        }
        let parent = text(&["/parent_thread_id", "/source/subagent/thread_spawn/parent_thread_id"]);
        let name = text(&[
            "/agent_role",
            "/source/subagent/thread_spawn/agent_role",
            "/agent_nickname",
            "/source/subagent",
        ]);
        self.conversation = Conversation::of(Agent {
            name: name
                .unwrap_or_else(|| if parent.is_some() { "subagent" } else { "codex" }.into()),
            id: id.clone().filter(|_| parent.is_some()),
            call_id: None,
            session_id: id,
            parent_session_id: parent,
            provider: text(&["/model_provider"]),
        });
    }

    fn read_event(&mut self, mut event: Value, output: &mut Output) -> Option<Self> {
        let kind = event.take_text("type").unwrap_or_default();
        match &*kind {
            "task_started" | "turn_started" if let Some(turn_id) = event["turn_id"].as_str() => {
                self.marks_turns = true;
                self.is_in_history = self.is_before_thread(turn_id);
                if !self.is_in_history {
                    self.begin_turn(turn_id, output);
                    self.conversation.name_turn(turn_id);
                }
            }
            "token_count" => return self.read_count(&event["info"], output),
            _ if self.is_in_history => {}
            "user_message" => self.ask(parts(event.take_field("message")), output),
            "item_completed" if event["item"]["type"] == "UserMessage" => {
                self.ask(parts(event["item"].take_field("content")), output);
            }
            "error" => {
                self.conversation.fail(event["message"].as_str().unwrap_or_default(), self.time)
            }
            "task_complete" | "turn_complete" | "turn_aborted" => {
                if kind == "turn_aborted" {
                    self.conversation
                        .fail(event["reason"].as_str().unwrap_or("aborted"), self.time);
                }
                self.conversation.end_turn(Some(self.time), output);
                self.stage = Stage::Over;
            }
            // The other events are for the screen, and repeat the items.
            _ => {}
        }
        None
    }

    /// Both ids are UUIDs of version 7, which sort by time.
    fn is_before_thread(&self, turn_id: &str) -> bool {
        let time = |id: &str| Some(Uuid::try_parse(id).ok()?.get_timestamp()?.to_unix());
        let thread = self.conversation.agent.session_id.as_deref().and_then(time);
        time(turn_id).zip(thread).is_some_and(|(turn, thread)| turn < thread)
    }

    fn begin_turn(&mut self, name: &str, output: &mut Output) {
        self.stage = Stage::Over;
        self.conversation.begin_turn(
            Id::of_texts(&[&self.first_thread_id, name]),
            self.time,
            output,
        );
    }

    fn ask(&mut self, prompt: Vec<Value>, output: &mut Output) {
        if !self.marks_turns {
            // A fork repeats these, and gives its copy of a line a new time.
            let text = (output.without_secrets)(flattened(&prompt).unwrap_or_default());
            self.unmarked_turns += 1;
            let name = format!("{} {} {text}", self.unmarked_turns, self.total_tokens);
            self.begin_turn(&name, output);
        }
        // What the user adds while the agent works is only input to its next call.
        if matches!(self.conversation.turn(), Some((_, 0))) {
            self.conversation.ask(prompt, self.time, output);
        }
    }

    fn read_count(&mut self, info: &Value, output: &mut Output) -> Option<Self> {
        let total = token_count(&info["total_token_usage"]["total_tokens"])?;
        let is_new = total != self.total_tokens && !self.has_usage_records && !self.is_in_history;
        let usage = &info["last_token_usage"];
        // After a compaction, a count gives only the size of the context.
        let is_call = is_new && token_count(&usage["input_tokens"]) > Some(0);
        let bookmark = is_call.then(|| self.count(usage, output)).flatten();
        self.total_tokens = total;
        bookmark
    }

    fn count(&mut self, counts: &Value, output: &mut Output) -> Option<Self> {
        let bookmark = (self.stage != Stage::Speaking).then(|| self.begin_call(output));
        self.stage = if bookmark.is_some() { Stage::Counted } else { Stage::Over };
        self.conversation.call()?.usage = usage(counts);
        // This makes the copy that has the usage a later revision.
        self.conversation.say([], self.time);
        bookmark
    }

    fn begin_call(&mut self, output: &mut Output) -> Self {
        let bookmark = Self {
            conversation: self.conversation.bookmark(),
            first_thread_id: self.first_thread_id.clone(),
            model: self.model.clone(),
            stage: Stage::Over,
            ..*self
        };
        let outside_turns =
            || (Id::of_texts(&[&self.first_thread_id, &self.total_tokens.to_string()]), 0);
        let (turn, calls) = self.conversation.turn().unwrap_or_else(outside_turns);
        self.conversation.begin_call(turn.part("call", calls), self.time, output);
        self.conversation.call().into_iter().for_each(|call| call.model.clone_from(&self.model));
        bookmark
    }

    fn read_item(&mut self, mut item: Value, output: &mut Output) -> Option<Self> {
        let kind = item.take_text("type").unwrap_or_default();
        match &*kind {
            "message" if item["role"] != "assistant" => {
                let role = if item["role"] == "user" { "user" } else { "system" };
                self.conversation.hear(role, parts(item.take_field("content")), self.time);
            }
            // What another agent sent.
            "agent_message" => {
                let said = parts(item.take_field("content"));
                self.ask(said.clone(), output);
                self.conversation.hear("user", said, self.time);
            }
            "message" | "reasoning" => return self.read_output(&kind, item, output),
            _ if kind.ends_with("_call") => return self.read_output(&kind, item, output),
            _ if kind.ends_with("_output") => self.read_result(item, output),
            kind if BOOKKEEPING.contains(&kind) => {}
            kind => note_unknown(kind, output),
        }
        None
    }

    /// Reads something that the model said or asked for.
    fn read_output(&mut self, kind: &str, mut item: Value, output: &mut Output) -> Option<Self> {
        let bookmark = (self.stage == Stage::Over).then(|| self.begin_call(output));
        if bookmark.is_some() {
            self.stage = Stage::Speaking;
        }
        let name = item.take_text("name").unwrap_or_else(|| kind.trim_end_matches("_call").into());
        let mut given =
            ["arguments", "input", "action", "content"].into_iter().map(|key| item.take_field(key));
        let given = given.find(|value| !value.is_null()).unwrap_or_default();
        match (kind, item.take_text("call_id")) {
            (_, Some(call_id)) => {
                self.conversation.use_tool(call_id, &name, parsed(given), self.time, output)
            }
            ("message", _) => self.conversation.say(parts(given), self.time),
            ("reasoning", _) => self.conversation.say(parts(item.take_field("summary")), self.time),
            // The provider ran it, within the call.
            _ => {
                let part = serde_json::json!({ "type": "server_tool_call", "name": name, "server_tool_call": given });
                self.conversation.say([part], self.time);
            }
        }
        bookmark
    }

    fn read_result(&mut self, mut item: Value, output: &mut Output) {
        let call_id = item.take_text("call_id").unwrap_or_default();
        let result = match item.take_field("output") {
            Value::Object(fields) => vec![text_part(Value::Object(fields).to_string())],
            other => parts(other),
        };
        let text = result.first().and_then(text_of).unwrap_or_default();
        let fields: Value = serde_json::from_str(text).unwrap_or_default();
        if let Some(agent_id) = fields["agent_id"].as_str() {
            self.conversation.start_task(&call_id, agent_id, output);
        }
        let header = text.lines().take_while(|line| *line != "Output:").take(8);
        let mut codes =
            header.flat_map(|line| EXIT_CODES.iter().filter_map(move |it| line.strip_prefix(it)));
        let has_failed = codes.any(|code| code.trim() != "0")
            || fields["metadata"]["exit_code"].as_i64().is_some_and(|code| code != 0);
        self.conversation.end_tool(&call_id, &result, has_failed, self.time, output);
    }
}

fn usage(counts: &Value) -> Vec<KeyValue> {
    let mut attributes = Vec::new();
    for (key, name) in [
        ("gen_ai.usage.input_tokens", "input_tokens"),
        ("gen_ai.usage.output_tokens", "output_tokens"),
        ("gen_ai.usage.cache_read.input_tokens", "cached_input_tokens"),
        ("gen_ai.usage.cache_write.input_tokens", "cache_write_input_tokens"),
        ("gen_ai.usage.reasoning.output_tokens", "reasoning_output_tokens"),
    ] {
        attributes.put(key, token_count(&counts[name]));
    }
    attributes
}
