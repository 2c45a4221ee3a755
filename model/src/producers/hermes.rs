//! Hermes, as NeMo Relay traces it. swarm's own Hermes plugin sends the GenAI conventions instead.

use memchr::memmem;

use super::{Oddities, Producer, between, json_member};
use crate::dialect::Draft;
use crate::handoff::{KnownTool, Opening, Style};
use crate::routine::{Routine, Scheduler};
use crate::{Kind, Purpose, Role, Span, SpanId, Status, json};

const TURN_KEYS: [&str; 2] =
    ["openinference.metadata.turn_id", "nemo_relay.start.metadata.turn_id"];
/// Their values are `<turn key>:api:<number>`.
const REQUEST_KEYS: [&str; 4] = [
    "openinference.metadata.api_request_id",
    "nemo_relay.start.metadata.api_request_id",
    "nemo_relay.end.metadata.api_request_id",
    "api_request_id",
];
const CALL_ROLE_KEYS: [&str; 2] =
    ["openinference.metadata.call_role", "nemo_relay.start.metadata.call_role"];
/// Hermes 0.19 ends a failed model call with status OK, and one of these.
const ERROR_KEYS: [&str; 2] = ["nemo_relay.end.output.error", "nemo_relay.end.data.error"];

/// Only its prompt shows that a model call belongs to a background review.
const REVIEW_PROMPT: &str = "Review the conversation above and ";
const REVIEW_TOPICS: [&str; 3] =
    ["update the skill library", "update two things", "consider saving to memory"];

const CRON_PREAMBLE: &str = "[IMPORTANT: You are running as a scheduled cron job.";
/// Hermes names a job after this much of its prompt, unless it is given a name.
const JOB_NAME_CHARACTERS: usize = 50;

