//! What a step was asked and what it answered, in a line each, for the pages, the terminal and MCP.

use itertools::Itertools;
use serde_json::Value;
use swarm_index::View;
use swarm_index::spans::Bodies;
use swarm_model::messages::{Message, Part, Payload, plain};
use swarm_model::text::one_line;
use swarm_model::time::Nanos;
use swarm_model::{Kind, Purpose, json};
use swarm_stitcher::{Line, Placed, Tree, TurnId};

use crate::{Detail, Error, Reader, Result, find, load_with_findings};

const WIDTH: usize = 160;
/// An outline gives no briefs past this many lines, since each takes the reading of a body.
const MAX_BRIEFED_LINES: usize = 1000;
/// How far into nested JSON a brief looks.
const MAX_DEPTH: usize = 4;

/// The arguments that say most about a call, the most telling first.
#[rustfmt::skip]
const MAIN_ARGUMENTS: [&str; 19] = [
    "command", "cmd", "code", "query", "pattern", "url", "urls", "file_path", "path", "file",
    "filename", "goal", "task", "question", "message", "prompt", "input", "text", "content",
];
/// The fields that hold the substance of a result, the most telling first.
#[rustfmt::skip]
const MAIN_RESULTS: [&str; 12] = [
    "error", "output", "stdout", "stderr", "reply", "summary", "result", "results", "content",
    "text", "answer", "message",
];

/// The argument that says most about a tool call: a command, a path, a query.
pub fn main_argument(arguments: &str) -> String {
    in_brief(arguments, &MAIN_ARGUMENTS)
}

/// The substance of a tool's result, without the envelope around it.
pub fn result(result: &str) -> String {
    in_brief(result, &MAIN_RESULTS)
}

/// Where the messages of a prompt begin that the model has neither answered nor been given as
/// instructions. The last message always counts as new.
pub fn first_new(prompt: &[Message]) -> usize {
    let is_old = |message: &Message| message.role == "assistant" || is_instruction(message);
    let after_old = prompt.iter().rposition(is_old).map_or(0, |last| last + 1);
    after_old.min(prompt.len().saturating_sub(1))
}

pub(crate) fn is_instruction(message: &Message) -> bool {
    matches!(message.role.as_str(), "system" | "developer")
}

/// Reads the steps of some of a tree's lines, one body at a time, and keeps only what a row shows.
///
/// A tool's `arguments` and `result` become their briefs. A model call's `result` becomes what the
/// bot said while it called tools.
pub fn fill(view: &View, tree: &mut Tree, lines: impl Iterator<Item = usize>) -> Result<()> {
    let shown = lines.map_while(|position| tree.lines.get(position));
    let positions = shown.filter_map(|line| position_to_read(tree, line)).collect_vec();
    let spans = positions.iter().map(|at| &tree.spans[*at]);
    let records = spans.clone().flat_map(|placed| placed.records.iter().copied());
    // Only these rows' records are read ahead, however long the tree is.
    let bodies = Bodies::expecting(view.snapshot(), records)?;
    let briefs =
        spans.map(tree.body_reader(|records| bodies.bare(records))).map(briefed).collect_vec();
    bodies.check()?;
    positions.into_iter().zip(briefs).for_each(|(at, placed)| tree.spans[at] = placed);
    Ok(())
}

impl Reader {
    /// The tree that holds a turn, trace or span, with the briefs of all its lines.
    pub fn briefed_tree(&self, id: &str, now: Nanos) -> Result<Tree> {
        let view = self.view()?;
        let found =
            load_with_findings(&view, &[find::tree_of(&view, id)?], Detail::Outline, now)?.pop();
        let mut tree = found.ok_or_else(|| Error::NotFound(id.to_owned()))?;
        fill(&view, &mut tree, 0..usize::MAX)?;
        Ok(tree)
    }

