//! All about one bot.

mod changes;
mod routines;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_index::{StoredTurn, View, spans};
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::heartbeat::Health;
use swarm_model::text::one_line;
use swarm_model::time::Nanos;
use swarm_model::{Kind, Purpose, bot};
use swarm_stitcher::findings::{BotHealth, Finding};
use swarm_stitcher::{Part, Totals, TurnStatus};

pub use self::changes::BotChange;
pub(crate) use self::changes::changes;
pub use self::routines::Routine;
use self::routines::Runs;
use crate::{Reader, Result, Route, findings, health, routes};

/// To count tools takes reading spans, so only so many of the latest turns are counted.
pub const TURNS_FOR_TOOLS: usize = 200;

/// The pages ask for each part by itself, so that none waits for another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {
    #[serde(flatten)]
    pub work: Work,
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
        Ok(Profile {
            health: health_of(&view, &work.bot, now)?.and_then(|it| it.health),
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
        let priced = |stored: &StoredTurn| Some((stored.facts.priced(prices), stored.is_root()));
        for found in view.turns_of_bot(&bot, period, priced) {
            let (turn, is_root) = found?;
            work.totals = work.totals.plus(turn.totals);
            work.last_heard = work.last_heard.max(Some(turn.end_time));
            if turn.purpose == Purpose::Conversation {
                work.turns += 1;
                work.last_status = Some(turn.status);
                work.failed_turns += i64::from(turn.status.is_failure());
            }
            if is_root {
                runs.add(turn);
            }
        }
        let schedule = health_of(&view, &bot, now)?.map(|it| it.routines).unwrap_or_default();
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

fn health_of(view: &View, bot: &str, now: Nanos) -> Result<Option<BotHealth>> {
    Ok(health::of_team(view, now)?.into_iter().find(|it| it.bot == bot))
}

/// The name of the bot that a person means.
pub(crate) fn named(view: &View, name: &str) -> Result<String> {
    let alike = view.bots()?.into_iter().filter(|it| bot::is_same(name, it));
    alike.min_by_key(|it| it != name).ok_or_else(|| {
        let cause = format!("no bot is called {:?}", one_line(name, 64));
        Problem::new(ErrorKind::NotFound, cause).hint("`swarm store` lists them").into()
    })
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
