//! When a bot's model or system prompt changed.
//!
//! To note each turn's prompt as it arrives would slow ingest, and to read them all would slow this.
//! So a few turns are read, spread over time, and between two that differ, the change is found by halving.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use foldhash::HashMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use similar::TextDiff;
use swarm_index::spans::{self, Bodies};
use swarm_index::{StoredTurn, View};
use swarm_model::messages::Message;
use swarm_model::time::Nanos;
use swarm_model::{Purpose, text};
use swarm_stitcher::{Part, TurnId, TurnSpan};

use super::wording::wording;
use crate::Result;

/// How many of a bot's turns are read at first.
const FIRST_TURNS_READ: usize = 65;
/// The turns that are first read of several bots lie on the same pages.
const BOTS_AT_ONCE: usize = 16;
/// A prompt that differs on every turn would otherwise have every turn read.
const MAX_TURNS_READ: usize = 256;
/// So many turns in a row with one setup are no longer taken for chance.
const LONG_RUN: usize = 8;
const DIFF_PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BotChange {
    pub bot: String,
    /// When the first turn with the change began.
    pub time: Nanos,
    pub tree_id: TurnId,
    pub turn_id: TurnId,
    pub model_before: Option<String>,
    pub model: Option<String>,
    /// A unified diff of the system prompt, if that changed.
    pub prompt_diff: Option<String>,
}

impl BotChange {
    /// What changed, in words.
    pub fn title(&self) -> String {
        let [old, new] = [&self.model_before, &self.model].map(|it| it.as_deref().unwrap_or("?"));
        let model = (old != new).then(|| format!("model {old} → {new}"));
        let prompt = self.prompt_diff.as_ref().map(|_| "system prompt".to_owned());
        model.into_iter().chain(prompt).join(" and ")
    }
}

/// What the first model call of a turn was made with.
#[derive(Clone)]
struct Setup {
    model: Option<String>,
    prompt: String,
    /// The prompt, apart from the dates and ids in it.
    wording: String,
    /// Whether the sender cut the prompt short, or left it out.
    is_partial: bool,
}

/// The changes of one bot or of all, oldest first.
pub(crate) fn changes(view: &View, bot: Option<&str>) -> Result<Vec<BotChange>> {
    let mut changes = Vec::new();
    let mut bots = view.bots()?;
    bots.retain(|it| bot.is_none_or(|bot| bot == it));
    for bots in bots.chunks(BOTS_AT_ONCE) {
        let histories = Vec::from_iter(bots.iter().map(|bot| History { view, bot }));
        let spreads: Vec<_> = histories.iter().map(History::spread).try_collect()?;
        let mut read = setups(view, spreads.concat())?.into_iter();
        for (history, spread) in histories.iter().zip(spreads) {
            let first_read = spread.iter().map(start).zip(read.by_ref()).collect();
            changes.extend(changes_of_bot(sample(history, first_read)?));
        }
    }
    changes.sort_by_key(|change| change.time);
    Ok(changes)
}

/// The turns in which a bot called a model for its conversation. They are told apart by their starts.
struct History<'h> {
    view: &'h View,
    bot: &'h str,
}