    /// Many trees, with briefs in place of bodies. An id that is no longer a root's is left out.
    pub fn outlines(&self, roots: &[TurnId], now: Nanos) -> Result<Vec<Tree>> {
        let (view, mut trees) = (self.view()?, Vec::new());
        for roots in roots.chunks(Detail::Outline.trees_at_once()) {
            for mut tree in load_with_findings(&view, roots, Detail::Outline, now)? {
                fill(&view, &mut tree, 0..MAX_BRIEFED_LINES)?;
                trees.push(tree);
            }
        }
        Ok(trees)
    }
}

fn position_to_read(tree: &Tree, line: &Line) -> Option<usize> {
    let head = &tree.span_of(line)?.span.head;
    let may_comment =
        head.kind == Kind::Llm && head.has_content && head.purpose == Purpose::Conversation;
    line.span.filter(|_| head.kind == Kind::Tool || may_comment)
}

fn briefed(mut placed: Placed) -> Placed {
    let briefs = match placed.span.head.kind {
        Kind::Tool => {
            (placed.arguments.as_deref().map(main_argument), placed.result.as_deref().map(result))
        }
        _ => (None, placed.output().as_ref().and_then(commentary)),
    };
    placed.drop_body();
    let filled = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
    (placed.arguments, placed.result) = (filled(briefs.0), filled(briefs.1));
    placed
}

/// An answer that calls no tool is a reply, which its turn shows.
fn commentary(answer: &Payload) -> Option<String> {
    let calls_tool = answer.parts().any(|part| matches!(part, Part::ToolCall { .. }));
    answer.last_said_by("assistant").filter(|_| calls_tool)
}

fn in_brief(text: &str, main_fields: &[&str]) -> String {
    match json::container(text) {
        Some(value) => one_line(&gist(&value, main_fields, 0), WIDTH),
        None => one_line(text, WIDTH),
    }
}

/// An object's main field; or if it has none, each field that says anything.
fn gist(value: &Value, main_fields: &[&str], depth: usize) -> String {
    let inner = |value| gist(value, main_fields, depth + 1);
    match value {
        _ if depth >= MAX_DEPTH => plain(value),
        Value::String(text) => match json::container(text) {
            Some(held) => gist(&held, main_fields, depth + 1),
            None => text.clone(),
        },
        Value::Array(items) => items.iter().take(WIDTH).map(inner).join(", "),
        Value::Object(fields) => {
            let mut main = main_fields.iter().filter_map(|name| fields.get(*name));
            let said = fields.iter().filter(|(_, value)| !is_blank(value)).take(WIDTH);
            match main.find(|value| !is_blank(value) && !value.is_boolean()) {
                Some(value) => inner(value),
                None => said.map(|(name, value)| format!("{name}: {}", inner(value))).join(", "),
            }
        }
        other => plain(other),
    }
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.trim().is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_main_argument_is_found_wherever_it_stands() {
        for (arguments, brief) in [
            (r#"{"timeout": 5, "command": "ls\n-l"}"#, "ls -l"),
            (r#"{"content": "A long text", "path": "notes.md"}"#, "notes.md"),
            (r#"{"action": "remove", "job": "digest", "at": null}"#, "action: remove, job: digest"),
            (r#"{"command": "cut sho"#, "cut sho"),
            ("[not JSON]", "[not JSON]"),
            ("{}", ""),
        ] {
            assert_eq!(main_argument(arguments), brief);
        }
    }

    #[test]
    fn a_result_is_taken_out_of_its_envelope() {
        for (whole, brief) in [
            (r#"{"output": "{\"ok\": true}", "exit_code": 0, "error": null}"#, "ok: true"),
            (r#"{"output": "", "exit_code": 0, "error": null}"#, "exit_code: 0"),
            (r#"{"error": false, "result": 7}"#, "7"),
            (r#"[{"type": "text", "text": "Sunny"}]"#, "Sunny"),
        ] {
            assert_eq!(result(whole), brief);
        }
    }
}
