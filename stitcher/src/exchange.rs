//! What a tool was asked and what it answered.

use std::cell::OnceCell;

use serde_json::Value;
use swarm_model::messages::{self, Part, Payload};
use swarm_model::text::clip;
use swarm_model::{Kind, Span, Status, named_enum};

named_enum! {
    /// What went wrong with a span. A tool's result can say so while its status is OK.
    Verdict {
        Failed = "failed",
        Blocked = "blocked",
        TimedOut = "timed out",
    }
}

impl Verdict {
    /// The verdict on a span and the words that it rests on. `result` is a tool's.
    pub(crate) fn of(span: &Span, result: Option<&str>) -> Option<(Self, String)> {
        let thrown =
            (span.head.status == Status::Error).then(|| span.body.error().unwrap_or_default());
        let error = thrown.map(str::to_owned).or_else(|| error_in(result?))?;
        let words = clip(&error, 400).to_lowercase();
        let says = |signs: &[&str]| signs.iter().any(|sign| words.contains(sign));
        let verdict = if says(&["timed out", "timed_out", "timeout", "did not answer within"]) {
            Self::TimedOut
        } else if says(&["blocked", "policy_denied", "denied by policy"]) {
            Self::Blocked
        } else {
            Self::Failed
        };
        Some((verdict, error))
    }
}

fn error_in(result: &str) -> Option<String> {
    let Ok(Value::Object(object)) = serde_json::from_str(result) else {
        let opening = clip(result.trim_start(), 24).to_lowercase();
        let signs = ["error:", "blocked:", "blocked by", "timed out after", "command timed out"];
        return signs.iter().any(|sign| opening.starts_with(sign)).then(|| result.to_owned());
    };
    let is_set =
        |error: &&Value| !matches!(error, Value::Null | Value::Bool(false)) && **error != "";
    let is_bad = |status: &&Value| {
        ["blocked", "timeout", "timed_out", "error"].iter().any(|bad| *status == bad)
    };
    object.get("error").filter(is_set).or(object.get("status").filter(is_bad)).map(messages::plain)
}

/// The model calls of one turn, whose messages repeat each tool's arguments and result.
pub(crate) struct Neighbours<'s>(Vec<ModelCall<'s>>);

struct ModelCall<'s> {
    span: &'s Span,
    input: OnceCell<Option<Payload>>,
    output: OnceCell<Option<Payload>>,
}

impl<'s> Neighbours<'s> {
    /// `spans` are in order of start.
    pub fn among(spans: impl IntoIterator<Item = &'s Span>) -> Self {
        let calls = spans.into_iter().filter(|span| span.head.kind == Kind::Llm);
        Self(
            calls
                .map(|span| ModelCall { span, input: OnceCell::new(), output: OnceCell::new() })
                .collect(),
        )
    }

    pub fn arguments(&self, tool: &Span) -> Option<String> {
        tool.input().map(|input| input.to_text()).or_else(|| {
            self.parts_around(tool).find_map(|part| match part {
                Part::ToolCall { id, name, arguments } if *id == tool.head.tool_call_id => {
                    // With tool search on, the model calls a wrapper that holds the real call.
                    let wrapped = arguments.get("arguments").filter(|_| name == "tool_call");
                    Some(messages::plain(wrapped.unwrap_or(arguments)))
                }
                _ => None,
            })
        })
    }

    pub fn result(&self, tool: &Span) -> Option<String> {
        tool.output().map(|output| output.to_text()).or_else(|| {
            self.parts_around(tool).find_map(|part| match part {
                Part::ToolCallResponse { id, response } if *id == tool.head.tool_call_id => {
                    Some(response.clone())
                }
                _ => None,
            })
        })
    }

    /// The next prompt from its end, then the answer before the tool, which streaming can cut.
    fn parts_around(&self, tool: &Span) -> impl Iterator<Item = &Part> {
        let calls = if tool.head.tool_call_id.is_some() { &self.0[..] } else { &[] };
        let (before, after) = calls.split_at(calls.partition_point(|call| {
            call.span.head.start() < tool.head.end().max(tool.head.start() + 1)
        }));
        let prompts = after.iter().take(2).map(|call| call.input.get_or_init(|| call.span.input()));
        let answers =
            before.last().into_iter().map(|call| call.output.get_or_init(|| call.span.output()));
        prompts.chain(answers).flatten().flat_map(|payload| payload.parts().rev())
    }
}
