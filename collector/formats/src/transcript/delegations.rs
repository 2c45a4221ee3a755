//! Which span started which subagent or background task, across the files of one import.
//!
//! A subagent has a transcript of its own, which is read after that of the session that started it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::ids::Id;

/// Past this many, the older half is forgotten.
const MAX_CAUSES: usize = 100_000;
/// Calls with one prompt that are closer together than this cannot be told apart by time.
const SAME_TIME_NANOS: u64 = 60_000_000_000;

/// A span that may have started work elsewhere.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Cause {
    pub trace: Id,
    pub span: Id,
    pub time: u64,
    /// The kind of subagent that it asked for.
    pub agent: Option<String>,
}

/// How the work that was started can be recognised, within one session.
#[derive(Clone, Copy)]
pub enum Clue<'a> {
    /// The id of a subagent or a background task.
    Task(&'a str),
    /// The id of the tool call.
    Call(&'a str),
    /// What a subagent was asked, which is known before its id is.
    Prompt(&'a str),
    /// Nothing but the time, which gives the turn that was under way.
    Time,
}

impl Clue<'_> {
    fn key(self, session: &str) -> Id {
        match self {
            Self::Task(id) => Id::of_texts(&[session, "task", id]),
            Self::Call(id) => Id::of_texts(&[session, "call", id]),
            Self::Prompt(text) => Id::of_texts(&[session, "prompt", text.trim()]),
            Self::Time => Id::of_texts(&[session]),
        }
    }
}

/// Causes by their clue, their time and their span. It holds no text, so it may be saved.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<(Id, Cause)>", into = "Vec<(Id, Cause)>")]
pub(crate) struct Delegations(BTreeMap<(Id, u64, Id), Cause>);

impl Delegations {
    pub(super) fn add(&mut self, session: &str, clue: Clue, cause: Cause) {
        if self.0.len() >= MAX_CAUSES {
            self.keep_latest(MAX_CAUSES / 2);
        }
        self.0.insert((clue.key(session), cause.time, cause.span), cause);
    }

    /// The latest cause up to `time`, unless another is as likely.
    pub(super) fn find(&self, session: &str, clue: Clue, time: u64) -> Option<&Cause> {
        let key = clue.key(session);
        let range = (key, 0, Id::default())..(key, time.saturating_add(1), Id::default());
        let mut causes = self.0.range(range).rev().map(|(_, cause)| cause);
        let latest = causes.next()?;
        let is_rival = |other: &Cause| latest.time - other.time < SAME_TIME_NANOS;
        let is_ambiguous = matches!(clue, Clue::Prompt(_)) && causes.next().is_some_and(is_rival);
        (!is_ambiguous).then_some(latest)
    }

    /// The key of a clue that no cause has yet, which [`Self::has`] takes.
    pub(super) fn missing(&self, session: &str, clue: Clue) -> Option<Id> {
        Some(clue.key(session)).filter(|key| !self.has(*key))
    }

    pub fn has(&self, key: Id) -> bool {
        self.0.range((key, 0, Id::default())..).next().is_some_and(|((found, ..), _)| *found == key)
    }

    pub fn keep_latest(&mut self, count: usize) {
        let mut times = Vec::from_iter(self.0.values().map(|cause| cause.time));
        times.sort_unstable();
        if let Some(newest_forgotten) = times.iter().rev().nth(count) {
            self.0.retain(|_, cause| cause.time > *newest_forgotten);
        }
    }
}

impl From<Vec<(Id, Cause)>> for Delegations {
    fn from(causes: Vec<(Id, Cause)>) -> Self {
        Self(
            causes.into_iter().map(|(key, cause)| ((key, cause.time, cause.span), cause)).collect(),
        )
    }
}

impl From<Delegations> for Vec<(Id, Cause)> {
    fn from(delegations: Delegations) -> Self {
        delegations.0.into_iter().map(|((key, ..), cause)| (key, cause)).collect()
    }
}
