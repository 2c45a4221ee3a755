//! The columns of the tables that sum up many trees.

use std::rc::Rc;

use super::{item, said};
use crate::BotState;
use crate::bots::BotChange;
use crate::compare::{Comparison, Difference};
use crate::problems::ProblemGroup;
use crate::sessions::Session;
use crate::sql::column::Cell::{self, Float, Int, Time};
use crate::sql::column::{Column, Row, column, maybe, shown, text};

#[rustfmt::skip]
pub(super) fn problems() -> Vec<Column<Vec<ProblemGroup>>> {
    vec![
        column("problem_id", "A hash of the five columns from `rule` to `error`.", Cell::Text(|row| text(&item(row).problem_id))),
        column("state", "`open`, `reopened`, `acknowledged`, `muted` or `resolved`.", Cell::Text(|row| text(item(row).state.name()))),
        column("rule", "A finding's rule, or `tool_error`, `model_error` or `other_error`.", Cell::Text(|row| text(&item(row).signature.rule))),
        column("bot", "The bot that has it.", Cell::Text(|row| text(&item(row).signature.bot))),
        column("target", "The receiver of the handoffs, or the host that was refused.", Cell::Text(|row| maybe(&item(row).signature.target))),
        column("tool_name", "The tool that was called.", Cell::Text(|row| maybe(&item(row).signature.tool_name))),
        column("error", "The start of the error, with `#` for each id, number and path.", Cell::Text(|row| maybe(&item(row).signature.error))),
        column("count", "How often it happened.", Int(|row| Some(item(row).count))),
        column("trees", "In how many trees. NULL if it happened outside any.", Int(|row| item(row).trees)),
        column("first_seen", "In UTC.", Time(|row| Some(item(row).first_seen))),
        column("last_seen", "In UTC.", Time(|row| Some(item(row).last_seen))),
        column("trend", "`new`, `rising`, `steady`, `falling`, `quiet` or `ongoing`.", Cell::Text(|row| text(item(row).trend.name()))),
        column("wasted_tokens", "The sum of its largest waste in each tree.", Int(|row| item(row).wasted_tokens)),
        column("wasted_usd", "Their cost.", Float(|row| item(row).wasted_usd)),
        column("tree_id", "The tree of the latest example.", Cell::Text(|row| shown(item(row).examples.first()?.tree_id?))),
        column("span_id", "Its span.", Cell::Text(|row| shown(item(row).examples.first()?.span_id))),
        column("detail", "What happened there.", Cell::Text(|row| text(&item(row).examples.first()?.detail))),
    ]
}

#[rustfmt::skip]
pub(super) fn sessions() -> Vec<Column<Vec<Session>>> {
    let own: [Column<Vec<Session>>; 8] = [
        column("session_id", "As sent. A session that holds only one handoff has no row.", Cell::Text(|row| text(&item(row).session_id))),
        column("bot", "The bot whose turns are summed.", Cell::Text(|row| text(&item(row).bot))),
        column("start_time", "In UTC.", Time(|row| Some(item(row).start_time))),
        column("end_time", "When it was last heard of.", Time(|row| Some(item(row).end_time))),
        column("message", "The start of the first message.", Cell::Text(|row| said(&item(row).message))),
        column("turns", "Messages that the bot took up.", Int(|row| Some(item(row).turns))),
        column("failed_turns", "Those that failed or were interrupted.", Int(|row| Some(item(row).failed_turns))),
        column("requests", "Those that no other turn caused.", Int(|row| Some(item(row).requests))),
    ];
    own.into_iter().chain(totals!(|row| item::<Session>(row).totals)).collect()
}

#[rustfmt::skip]
pub(super) fn bots() -> Vec<Column<Vec<BotState>>> {
    vec![
        column("bot", "One that sends heartbeats, or has a turn with measured times.", Cell::Text(|row| text(&item(row).name))),
        column("state", "`idle`, `busy`, `waiting`, `starting`, `stopped`, `stuck`, `down`, `not traced`, `silent`, `interrupted` or `unknown`.", Cell::Text(|row| text(item(row).condition.name()))),
        column("is_broken", "Whether that state is a fault.", Cell::Bool(|row| item(row).condition.is_broken())),
        column("remark", "What it is doing, what is wrong with it, or when it last worked.", Cell::Text(|row| text(&item(row).remark))),
        column("waiting_on", "The receiver of the handoff that it has open.", Cell::Text(|row| text(item(row).waiting_on()?))),
        column("last_heard", "The end of its latest turn, in UTC.", Time(|row| Some(item(row).history.as_ref()?.rhythm.last_heard))),
    ]
}

#[rustfmt::skip]
pub(super) fn bot_changes() -> Vec<Column<Vec<BotChange>>> {
    vec![
        column("bot", "The bot that changed.", Cell::Text(|row| text(&item(row).bot))),
        column("time", "When its first turn with the change began, in UTC.", Time(|row| Some(item(row).time))),
        column("tree_id", "The id of the tree's root turn.", Cell::Text(|row| shown(item(row).tree_id))),
        column("turn_id", "That turn.", Cell::Text(|row| shown(item(row).turn_id))),
        column("model_before", "The model of the turn before it.", Cell::Text(|row| maybe(&item(row).model_before))),
        column("model", "Its own model.", Cell::Text(|row| maybe(&item(row).model))),
        column("prompt_diff", "A unified diff of the system prompt. NULL if only the model changed.", Cell::Text(|row| maybe(&item(row).prompt_diff))),
    ]
}

/// A comparison, and the position of one of its differences.
pub(super) type Compared = (Rc<Comparison>, usize);

pub(super) fn compared(comparisons: Vec<Comparison>) -> Vec<Compared> {
    let rows = |it: Rc<Comparison>| (0..it.differences.len()).map(move |at| (it.clone(), at));
    comparisons.into_iter().map(Rc::new).flat_map(rows).collect()
}

fn difference<'a>(row: Row<'a, Vec<Compared>>) -> &'a Difference {
    let (comparison, position) = item(row);
    &comparison.differences[*position]
}

#[rustfmt::skip]
pub(super) fn comparisons() -> Vec<Column<Vec<Compared>>> {
    vec![
        column("bot", "NULL for the whole team.", Cell::Text(|row| maybe(&item(row).0.bot))),
        column("split_time", "The instant between the two periods, in UTC.", Time(|row| Some(item(row).0.after.start_time))),
        column("requests_before", "How many requests the first period has.", Int(|row| Some(item(row).0.before.requests))),
        column("requests_after", "How many the second has.", Int(|row| Some(item(row).0.after.requests))),
        column("measure", "What was measured, or a problem in words.", Cell::Text(|row| text(&difference(row).measure))),
        column("problem_id", "Where the measure is the share of requests with a problem.", Cell::Text(|row| maybe(&difference(row).problem_id))),
        column("unit", "`share`, `ms`, `count` or `usd`.", Cell::Text(|row| text(difference(row).unit.name()))),
        column("value_before", "NULL if no request gives one.", Float(|row| difference(row).before)),
        column("value_after", "Likewise.", Float(|row| difference(row).after)),
        column("p_value", "How often chance alone would give such a difference.", Float(|row| Some(difference(row).p_value))),
        column("judgement", "`worse`, `better`, `could be chance`, `same` or `unknown`.", Cell::Text(|row| text(difference(row).judgement.name()))),
    ]
}
