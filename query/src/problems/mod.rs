//! Findings and errors, grouped by cause.

mod signature;
mod tally;
mod triage;

use std::cmp::Reverse;
use std::ops::Range;

use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use swarm_index::View;
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::text::one_line;
use swarm_model::time::Nanos;
use swarm_model::{SpanId, named_enum};
use swarm_stitcher::TurnId;
use swarm_stitcher::findings::{Rule, waste_in_words};

pub use self::signature::Signature;
pub(crate) use self::tally::Tallies;
use self::tally::Tally;
pub use self::triage::State;
pub(crate) use self::triage::Triage;
use crate::chance::{self, Share};
use crate::{Reader, Result, bots, period};

/// Into how many equal parts a problem's history is divided.
const HISTORY_STEPS: usize = 12;

/// Held while the decisions are read, changed and written. Only one process has the store open.
static DECIDING: Mutex<()> = Mutex::new(());

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProblemFilter {
    /// The start of an id. It selects a problem in any state.
    pub id: Option<String>,
    /// The bot that has the problem, or the receiver of its handoffs.
    pub bot: Option<String>,
    pub since: Option<Nanos>,
    pub until: Option<Nanos>,
    /// Also those that are muted or resolved.
    pub all: bool,
    pub order: ProblemOrder,
}

named_enum! {
    /// Which problems come first.
    #[derive(Default)]
    ProblemOrder {
        /// Those that need attention, and among them those that are in the most trees.
        #[default]
        Reach = "reach",
        Count = "count",
        /// Those that wasted the most tokens.
        Waste = "waste",
        FirstSeen = "first-seen",
        LastSeen = "last-seen",
    }
}

impl ProblemOrder {
    /// The problem with the greatest comes first.
    fn measure(self, problem: &ProblemGroup) -> Option<i64> {
        match self {
            Self::Reach => Some(problem.state.needs_attention().into()),
            Self::Count => Some(problem.count),
            Self::Waste => problem.wasted_tokens,
            Self::FirstSeen => Some(problem.first_seen),
            Self::LastSeen => Some(problem.last_seen),
        }
    }
}

/// The findings or errors that have one cause, within some period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProblemGroup {
    pub problem_id: String,
    pub state: State,
    #[serde(flatten)]
    pub signature: Signature,
    pub count: i64,
    /// How many trees it happened in. Absent if it happened outside any.
    pub trees: Option<i64>,
    pub first_seen: Nanos,
    pub last_seen: Nanos,
    pub trend: Trend,
    /// How often it happened in each of some equal parts of the period, oldest first.
    pub history: Vec<i64>,
    pub wasted_tokens: Option<i64>,
    pub wasted_usd: Option<f64>,
    pub examples: Vec<Example>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Example {
    pub time: Nanos,
    pub tree_id: Option<TurnId>,
    pub span_id: SpanId,
    pub detail: String,
}

named_enum! {
    /// How the last quarter of the period differs from the rest, for each request.
    Trend {
        New = "new",
        Rising = "rising",
        Steady = "steady",
        Falling = "falling",
        Quiet = "quiet",
        /// It holds now, whenever it began.
        Ongoing = "ongoing",
    }
}

impl Reader {
    pub fn problems(&self, filter: &ProblemFilter, now: Nanos) -> Result<Vec<ProblemGroup>> {
        list(&self.view()?, &Triage::read(self.folder())?, filter, now)
    }

    /// Gives some problems a state, or none of them if an id is wrong. Returns them as they now are.
    pub fn decide(&self, ids: &[String], state: State, now: Nanos) -> Result<Vec<ProblemGroup>> {
        let _deciding = DECIDING.lock();
        let mut triage = Triage::read(self.folder())?;
        let always = period(None, None)?;
        let tallies = Tallies::of(&self.view()?, &always, now)?;
        let problems = groups(&tallies, &always, &triage, now);
        let mut decided: Vec<_> = ids.iter().map(|id| named(&problems, id)).try_collect()?;
        for problem in &mut decided {
            let times = &tallies.by_signature[&problem.signature].times;
            triage.decide(&problem.problem_id, state, times);
            problem.state = triage.state(&problem.signature, times);
        }
        triage.forget_unless(|id| problems.iter().any(|it| it.problem_id == id));
        triage.write(self.folder())?;
        Ok(decided)
    }
}

pub(crate) fn list(
    view: &View,
    triage: &Triage,
    filter: &ProblemFilter,
    now: Nanos,
) -> Result<Vec<ProblemGroup>> {
    let period = period(filter.since, filter.until)?;
    let mut problems = groups(&Tallies::of(view, &period, now)?, &period, triage, now);
    problems.retain(|it| filter.bot.as_ref().is_none_or(|bot| it.signature.concerns(bot)));
    if problems.is_empty() {
        bots::refuse_unknown(view, filter.bot.as_deref())?;
    }
    if let Some(id) = &filter.id {
        problems = vec![named(&problems, id)?];
    } else if !filter.all {
        problems.retain(|it| !matches!(it.state, State::Muted | State::Resolved));
    }
    problems.sort_by_cached_key(|it| {
        let rank = (filter.order.measure(it), it.trees.unwrap_or(it.count), it.last_seen);
        (Reverse(rank), it.problem_id.clone())
    });
    Ok(problems)
}

