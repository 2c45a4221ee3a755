//! A tree in one row.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_model::time::{self, Nanos};

use crate::{Form, Handoff, Text, Totals, Turn, TurnId, TurnStatus};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub tree_id: TurnId,
    pub root_bot: String,
    pub message: Option<Text>,
    pub reply: Option<Text>,
    /// The root turn's.
    pub status: TurnStatus,
    pub start_time: Nanos,
    pub end_time: Nanos,
    /// Unknown where the root's times were made up.
    pub duration_ms: Option<f64>,
    /// In order of first appearance.
    pub bots: Vec<String>,
    pub turns: i64,
    pub handoffs: i64,
    #[serde(flatten)]
    pub totals: Totals,
}

impl Summary {
    /// `turns` are all of one tree's, the root first.
    pub fn new(turns: &[Turn], handoffs: &[Handoff]) -> Self {
        let root = &turns[0];
        let timed = turns.iter().filter(|turn| !turn.time_estimated);
        let end_time = timed.map(|turn| turn.end_time).fold(root.end_time, Nanos::max);
        // A workflow that makes no model call itself is asked, and answers, through its agents.
        let is_workflow = root.form == Form::Span && root.totals.llm_calls == 0;
        let steps = turns.iter().filter(|_| is_workflow);
        Self {
            tree_id: root.turn_id,
            root_bot: root.bot.clone(),
            message: root
                .message
                .clone()
                .or_else(|| steps.clone().find_map(|turn| turn.message.clone())),
            reply: root.reply.clone().or_else(|| steps.rev().find_map(|turn| turn.reply.clone())),
            status: root.status,
            start_time: root.start_time,
            end_time,
            duration_ms: (!root.time_estimated)
                .then(|| time::as_millis(end_time - root.start_time)),
            bots: turns.iter().map(|turn| &turn.bot).unique().cloned().collect(),
            turns: turns.len() as i64,
            handoffs: handoffs.len() as i64,
            totals: turns.iter().map(|turn| turn.totals).sum(),
        }
    }
}