impl History<'_> {
    fn during(
        &self,
        period: Range<Nanos>,
    ) -> impl DoubleEndedIterator<Item = swarm_index::Result<StoredTurn>> {
        let turns = self.view.turns_of_bot(self.bot, period, |stored| {
            let turn = &stored.facts.turn;
            let is_talk = turn.purpose == Purpose::Conversation && turn.totals.llm_calls > 0;
            is_talk.then(|| stored.clone())
        });
        turns.filter_map(|stored| stored.and_then(|it| self.unless_subagents(it)).transpose())
    }

    /// A subagent that goes by the bot's name is given a new prompt for each task.
    fn unless_subagents(&self, stored: StoredTurn) -> swarm_index::Result<Option<StoredTurn>> {
        let handoff = stored.facts.turn.cause.filter(|it| it.link.is_some() && !it.takes_over);
        let sender = handoff.map(|it| self.view.turn(it.turn_id)).transpose()?.flatten();
        Ok(sender.is_none_or(|it| it.facts.turn.bot != self.bot).then_some(stored))
    }

    /// A turn between two starts, as near to the middle as there is one.
    fn between(&self, (from, to): (Nanos, Nanos)) -> swarm_index::Result<Option<StoredTurn>> {
        let middle = from.midpoint(to) + 1;
        self.during(middle..to).chain(self.during(from + 1..middle).rev()).next().transpose()
    }

    /// The first turn and the last, and others from halving the time between those again and again.
    fn spread(&self) -> Result<Vec<StoredTurn>> {
        let mut all = self.during(0..Nanos::MAX);
        let mut turns: Vec<_> =
            [all.next(), all.next_back()].into_iter().flatten().try_collect()?;
        let mut gaps = VecDeque::from_iter(turns.iter().map(start).tuple_windows());
        while turns.len() < FIRST_TURNS_READ
            && let Some((from, to)) = gaps.pop_front()
        {
            if let Some(turn) = self.between((from, to))? {
                gaps.extend([(from, start(&turn)), (start(&turn), to)]);
                turns.push(turn);
            }
        }
        Ok(turns)
    }
}

fn start(stored: &StoredTurn) -> Nanos {
    stored.facts.turn.start_time
}

/// Some of a bot's turns, in order, with both turns around each change that was found.
/// `read` has those that were read already, by their starts.
fn sample(
    history: &History<'_>,
    mut read: BTreeMap<Nanos, Option<(StoredTurn, Setup)>>,
) -> Result<Vec<(StoredTurn, Setup)>> {
    loop {
        let known = read.iter().rev().filter_map(|(at, it)| Some((*at, &it.as_ref()?.1)));
        let gaps =
            known.tuple_windows().filter(|((_, new), (_, old))| old.version() != new.version());
        let middles = gaps.filter_map(|((to, _), (from, _))| {
            // Turns whose setup is not known may divide a gap.
            let mut parts = read.range(from..=to).map(|(at, _)| *at).tuple_windows();
            parts.find_map(|part| history.between(part).transpose())
        });
        let wanted: Vec<_> = middles.take(MAX_TURNS_READ - read.len()).try_collect()?;
        if wanted.is_empty() {
            break;
        }
        let starts = Vec::from_iter(wanted.iter().map(start));
        read.extend(starts.into_iter().zip(setups(history.view, wanted)?));
    }
    let mut sample = Vec::from_iter(read.into_values().flatten());
    complete_prompts(sample.iter_mut().map(|(_, setup)| setup));
    complete_prompts(sample.iter_mut().map(|(_, setup)| setup).rev());
    Ok(sample)
}

/// Takes a prompt that was recorded only in part for that of the turn before it, if they agree.
fn complete_prompts<'s>(setups: impl Iterator<Item = &'s mut Setup>) {
    let mut previous = None::<&Setup>;
    for setup in setups {
        let fuller =
            previous.filter(|it| setup.is_partial && it.wording.starts_with(&setup.wording));
        if let Some(fuller) = fuller {
            *setup = Setup { model: setup.model.take(), ..fuller.clone() };
        }
        previous = Some(setup);
    }
}