#[rustfmt::skip]
pub(super) const PRODUCER: Producer = Producer {
    placeholders: &[r#"{"content":null}"#],
    error_keys: &ERROR_KEYS,
    oddities: Some(Oddities {
        keys: &[
            TURN_KEYS[0], TURN_KEYS[1], REQUEST_KEYS[0], REQUEST_KEYS[1], REQUEST_KEYS[2],
            REQUEST_KEYS[3], CALL_ROLE_KEYS[0], CALL_ROLE_KEYS[1],
        ],
        name_prefixes: &[
            "hermes", "invoke_agent hermes", "execute_tool hermes.", "mark:hermes.", "handoff ho.",
            "chat unknown",
        ],
        correct,
    }),
    handoff_tools: &[
        KnownTool::new("message_teammate", Style::Waits).to("teammate").saying("message").answering("reply"),
        KnownTool::new("message_agent", Style::Sends).to("target").saying("message"),
        KnownTool::new("a2a_call", Style::Waits).to("agent").saying("message"),
        KnownTool::new("delegate_task", Style::Subagent).saying("tasks.goal|goal").answering("results.summary"),
        KnownTool::new("kanban_create", Style::Sends).to("assignee").saying("body|title"),
    ],
    opening,
    ticket,
    scheduler: Some(Scheduler { of_session: job_of_session, in_result: job_in_result }),
    message_in: job_prompt,
    service_prefixes: &["hermes-"],
    ..Producer::EMPTY
};

fn correct(draft: &mut Draft<'_, '_>) {
    let of_request = || Some(draft.first_text(&REQUEST_KEYS)?.rsplit_once(":api:")?.0);
    let turn_key = draft.first_text(&TURN_KEYS).or_else(of_request);
    // A turn key is `<session>:<task>:<nonce>`.
    let session = turn_key.and_then(|key| Some(key.split_once(':')?.0));
    draft.head.turn_key = turn_key;
    draft.head.session_id = draft.head.session_id.or(session);
    cast_by_name(draft);
    if draft.head.kind == Kind::Llm {
        draft.head.purpose = purpose(draft);
        if draft.first_text(&ERROR_KEYS).is_some() {
            draft.head.status = Status::Error;
        }
    }
}

/// Relay's projections disagree about the kinds of these spans, so the name decides.
fn cast_by_name(draft: &mut Draft<'_, '_>) {
    let head = &draft.head;
    let (role, kind) = match head.name.strip_prefix("invoke_agent ").unwrap_or(head.name) {
        "hermes.turn" => (Role::Turn, Kind::Agent),
        "hermes.session" => (Role::Session, Kind::Chain),
        "hermes.logical_llm_call" | "hermes.task_run" => (Role::Bookkeeping, Kind::Chain),
        // Hermes keeps a second copy of each call, without tokens, for its own metrics.
        "hermes.model_call" | "hermes.tool_call" | "execute_tool hermes.tool_call" => {
            (Role::Bookkeeping, Kind::Other)
        }
        "chat unknown" if head.provider.is_none() && !head.usage.is_known() => {
            (Role::Bookkeeping, Kind::Other)
        }
        name if name.starts_with("hermes-session-") => (Role::Session, Kind::Chain),
        name if name.starts_with("mark:hermes.") => (Role::Bookkeeping, Kind::Other),
        name if name.starts_with("handoff ho.") => {
            draft.head.session_id = name.strip_prefix("handoff ");
            (Role::Marker, Kind::Other)
        }
        _ => return,
    };
    draft.cast_as(role, kind);
}

fn purpose(draft: &Draft<'_, '_>) -> Purpose {
    match draft.first_text(&CALL_ROLE_KEYS).and_then(|role| role.strip_prefix("auxiliary")) {
        Some(task) if task.contains("title") => Purpose::Title,
        Some(task) if task.contains("compress") => Purpose::Compression,
        Some(task) if task.contains("approval") => Purpose::Approval,
        Some(_) => Purpose::Auxiliary,
        None if is_review(draft) => Purpose::Review,
        None => draft.head.purpose,
    }
}

fn is_review(draft: &Draft<'_, '_>) -> bool {
    let asks_for_review = |message: &str| {
        let topic = message.strip_prefix(REVIEW_PROMPT);
        topic.is_some_and(|topic| REVIEW_TOPICS.iter().any(|known| topic.starts_with(known)))
    };
    // The quotes keep out a tool's result that merely holds those words.
    const IN_JSON: &str = r#""content":""#;
    let in_json = |json: &str| {
        memmem::find_iter(json.as_bytes(), IN_JSON)
            .any(|at| asks_for_review(&json[at + IN_JSON.len()..]))
    };
    draft.texts().any(asks_for_review)
        || draft.text("nemo_relay.start.input.content").is_some_and(in_json)
}

fn opening(message: &str) -> Option<Opening> {
    if message.starts_with("[ASYNC DELEGATION") {
        return id_in(message, "deleg_").map(Opening::Result);
    }
    if message.starts_with("[IMPORTANT: Background process") {
        return id_in(message, "proc_").map(Opening::Result);
    }
    if let Some(task) = message.strip_prefix("work kanban task ") {
        return task.split_whitespace().next().map(|id| Opening::Assignment(id.to_owned()));
    }
    let room = between(message.strip_prefix("[Discussion: ")?, "\"", "\"")?;
    Some(Opening::Room(room.to_owned()))
}

fn ticket(tool_name: &str, result: &str) -> Option<String> {
    let member = |quoted_name| json_member(result, quoted_name);
    let id = match tool_name {
        "delegate_task" => member(r#""delegation_id""#),
        "message_agent" => member(r#""process_id""#),
        "kanban_create" => member(r#""task_id""#),
        "terminal" => member(r#""session_id""#).filter(|id| id.starts_with("proc_")),
        _ => None,
    };
    id.map(str::to_owned)
}

/// Each run of a job has a session of its own, `cron_<job id>_<date>_<time>`.
fn job_of_session(session_id: &str, prompt: Option<&str>) -> Option<Routine> {
    let (id, time) = session_id.strip_prefix("cron_")?.split_once('_')?;
    if !time.split('_').all(|digits| digits.parse::<u32>().is_ok()) {
        return None;
    }
    // A script's output or a skill comes before the job's own words, and differs from run to run.
    let own_words = prompt.filter(|prompt| !prompt.starts_with(['#', '[']));
    let name = own_words.map(|words| String::from_iter(words.chars().take(JOB_NAME_CHARACTERS)));
    Routine::new(id, name.as_deref().unwrap_or(id))
}

fn job_in_result(call: &Span, result: &str) -> Option<Routine> {
    if call.head.tool_name.as_deref() != Some("cronjob") {
        return None;
    }
    // Relay's OpenInference projection gives only the result's `message` as the output.
    let whole = call.body.attributes.get("nemo_relay.end.output").map(json::parsed);
    let result = whole.or_else(|| json::container(result))?;
    Routine::new(result["job"]["job_id"].as_str()?, result["job"]["name"].as_str()?)
}

fn job_prompt(message: &str) -> Option<&str> {
    Some(message.strip_prefix(CRON_PREAMBLE)?.split_once("]\n\n")?.1)
}

/// The first word that starts with `prefix`.
fn id_in(message: &str, prefix: &str) -> Option<String> {
    let mut words = message.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.find(|word| word.starts_with(prefix)).map(str::to_owned)
}

/// The [`digest`](crate::text::digest) of the message that opened a session, where the session's
/// id gives it. Hermes names a session `api-<digest>` unless its caller chose a name.
pub fn message_digest_of_session(session_id: &str) -> Option<u64> {
    Some(session_id.strip_prefix("api-")?.parse::<SpanId>().ok()?.0)
}
