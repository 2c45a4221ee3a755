//! The work that is open now. Only ATOF tells of a span before it ends.

use serde::{Deserialize, Serialize};
use swarm_index::View;
use swarm_model::hermes::Role;
use swarm_model::time::Nanos;
use swarm_model::{Kind, SpanId};
use swarm_stitcher::TurnId;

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
}

pub(crate) fn open_work(view: &View) -> Result<Vec<Activity>> {
    let mut open = Vec::new();
    for turns in view.incomplete_turns()?.chunks(512) {
        for (stored, members) in
            turns.iter().zip(load::members(view.snapshot(), turns, Detail::Heads)?)
        {
            let mut heads = members.into_iter().map(|member| member.span.head);
            let Some(span) =
                heads.rfind(|head| head.is_open() && head.role() != Some(Role::Session))
            else {
                continue;
            };
            let call = view
                .calls_of(stored.turn.turn_id)?
                .into_iter()
                .find(|call| call.end_time.is_none());
            open.push(Activity {
                bot: stored.turn.bot.clone(),
                tree_id: stored.tree_id,
                turn_id: stored.turn.turn_id,
                turn_start_time: stored.turn.start_time,
                message: stored.turn.message.clone().map(Into::into),
                span_id: span.span_id,
                kind: span.kind,
                since: span.start(),
                name: span.label(),
                waiting_on: call.and_then(|call| call.to_bot),
            });
        }
    }
    Ok(open)
}
