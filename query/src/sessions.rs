//! Conversations: the turns of one bot that share a session id.

use std::cmp::Reverse;

use foldhash::HashMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_index::View;
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::text::one_line;
use swarm_model::time::Nanos;
use swarm_model::{Purpose, bot};
use swarm_stitcher::{Handoff, Text, Totals, Turn, TurnId};

use crate::{Detail, Reader, Result, load};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionFilter {
    pub bot: Option<String>,
    /// Only the turns that began since then are counted.
    pub since: Option<Nanos>,
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Session {
    pub session_id: String,
    pub bot: String,
    pub start_time: Nanos,
    pub end_time: Nanos,
    /// The messages that the bot took up. Its own work between them counts only in the totals.
    pub turns: i64,
    pub failed_turns: i64,
    /// Those of the turns that no other turn caused.
    pub requests: i64,
    /// The start of the first message.
    pub message: Option<Text>,
    /// The bot's own, without those of the teammates that it asked.
    #[serde(flatten)]
    pub totals: Totals,
}

/// Asks for some turns of a session.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TranscriptRequest {
    pub id: String,
    /// Needed only where several bots use that id.
    pub bot: Option<String>,
    /// How many turns to leave out at the start.
    pub skip: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Transcript {
    pub session: Session,
    /// The oldest first, with whole texts.
    pub entries: Vec<Entry>,
    /// The `skip` that gives the next turns, if there are more.
    pub next: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub tree_id: TurnId,
    pub turn: Turn,
    /// Those that the turn made.
    pub handoffs: Vec<Handoff>,
}

impl Transcript {
    /// How many turns are read at once.
    pub const LENGTH: usize = 50;
}

impl Reader {
    /// The most recently active first.
    pub fn sessions(&self, filter: &SessionFilter) -> Result<Vec<Session>> {
        list(&self.view()?, filter)
    }

    pub fn transcript(&self, wanted: &TranscriptRequest) -> Result<Transcript> {
        let view = self.view()?;
        let (session, turns) = find(&view, wanted)?;
        let shown = Vec::from_iter(turns.iter().skip(wanted.skip).take(Transcript::LENGTH));
        let roots = Vec::from_iter(shown.iter().map(|(tree_id, _)| *tree_id).unique());
        let trees = load(&view, &roots, Detail::Texts)?;
        let entries = shown.into_iter().filter_map(|&(tree_id, turn_id)| {
            let tree = trees.iter().find(|tree| tree.summary.tree_id == tree_id)?;
            let turn = tree.turns.iter().find(|turn| turn.turn_id == turn_id)?.clone();
            let handoffs = tree.handoffs.iter().filter(|it| it.call.from_turn_id == turn_id);
            Some(Entry { tree_id, turn, handoffs: handoffs.cloned().collect() })
        });
        let next = Some(wanted.skip.saturating_add(Transcript::LENGTH));
        Ok(Transcript {
            session,
            entries: entries.collect(),
            next: next.filter(|it| *it < turns.len()),
        })
    }
}

pub(crate) fn list(view: &View, filter: &SessionFilter) -> Result<Vec<Session>> {
    let mut sessions = HashMap::<_, Session>::default();
    view.each_turn_starting(filter.since.unwrap_or(0)..Nanos::MAX, |stored| {
        let turn = &stored.facts.turn;
        if let Some(id) = turn.session_id.as_ref().filter(|_| is_of(&filter.bot, turn)) {
            let session = sessions.entry((turn.bot.clone(), id.clone())).or_default();
            session.add(stored.facts.priced(&view.rules().prices), stored.is_root());
        }
    })?;
    // Each handoff may open a session at its receiver, which is no conversation until it goes on.
    let conversations = sessions.into_values().filter(|it| it.requests > 0 || it.turns > 1);
    let newest =
        conversations.sorted_by_cached_key(|it| (Reverse(it.end_time), it.session_id.clone()));
    Ok(newest.take(filter.limit.unwrap_or(usize::MAX)).collect())
}

/// A session, with the tree and the id of each turn of its conversation.
fn find(view: &View, wanted: &TranscriptRequest) -> Result<(Session, Vec<(TurnId, TurnId)>)> {
    let mut by_bot = HashMap::<String, (Session, Vec<_>)>::default();
    view.each_turn_starting(0..Nanos::MAX, |stored| {
        let turn = &stored.facts.turn;
        if turn.session_id.as_ref() == Some(&wanted.id) && is_of(&wanted.bot, turn) {
            let (session, turns) = by_bot.entry(turn.bot.clone()).or_default();
            session.add(stored.facts.priced(&view.rules().prices), stored.is_root());
            if turn.purpose == Purpose::Conversation {
                turns.push((stored.tree_id, turn.turn_id));
            }
        }
    })?;
    let id = one_line(&wanted.id, 120);
    let failure = match by_bot.into_values().at_most_one() {
        Ok(Some(found)) => return Ok(found),
        Ok(None) => Problem::new(ErrorKind::NotFound, format!("no session has the id {id:?}"))
            .hint("`swarm sessions` lists them"),
        Err(several) => {
            let bots = several.map(|(session, _)| one_line(&session.bot, 60)).sorted().join(", ");
            Problem::input(format!("several bots have a session {id:?}"))
                .hint(format!("name one of them as the bot: {bots}"))
        }
    };
    Err(failure.into())
}

fn is_of(name: &Option<String>, turn: &Turn) -> bool {
    name.as_ref().is_none_or(|name| bot::is_same(name, &turn.bot))
}

impl Session {
    /// Turns are added in order of start.
    fn add(&mut self, turn: Turn, is_root: bool) {
        if self.bot.is_empty() {
            (self.bot, self.session_id) = (turn.bot, turn.session_id.unwrap_or_default());
            self.start_time = turn.start_time;
        }
        self.end_time = self.end_time.max(turn.end_time);
        self.totals = self.totals.plus(turn.totals);
        self.message = self.message.take().or(turn.message);
        if turn.purpose == Purpose::Conversation {
            self.turns += 1;
            self.failed_turns += i64::from(turn.status.is_failure());
            self.requests += i64::from(is_root);
        }
    }
}
