//! Reads one turn or one span whole, and no more of its tree than that takes.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_index::spans;
use swarm_model::SpanId;
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::log::LogRecord;
use swarm_stitcher::{Handoff, Placed, Tree, Turn, TurnId};

use crate::load::{self, Skeleton, TreeBodies};
use crate::{Detail, Error, Reader, Result, find, logs};

/// A turn or a span, with whole texts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub turn: Turn,
    /// The span that was asked for, or else the turn's own, if it has one.
    pub span: Option<Placed>,
    /// The handoffs that the span made.
    pub handoffs: Vec<Handoff>,
    /// The log records that name the span, up to [`Self::MAX_LOGS`].
    pub logs: Vec<LogRecord>,
}

impl Step {
    pub const MAX_LOGS: usize = 200;
}

impl Reader {
    /// The span whose id is some digits, or begins with them.
    pub fn span(&self, id: &str) -> Result<Step> {
        let (view, start) = (self.view()?, id.trim().to_lowercase());
        let trees = load::load(&view, &[find::tree_of(&view, id)?], Detail::Heads)?;
        let spans = trees.iter().flat_map(|tree| &tree.spans);
        let ids = spans.map(|placed| (placed.turn_id, placed.span.head.span_id));
        let fitting = ids.filter(|(_, id)| id.to_string().starts_with(&start));
        let failure = match fitting.unique_by(|(_, id)| *id).at_most_one() {
            Ok(Some((turn_id, span_id))) => return self.step(turn_id, Some(span_id)),
            Ok(None) => Problem::new(ErrorKind::NotFound, format!("no span has the id {start}")),
            Err(_) => Problem::input(format!("the ids of several spans start with {start}")),
        };
        Err(failure.hint(format!("`swarm traces --tree {start} --ids` lists them")).into())
    }

    pub fn step(&self, turn_id: TurnId, span_id: Option<SpanId>) -> Result<Step> {
        let view = self.view()?;
        let missing = || Error::NotFound(span_id.unwrap_or(turn_id).to_string());
        let stored = view.turn(turn_id)?.ok_or_else(missing)?;
        let mut parts =
            Skeleton::read_all(&view, &[stored.tree_id])?.pop().ok_or_else(missing)?.parts();
        // The spans of a turn that is folded into this one are shown as its own.
        let mut own = Vec::new();
        for part in &mut parts {
            let (id, cause) = (part.facts.turn.turn_id, part.facts.turn.cause);
            if id == turn_id
                || part.facts.is_folded() && cause.is_some_and(|it| it.turn_id == turn_id)
            {
                let members = view.turn(id)?.ok_or_else(missing)?.members();
                part.spans = spans::turn_spans(view.snapshot(), vec![members])?.concat();
                own.push(part);
            }
        }
        own.retain(|part| {
            span_id.is_none_or(|id| part.calls.iter().any(|it| it.call.call_span_id == id))
        });
        load::restore_texts(view.snapshot(), view.rules(), own)?;

        let mut tree = Tree::new(parts, &view.rules().prices);
        let position = tree.spans.iter().position(|placed| match span_id {
            Some(id) => placed.span.head.span_id == id,
            None => placed.is_turn,
        });
        if span_id.is_some() && position.is_none() {
            return Err(missing());
        }
        TreeBodies::of(view.snapshot(), [])?.fill(&mut tree, position.into_iter())?;
        tree.handoffs
            .retain(|it| (it.call.from_turn_id, Some(it.call.call_span_id)) == (turn_id, span_id));
        let turn =
            tree.turns.into_iter().find(|turn| turn.turn_id == turn_id).ok_or_else(missing)?;
        let span = position.map(|at| tree.spans.swap_remove(at));
        let head = span.iter().map(|placed| &placed.span.head);
        let logs = logs::of_spans(view.snapshot(), head, Step::MAX_LOGS)?;
        Ok(Step { turn, span, handoffs: tree.handoffs, logs })
    }
}
