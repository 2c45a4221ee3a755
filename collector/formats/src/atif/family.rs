//! Joining documents that refer to one another: subagents in files of their own, and continuations.
//!
//! A child does not know its parent, so its ids cannot depend on one. It stays a trace of its own,
//! and its turns get a second copy that holds a link. References are matched only against what was
//! imported; none is ever opened.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use opentelemetry_proto::tonic::trace::v1::{Span, span};
use serde_json::Value;

use super::delegation::Unique;
use super::trajectory::text;
use crate::ids::Id;
use crate::spans::{Attributes, SpansByBot};

/// Keeps an import of any size within bounds. Later documents are stored, but not joined.
const MAX_REMEMBERED_SPANS: usize = 50_000;

/// How one document relates to others.
#[derive(Default)]
pub struct Relations {
    pub names: Names,
    pub bot: Option<String>,
    /// Its top-level turns, without their content.
    pub turns: Vec<Span>,
    /// Each reference to a subagent that is not embedded, and the span that made it.
    pub subagents: Vec<(Value, Id)>,
}

/// What a document can be known by.
#[derive(Default)]
pub struct Names {
    trajectory_id: Option<String>,
    session_id: Option<String>,
    /// Terminus numbers the parts of a continued run.
    pub segment: u32,
    pub continued_in: Option<String>,
}

impl Names {
    pub fn read(document: &Value) -> Self {
        let owned = |pointer| text(document, pointer).map(str::to_owned);
        let session = text(document, "/session_id");
        let suffix = session.and_then(segment_in);
        let index = document["agent"]["extra"]["continuation_index"].as_u64();
        Self {
            trajectory_id: owned("/trajectory_id"),
            session_id: owned("/session_id"),
            segment: suffix.or(index.and_then(|index| index.try_into().ok())).unwrap_or(0),
            continued_in: owned("/continued_trajectory_ref"),
        }
    }

    fn segment_key(&self, folder: &Path, bot: Option<&str>, segment: u32) -> Option<Id> {
        let session = self.session_id.as_deref()?;
        let run = session.rsplit_once("-cont-").map_or(session, |(run, _)| run);
        let parts = ["segment", &folder.to_string_lossy(), run, bot?, &segment.to_string()];
        Some(Id::of_texts(&parts))
    }
}

/// The documents of one import.
#[derive(Default)]
pub struct Family {
    members: Vec<Member>,
    by_trace: HashMap<Vec<u8>, usize>,
    by_key: Unique<Id, usize>,
    references: Vec<Reference>,
    remembered_spans: usize,
    pub is_full: bool,
}

struct Member {
    bot: Option<String>,
    turns: Vec<Span>,
}

struct Reference {
    from: usize,
    /// The keys that the target may have, the surest first.
    keys: Vec<Id>,
    /// A continuation's number finds it only if no other run has the same names: both their keys.
    by_number: Option<(Id, Id)>,
    parent: span::Link,
}

impl Family {
    pub fn add(&mut self, path: &Path, relations: Relations) {
        let Relations { names, bot, turns, subagents } = relations;
        let Some(last_turn) = turns.last() else { return };
        self.remembered_spans += turns.len() + subagents.len();
        self.is_full = self.remembered_spans > MAX_REMEMBERED_SPANS;
        if self.is_full {
            return;
        }
        // The same document in two places is one member, or its ids would seem ambiguous.
        let new = self.members.len();
        let from = *self.by_trace.entry(last_turn.trace_id.clone()).or_insert(new);
        let folder = path.parent().unwrap_or(path);
        let segment = names.segment.max(segment_in(&path.to_string_lossy()).unwrap_or(0));
        let segment_key = |segment| names.segment_key(folder, bot.as_deref(), segment);
        let own_keys = [
            Some(path_key(path)),
            names.trajectory_id.as_deref().map(|id| id_key("trajectory", folder, id)),
            names.session_id.as_deref().map(|id| id_key("session", folder, id)),
            segment_key(segment),
        ];
        own_keys.into_iter().flatten().for_each(|key| self.by_key.insert(key, from));

        let mut refer = |keys, by_number, span_id| {
            let trace_id = last_turn.trace_id.clone();
            let mut parent = span::Link { trace_id, span_id, ..Default::default() };
            parent.attributes.put("swarm.link", "parent");
            self.references.push(Reference { from, keys, by_number, parent });
        };
        for (reference, caller) in &subagents {
            refer(subagent_keys(reference, folder), None, caller.span_id());
        }
        if let Some(next) = &names.continued_in {
            let by_number = segment_key(segment).zip(segment_key(segment.saturating_add(1)));
            refer(vec![path_key(&folder.join(next))], by_number, last_turn.span_id.clone());
        }
        if from == new {
            self.members.push(Member { bot, turns });
        }
    }

    /// The copies that hold the links, and how many references found nothing.
    pub fn into_links(mut self) -> (SpansByBot, usize) {
        let (mut copies, mut unanswered) = (SpansByBot::default(), 0);
        for Reference { from, mut keys, by_number, parent } in self.references {
            keys.extend(by_number.and_then(|(own, next)| self.by_key.get(&own).and(Some(next))));
            let target = keys.iter().find_map(|key| self.by_key.get(key).filter(|&to| to != from));
            let Some(member) = target.map(|to| &mut self.members[to]) else {
                unanswered += 1;
                continue;
            };
            let linked =
                member.turns.drain(..).map(|turn| Span { links: vec![parent.clone()], ..turn });
            copies.extend(member.bot.as_deref(), linked);
        }
        (copies, unanswered)
    }
}

fn subagent_keys(reference: &Value, folder: &Path) -> Vec<Id> {
    let field = |pointer| text(reference, pointer);
    // Before version 1.7 the session id was the key. A shared one is not unique, so finds nothing.
    let session = field("/session_id").filter(|_| field("/trajectory_id").is_none());
    [
        field("/trajectory_path").map(|path| path_key(&folder.join(path))),
        field("/trajectory_id").map(|id| id_key("trajectory", folder, id)),
        session.map(|id| id_key("session", folder, id)),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// The number in a session id such as `run-cont-2`, or a name such as `trajectory.cont-2.json`.
fn segment_in(name: &str) -> Option<u32> {
    name.rsplit_once("cont-")?.1.split('.').next()?.parse().ok()
}

/// An id that a person may have picked means something only within its folder.
fn id_key(sort: &str, folder: &Path, id: &str) -> Id {
    let folder = if Id::of_uuid(id).is_some() { Path::new("") } else { folder };
    Id::of_texts(&[sort, &folder.to_string_lossy(), id])
}

fn path_key(path: &Path) -> Id {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if plain.file_name().is_some() => _ = plain.pop(),
            other => plain.push(other),
        }
    }
    Id::of_texts(&["path", &plain.to_string_lossy()])
}
