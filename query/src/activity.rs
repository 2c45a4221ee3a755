//! The work that is open now. Few producers tell of a span before it ends.

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_index::{StoredTurn, View, spans};
use swarm_model::time::Nanos;
use swarm_model::{Head, Kind, Role, SpanId};
use swarm_stitcher::{CallFacts, TurnId};

use crate::{Detail, Result, load};

/// An open turn, and the latest of its spans to open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub bot: String,
    pub tree_id: TurnId,
    pub turn_id: TurnId,
    pub turn_start_time: Nanos,
    /// The start of the turn's message.
    pub message: Option<String>,
    pub span_id: SpanId,
    pub kind: Kind,
    pub name: String,
    pub since: Nanos,
    pub waiting_on: Option<String>,
    /// When a step of this turn's request last began or ended, on any bot.
    pub last_progress: Nanos,
}

pub(crate) fn open_work(view: &View) -> Result<Vec<Activity>> {
    let turns = view.open_turns_since(0)?;
    let (mut open, mut progress_by_tree) = (Vec::new(), HashMap::<TurnId, Nanos>::default());
    let mut note_progress = |tree_id: TurnId, time: Nanos| {
        let latest = progress_by_tree.entry(tree_id).or_default();
        *latest = time.max(*latest);
    };
    for turns in turns.chunks(512) {
        // Only its tree shows that a turn was interrupted, where its caller saw that.
        let roots = Vec::from_iter(turns.iter().map(|stored| stored.tree_id).unique());
        let mut running = HashSet::default();
        for tree in load(view, &roots, Detail::Totals)? {
            for turn in &tree.turns {
                if turn.is_complete() {
                    note_progress(tree.summary.tree_id, turn.end_time);
                } else {
                    running.insert(turn.turn_id);
                }
            }
        }
        let turns = Vec::from_iter(turns.iter().filter(|stored| running.contains(&stored.id())));
        let spans =
            spans::turn_spans(view.snapshot(), turns.iter().map(|it| it.members()).collect())?;
        for (stored, spans) in turns.into_iter().zip(spans) {
            spans.iter().for_each(|span| note_progress(stored.tree_id, span.head.end()));
            let mut heads = spans.into_iter().map(|span| span.head);
            if let Some(span) =
                heads.rfind(|head| head.is_open() && head.role != Some(Role::Session))
            {
                open.push(Activity::new(stored, &span, view.calls_of(stored.id())?));
            }
        }
    }
    for work in &mut open {
        work.last_progress = progress_by_tree[&work.tree_id];
    }
    Ok(open)
}

impl Activity {
    fn new(stored: &StoredTurn, span: &Head, calls: Vec<CallFacts>) -> Self {
        let turn = &stored.facts.turn;
        let awaited = calls.into_iter().find(|facts| facts.call.end_time.is_none());
        Self {
            bot: turn.bot.clone(),
            tree_id: stored.tree_id,
            turn_id: turn.turn_id,
            turn_start_time: turn.start_time,
            message: turn.message.clone().map(Into::into),
            span_id: span.span_id,
            kind: span.kind,
            since: span.start(),
            name: span.label(),
            waiting_on: awaited.and_then(|facts| facts.call.to_bot),
            last_progress: span.start(),
        }
    }
}