fn groups(
    tallies: &Tallies,
    period: &Range<Nanos>,
    triage: &Triage,
    now: Nanos,
) -> Vec<ProblemGroup> {
    let timeline = Timeline::of(tallies, period, now);
    let all = tallies.by_signature.iter();
    all.map(|(signature, tally)| ProblemGroup::new(signature.clone(), tally, &timeline, triage))
        .collect()
}

fn named(problems: &[ProblemGroup], id: &str) -> Result<ProblemGroup> {
    let (start, shown) = (id.trim().to_lowercase(), one_line(id, 64));
    let found = problems.iter().filter(|it| !start.is_empty() && it.problem_id.starts_with(&start));
    let failure = match found.at_most_one() {
        Ok(Some(problem)) => return Ok(problem.clone()),
        Ok(None) => Problem::new(ErrorKind::NotFound, format!("no problem has the id {shown:?}")),
        Err(_) => Problem::input(format!("the ids of several problems start with {shown:?}")),
    };
    Err(failure.hint("`swarm problems --all` lists them").into())
}

impl ProblemGroup {
    fn new(signature: Signature, tally: &Tally, timeline: &Timeline, triage: &Triage) -> Self {
        let (first_seen, last_seen) =
            tally.times.iter().copied().minmax().into_option().unwrap_or_default();
        // The order is fixed so that the same dollars always add up to the same sum.
        let trees = tally.trees.iter().sorted_by_key(|(id, _)| **id).map(|(_, tree)| tree);
        let trees = Vec::from_iter(trees);
        let holds_now = signature.is_of_the_present() || signature.rule == Rule::OpenTooLong.name();
        Self {
            state: triage.state(&signature, &tally.times),
            problem_id: signature.id(),
            signature,
            count: tally.times.len() as i64,
            trees: (!trees.is_empty()).then_some(trees.len() as i64),
            first_seen,
            last_seen,
            trend: if holds_now { Trend::Ongoing } else { timeline.trend(&tally.episodes()) },
            history: timeline.history(&tally.times),
            wasted_tokens: trees.iter().filter_map(|it| it.wasted_tokens).sum1(),
            wasted_usd: trees.iter().filter_map(|it| it.wasted_usd).sum1(),
            examples: tally.examples.clone(),
        }
    }

    /// The tokens and dollars that were wasted, in words. Empty if neither is known.
    pub fn waste(&self) -> String {
        waste_in_words(self.wasted_tokens, self.wasted_usd)
    }
}

/// The part of a period in which anything happened.
struct Timeline {
    start: Nanos,
    step: Nanos,
    /// When its last quarter begins.
    lately: Nanos,
    /// How many trees began before then, and since.
    trees: [usize; 2],
}

impl Timeline {
    fn of(tallies: &Tallies, period: &Range<Nanos>, now: Nanos) -> Self {
        let occurrences = tallies.by_signature.values().flat_map(|tally| &tally.times);
        // Neither an undated recording nor a wrong clock may stretch it.
        let plausible = period.start.max(365 * swarm_model::time::DAY)..=now;
        let times = tallies.tree_starts.iter().chain(occurrences).copied();
        let (start, end) =
            times.filter(|it| plausible.contains(it)).minmax().into_option().unwrap_or_default();
        let lately = end - (end - start) / 4;
        let step = (end - start) / HISTORY_STEPS as i64 + 1;
        Self { start, step, lately, trees: split(&tallies.tree_starts, lately) }
    }

    fn history(&self, times: &[Nanos]) -> Vec<i64> {
        let mut counts = vec![0; HISTORY_STEPS];
        for time in times {
            counts[(((time - self.start).max(0) / self.step) as usize).min(HISTORY_STEPS - 1)] += 1;
        }
        counts
    }

    fn trend(&self, episodes: &[Nanos]) -> Trend {
        let counts = split(episodes, self.lately);
        let [before, lately] = [0, 1].map(|side| Share::new(counts[side], self.trees[side]));
        if counts[0] == 0 {
            Trend::New
        } else if counts[1] == 0 {
            Trend::Quiet
        } else if chance::of_shares(before, lately) >= chance::LIMIT {
            Trend::Steady
        } else if lately.value() > before.value() {
            Trend::Rising
        } else {
            Trend::Falling
        }
    }
}

/// How many times are before an instant, and how many are not.
fn split(times: &[Nanos], instant: Nanos) -> [usize; 2] {
    let before = times.iter().filter(|time| **time < instant).count();
    [before, times.len() - before]
}
