//! The transcripts that Claude Code and Codex keep, one JSON object a line.
//!
//! Each line is read once, and only the model call under way is held, so memory is flat. Ids come
//! from what a resumed or forked session repeats unchanged, so its repeats are copies, which merge.

mod claude;
mod codex;
mod conversation;
mod delegations;
mod parts;

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::claude::Claude;
use self::codex::Codex;
pub(crate) use self::delegations::Delegations;
use crate::ids::Id;
use crate::import::WithoutSecrets;
use crate::notes::Notes;
use crate::spans::SpansByBot;

/// Where a reader puts what it makes and learns.
pub(crate) struct Output<'a> {
    pub spans: &'a mut SpansByBot,
    pub delegations: &'a mut Delegations,
    /// Set for a subagent whose call is not known yet, to the key that it will have in `delegations`.
    pub awaited_cause: &'a mut Option<Id>,
    pub notes: &'a mut Notes,
    pub without_secrets: WithoutSecrets,
}

/// A transcript, part of the way through. What is saved of it holds none of its text.
#[derive(Serialize, Deserialize)]
pub(crate) enum Transcript {
    Claude(Claude),
    Codex(Codex),
}

impl Transcript {
    pub fn claude(path: &Path) -> Self {
        let facts = facts_of_subagent(path).unwrap_or_default();
        Self::Claude(Claude::started_by(facts["toolUseId"].as_str()))
    }

    pub fn codex() -> Self {
        Self::Codex(Codex::default())
    }

    /// Reads a line. If a later reading can start at this line, returns the reader for that.
    pub fn read(&mut self, line: Value, output: &mut Output) -> Option<Self> {
        match self {
            Self::Claude(reader) => reader.read(line, output).map(Self::Claude),
            Self::Codex(reader) => reader.read(line, output).map(Self::Codex),
        }
    }

    /// Gives the spans that are under way, as they stand. Later copies of them end later, and win.
    pub fn finish(self, output: &mut Output) {
        match self {
            Self::Claude(reader) => reader.finish(output),
            Self::Codex(reader) => reader.finish(output),
        }
    }
}

/// How many agents lie between a session and the subagent whose transcript this is, counting that
/// one, or 0 for any other file. Transcripts are read in this order, so that causes come first.
pub(crate) fn depth(path: &Path) -> u64 {
    facts_of_subagent(path).map_or(0, |facts| facts["spawnDepth"].as_u64().unwrap_or(1))
}

/// Whether a file is one of those that are read along with a subagent's transcript.
pub(crate) fn is_facts_of_subagent(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"agent-") && name.ends_with(b".meta.json")
}

/// What Claude Code keeps beside a subagent's transcript, which is null if it keeps nothing.
fn facts_of_subagent(path: &Path) -> Option<Value> {
    if !path.file_name()?.as_encoded_bytes().starts_with(b"agent-") {
        return None;
    }
    let facts = path.with_extension("meta.json");
    let facts = facts.is_file().then(|| fs::read(facts).ok()).flatten().unwrap_or_default();
    Some(serde_json::from_slice(&facts).unwrap_or_default())
}

fn note_unknown(kind: &str, output: &mut Output) {
    output.notes.add(format_args!("skipped a line of the unknown kind {kind:?}"));
}

fn time_of(line: &Value) -> Option<u64> {
    line["timestamp"].as_str().and_then(crate::time::from_text)
}
