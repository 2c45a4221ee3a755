//! All about one bot.

mod changes;

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_index::{View, spans};
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::text::one_line;
use swarm_model::time::Nanos;
use swarm_model::{Kind, Purpose, bot};
use swarm_stitcher::{Part, Text, Totals, Turn, TurnId, TurnStatus};

pub use self::changes::BotChange;
pub(crate) use self::changes::changes;
use crate::{Reader, Result, Route, routes};

/// How often the same request must come to be taken for a routine.
const ROUTINE_RUNS: usize = 3;
const MAX_ROUTINES: usize = 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Profile {
    pub bot: String,
    pub turns: i64,
    pub failed_turns: i64,
    pub last_heard: Option<Nanos>,
    #[serde(flatten)]
    pub totals: Totals,
    /// The most often run first.
    pub routines: Vec<Routine>,
    /// Those of its latest [`Profile::TURNS_FOR_TOOLS`] turns, the most used first.
    pub tools: Vec<ToolUse>,
    /// Those from it and those to it.
    pub routes: Vec<Route>,
    /// Of all time, oldest first.
    pub changes: Vec<BotChange>,
}

/// A request that comes again and again in the same words.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Routine {
    pub message: Text,
    pub runs: i64,
    pub failed_runs: i64,
    /// The median time from one run to the next.
    pub interval: Nanos,
    pub last_time: Nanos,
    pub last_status: TurnStatus,
    pub last_tree_id: TurnId,
    /// The bot's own, over all the runs.
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ToolUse {
    pub tool_name: String,
    pub calls: i64,
    pub errors: i64,
    /// The sum over the calls whose times were measured.
    pub duration: Option<Nanos>,
}

impl Profile {
    pub const TURNS_FOR_TOOLS: usize = 200;

    /// The share of its prompt tokens that were read from a cache, as a percentage.
    pub fn cached_percent(&self) -> Option<f64> {
        let usage = self.totals.usage;
        let (cached, all) = usage.cache_read_tokens.zip(usage.input_tokens.filter(|it| *it > 0))?;
        Some(100.0 * cached as f64 / all as f64)
    }
}

impl Reader {
    /// A bot's work since an instant.
    pub fn profile(&self, name: &str, since: Nanos) -> Result<Profile> {
        let view = self.view()?;
        let mut profile = Profile { bot: named(&view, name)?, ..Profile::default() };
        let (mut latest, mut requests) = (VecDeque::new(), HashMap::<_, Vec<_>>::default());
        view.each_turn_starting(since..Nanos::MAX, |stored| {
            if stored.facts.turn.bot != profile.bot {
                return;
            }
            let turn = stored.facts.priced(&view.rules().prices);
            profile.totals = profile.totals.plus(turn.totals);
            profile.last_heard = profile.last_heard.max(Some(turn.end_time));
            if turn.purpose == Purpose::Conversation {
                profile.turns += 1;
                profile.failed_turns += i64::from(turn.status.is_failure());
            }
            latest.push_front(turn.turn_id);
            latest.truncate(Profile::TURNS_FOR_TOOLS);
            if let Some(message) = turn.message.as_ref().filter(|_| stored.is_root()) {
                requests.entry(message.digest).or_default().push(turn);
            }
        })?;
        let routines = requests.values().filter_map(|runs| Routine::of(runs));
        let routines = routines.sorted_by_key(|it| Reverse((it.runs, it.last_time)));
        let mut routes = routes::since(&view, since)?;
        routes.retain(|it| it.from_bot == profile.bot || it.to_bot.as_ref() == Some(&profile.bot));
        Ok(Profile {
            routines: routines.take(MAX_ROUTINES).collect(),
            tools: tools(&view, latest)?,
            routes,
            changes: changes(&view, Some(&profile.bot))?,
            ..profile
        })
    }
}

/// The name of the bot that a person means.
pub(crate) fn named(view: &View, name: &str) -> Result<String> {
    let alike = view.bots()?.into_iter().filter(|it| bot::is_same(name, it));
    alike.min_by_key(|it| it != name).ok_or_else(|| {
        let cause = format!("no bot is called {:?}", one_line(name, 64));
        Problem::new(ErrorKind::NotFound, cause).hint("`swarm store` lists them").into()
    })
}

impl Routine {
    /// `runs` are roots with one message, oldest first.
    fn of(runs: &[Turn]) -> Option<Self> {
        let last = runs.last().filter(|_| runs.len() >= ROUTINE_RUNS)?;
        let pauses = runs.iter().tuple_windows().map(|(a, b)| b.start_time - a.start_time);
        Some(Self {
            message: last.message.clone()?,
            runs: runs.len() as i64,
            failed_runs: runs.iter().filter(|run| run.status.is_failure()).count() as i64,
            interval: pauses.sorted_unstable().nth((runs.len() - 1) / 2)?,
            last_time: last.start_time,
            last_status: last.status,
            last_tree_id: last.turn_id,
            totals: runs.iter().map(|run| run.totals).sum(),
        })
    }
}

fn tools(view: &View, turns: VecDeque<TurnId>) -> Result<Vec<ToolUse>> {
    let turns: Vec<_> =
        turns.into_iter().filter_map(|id| view.turn(id).transpose()).try_collect()?;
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
