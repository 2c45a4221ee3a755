//! All about one bot.

mod changes;
mod names;
mod routines;
mod wording;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_index::{StoredTurn, View, spans};
use swarm_model::heartbeat::Health;
use swarm_model::time::Nanos;
use swarm_model::{Kind, Purpose};
use swarm_stitcher::findings::Finding;
use swarm_stitcher::{Part, Totals, TurnStatus};

pub use self::changes::BotChange;
pub(crate) use self::changes::changes;
pub(crate) use self::names::{named, refuse_unknown};
pub use self::routines::Routine;
use self::routines::Runs;
use crate::load::status_in_tree;
use crate::{Condition, Reader, Result, Route, findings, health, roster, routes};

/// To count tools takes reading spans, so only so many of the latest turns are counted.
pub const TURNS_FOR_TOOLS: usize = 200;

/// The pages ask for each part by itself, so that none waits for another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {
    #[serde(flatten)]
    pub work: Work,
    /// How it is now, whatever the period. Unknown for a bot of recordings with no measured times.
    pub state: Option<Condition>,
    /// What it is doing, what is wrong with it, or when it last worked.
    pub remark: Option<String>,
    /// Known only from heartbeats.
    pub health: Option<Health>,
    /// What is wrong with it now, such as silence or a routine that is overdue.
    pub findings: Vec<Finding>,
    pub tools: Vec<ToolUse>,
    pub routes: Vec<Route>,
    pub changes: Vec<BotChange>,
}

/// What a bot's turns of one period add up to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Work {
    pub bot: String,
    pub turns: i64,
    pub failed_turns: i64,
    pub last_heard: Option<Nanos>,
    /// That of its latest turn.
    pub last_status: Option<TurnStatus>,
    #[serde(flatten)]
    pub totals: Totals,
    pub routines: Vec<Routine>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ToolUse {
    pub tool_name: String,
    pub calls: i64,
    pub errors: i64,
    /// The sum over the calls whose times were measured.
    pub duration: Option<Nanos>,
}

impl Work {
    /// The share of its prompt tokens that were read from a cache, as a percentage.
    pub fn cached_percent(&self) -> Option<f64> {
        let usage = self.totals.usage;
        let (cached, all) = usage.cache_read_tokens.zip(usage.input_tokens.filter(|it| *it > 0))?;
        Some(100.0 * cached as f64 / all as f64)
    }
}

impl Reader {
    pub fn profile(&self, name: &str, period: Range<Nanos>, now: Nanos) -> Result<Profile> {
        let (view, work) = (self.view()?, self.work_of(name, period.clone(), now)?);
        let present = findings::of_the_present(&view, now)?.into_iter();
        let state = roster(&view, now)?.into_iter().find(|it| it.name == work.bot);
        Ok(Profile {
            state: state.as_ref().map(|it| it.condition),
            remark: state.as_ref().map(|it| it.remark.clone()),
            health: state.and_then(|it| it.health?.health),
            findings: present.filter(|finding| finding.bot == work.bot).collect(),
            work,
            tools: self.tools_of(name, period.clone())?,
            routes: self.routes_of(name, period)?,
            changes: self.changes(Some(name))?,
        })
    }

    pub fn work_of(&self, name: &str, period: Range<Nanos>, now: Nanos) -> Result<Work> {
        let view = self.view()?;
        let (bot, prices) = (named(&view, name)?, &view.rules().prices);
        let (mut work, mut runs) = (Work::default(), Runs::default());
        let priced = |stored: &StoredTurn| Some((stored.facts.priced(prices), stored.tree_id));
        for found in view.turns_of_bot(&bot, period, priced) {
            let (mut turn, root) = found?;
            turn.status = status_in_tree(&view, root, &turn)?;
            work.totals = work.totals.plus(turn.totals);
            work.last_heard = work.last_heard.max(Some(turn.end_time));
            if turn.purpose == Purpose::Conversation {
                work.turns += 1;
                work.last_status = Some(turn.status);
                work.failed_turns += i64::from(turn.status.is_failure());
            }
            if turn.turn_id == root {
                runs.add(turn);
            }
        }
        let health = health::of_team(&view, now)?.into_iter().find(|it| it.bot == bot);
        let schedule = health.map(|it| it.routines).unwrap_or_default();
        Ok(Work { bot, routines: runs.routines(&schedule), ..work })
    }

    /// The tools of a bot's latest [`TURNS_FOR_TOOLS`] turns in a period, the most used first.
    pub fn tools_of(&self, name: &str, period: Range<Nanos>) -> Result<Vec<ToolUse>> {
        let view = self.view()?;
        let bot = named(&view, name)?;
        let latest = view.turns_of_bot(&bot, period, |stored| Some(stored.clone())).rev();
        let turns: Vec<_> = latest.take(TURNS_FOR_TOOLS).try_collect()?;
        tools(&view, &turns)
    }

    /// The routes from a bot and to it.
    pub fn routes_of(&self, name: &str, period: Range<Nanos>) -> Result<Vec<Route>> {
        let view = self.view()?;
        let (bot, mut routes) = (named(&view, name)?, routes::during(&view, period)?);
        routes.retain(|it| it.from_bot == bot || it.to_bot.as_ref() == Some(&bot));
        Ok(routes)
    }

    /// The changes of one bot or of all, over all time, oldest first.
    pub fn changes(&self, name: Option<&str>) -> Result<Vec<BotChange>> {
        let view = self.view()?;
        changes(&view, name.map(|name| named(&view, name)).transpose()?.as_deref())
    }
}

fn tools(view: &View, turns: &[StoredTurn]) -> Result<Vec<ToolUse>> {
    let spans = spans::turn_spans(view.snapshot(), turns.iter().map(|it| it.members()).collect())?;
    let mut tools = BTreeMap::<String, ToolUse>::new();
    for (stored, spans) in turns.iter().zip(spans) {
        for call in spans.iter().filter(|it| it.head.kind == Kind::Tool && it.part != Part::Repeat)
        {
            let tool = tools.entry(call.head.label()).or_default();
            let has_failed = stored.facts.faults.iter().any(|it| it.span_id == call.head.span_id);
            tool.calls += 1;
            tool.errors += i64::from(has_failed);
            tool.duration =
                tool.duration.into_iter().chain(call.head.duration()).reduce(Nanos::saturating_add);
        }
    }
    let tools = tools.into_iter().map(|(tool_name, tool)| ToolUse { tool_name, ..tool });
    Ok(tools.sorted_by_key(|tool| Reverse(tool.calls)).collect())
}