/// Nothing, for a turn with no model call of its conversation.
fn setups(view: &View, turns: Vec<StoredTurn>) -> Result<Vec<Option<(StoredTurn, Setup)>>> {
    // A title or a summary may be asked for first, but not many of them.
    let first_calls = |turn: &StoredTurn| {
        turn.members().into_iter().filter(|it| it.part == Part::ModelCall).take(3).collect()
    };
    let calls = spans::turn_spans(view.snapshot(), turns.iter().map(first_calls).collect())?;
    let is_talk = |call: &TurnSpan| call.head.purpose == Purpose::Conversation;
    let calls = Vec::from_iter(calls.into_iter().map(|calls| calls.into_iter().find(is_talk)));
    let with_text = calls.iter().flatten().filter(|call| call.head.has_content);
    let records = with_text.flat_map(|call| call.records.iter().copied());
    let bodies = Bodies::expecting(view.snapshot(), records)?;
    let setups = turns.into_iter().zip(calls).map(|(turn, call)| {
        let call = call?;
        let input = call.head.has_content.then(|| bodies.bare(&call.records).input()).flatten();
        let messages = input.iter().flat_map(|input| input.messages());
        let instructions = messages.take_while(|it| matches!(&*it.role, "system" | "developer"));
        let prompt = instructions.filter_map(Message::text).join("\n");
        let model = call.head.model.or_else(|| turn.facts.model.clone());
        let is_partial = prompt.is_empty() || text::before_cut_mark(&prompt).is_some();
        Some((turn, Setup { model, wording: wording(&prompt), is_partial, prompt }))
    });
    let setups = setups.collect();
    bodies.check()?;
    Ok(setups)
}

impl Setup {
    fn version(&self) -> (Option<&str>, &str) {
        (self.model.as_deref(), &self.wording)
    }
}

/// A scheduler adds to the prompt, so a routine's runs are compared only with other runs. A change
/// that shows in both kinds of turn is given once, where it showed first.
fn changes_of_bot(sample: Vec<(StoredTurn, Setup)>) -> Vec<BotChange> {
    let (runs, others): (Vec<_>, Vec<_>) =
        sample.into_iter().partition(|(stored, _)| stored.facts.turn.routine.is_some());
    let all = [runs, others].into_iter().flat_map(|turns| changes_among(&turns));
    let in_order = all.sorted_by_key(|(_, change)| change.time);
    let once = in_order.dedup_by(|(_, first), (last_without, second)| {
        *last_without < first.time && first.title() == second.title()
    });
    once.map(|(_, change)| change).collect()
}

/// Each change, with the start of the last turn without it.
///
/// A bot may have several setups side by side, such as one for each chat platform. So a return to
/// an earlier one counts only if it ends the single run of another, or takes its place.
fn changes_among(turns: &[(StoredTurn, Setup)]) -> Vec<(Nanos, BotChange)> {
    let runs = Vec::from_iter(turns.chunk_by(|a, b| a.1.version() == b.1.version()));
    let version = |run: usize| runs[run][0].1.version();
    let mut runs_by_version = HashMap::<_, Vec<usize>>::default();
    (0..runs.len()).for_each(|run| runs_by_version.entry(version(run)).or_default().push(run));
    let is_change = |run: &usize| {
        runs_by_version[&version(*run)][0] == *run
            || runs_by_version[&version(run - 1)].len() == 1
            || is_replacement([runs[run - 1], runs[*run]])
    };
    let changes = (1..runs.len()).filter(is_change).filter_map(|run| {
        let ((before, old), (stored, new)) = runs[run - 1].last().zip(runs[run].first())?;
        let diff = || {
            let [old, new] = [old, new].map(|it| format!("{}\n", it.prompt));
            let diff = TextDiff::configure().timeout(DIFF_PATIENCE).diff_lines(&old, &new);
            diff.unified_diff().context_radius(1).to_string()
        };
        let change = BotChange {
            bot: stored.facts.turn.bot.clone(),
            time: stored.facts.turn.start_time,
            tree_id: stored.tree_id,
            turn_id: stored.id(),
            model_before: old.model.clone(),
            model: new.model.clone(),
            prompt_diff: (old.wording != new.wording).then(diff),
        };
        Some((start(before), change))
    });
    changes.collect()
}

/// Whether two runs are long, and hold requests of the same kind: of one routine, from people, or
/// from teammates.
fn is_replacement(runs: [&[(StoredTurn, Setup)]; 2]) -> bool {
    let [old, new] = runs.map(|run| {
        let kinds = run.iter().map(|(stored, _)| (&stored.facts.turn.routine, stored.is_root()));
        kinds.counts().into_iter().filter(|(_, turns)| *turns >= LONG_RUN).map(|(kind, _)| kind)
    });
    let old = Vec::from_iter(old);
    new.into_iter().any(|kind| old.contains(&kind))
}
