//! Which call started which embedded subagent.

use std::collections::HashMap;

use serde_json::Value;

use super::step::{Call, Outcome};
use super::trajectory::{Trajectory, text};
use crate::content::flattened;
use crate::ids::Id;

/// The span that a subagent goes below, and when that began.
#[derive(Clone, Copy, PartialEq)]
pub struct Caller {
    pub id: Id,
    pub time: u64,
}

/// Values by a key that is of use only as long as it has one value.
pub struct Unique<K, V>(HashMap<K, Option<V>>);

impl<K, V> Default for Unique<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + std::hash::Hash, V: Copy + PartialEq> Unique<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        self.0.entry(key).or_insert(Some(value)).take_if(|known| *known != value);
    }

    pub fn get(&self, key: &K) -> Option<V> {
        *self.0.get(key)?
    }
}

/// The ways in which one trajectory's steps point at subagents.
#[derive(Default)]
pub struct Delegations {
    references: Vec<(Value, Caller)>,
    /// Calls by the hash of each text argument, one of which may be a subagent's prompt.
    by_argument: Unique<Id, Caller>,
}

impl Delegations {
    pub fn note_call(&mut self, call: &Call, caller: Caller) {
        self.note_results(&call.outcomes, caller);
        let arguments = call.arguments.as_object().into_iter().flat_map(|fields| fields.values());
        for argument in arguments.filter_map(Value::as_str) {
            self.by_argument.insert(Id::of_texts(&[argument.trim()]), caller);
        }
    }

    pub fn note_results(&mut self, outcomes: &[Outcome], caller: Caller) {
        let references = outcomes.iter().flat_map(|outcome| &outcome.subagents);
        self.references.extend(references.map(|reference| (reference.clone(), caller)));
    }

    /// Each child's caller: the call that refers to it, else the only one that holds its prompt,
    /// else the turn that was under way.
    pub fn callers(&mut self, children: &[Trajectory], turns: &[Caller]) -> Vec<Option<Caller>> {
        let referred = self.take_references_to(children);
        let by_prompt = |child: &Trajectory| {
            let prompt = flattened(&child.steps.iter().find(|step| step.asks())?.parts)?;
            self.by_argument.get(&Id::of_texts(&[prompt.trim()]))
        };
        let by_time = |child: &Trajectory| {
            let start = child.steps.iter().find_map(|step| step.time).unwrap_or(0);
            turns.get(turns.partition_point(|turn| turn.time <= start).saturating_sub(1)).copied()
        };
        let callers = children.iter().zip(referred);
        callers
            .map(|(child, caller)| caller.or_else(|| by_prompt(child)).or_else(|| by_time(child)))
            .collect()
    }

    fn take_references_to(&mut self, children: &[Trajectory]) -> Vec<Option<Caller>> {
        let (mut by_id, mut by_session) = (Unique::default(), Unique::default());
        for (index, child) in children.iter().enumerate() {
            by_id.insert(child.trajectory_id.as_deref(), index);
            by_session.insert(text(&child.rest, "/session_id"), index);
        }
        let mut callers = vec![None; children.len()];
        self.references.retain(|(reference, caller)| {
            let field = |pointer| text(reference, pointer);
            let child =
                match (field("/trajectory_id"), field("/trajectory_path"), field("/session_id")) {
                    (id @ Some(_), ..) => by_id.get(&id),
                    (None, None, session @ Some(_)) => by_session.get(&session),
                    _ => None,
                };
            child.map(|index| callers[index].get_or_insert(*caller)).is_none()
        });
        callers
    }

    /// The references that [`Self::callers`] found no child for.
    pub fn unanswered(self) -> Vec<(Value, Caller)> {
        self.references
    }
}
