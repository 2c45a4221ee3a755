//! Lists sessions. The index has no row for one, so each is added up from its turns.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::mem::take;
use std::ops::Range;

use foldhash::quality::RandomState;
use foldhash::{HashMap, HashSet};
use itertools::{Either, Itertools};
use swarm_index::{StoredTurn, View};
use swarm_model::Purpose;
use swarm_model::time::{LATEST, Nanos};
use swarm_stitcher::TurnId;

use super::{Contribution, Session, SessionFilter, SessionOrder, bots_called, is_conversation};
use crate::{Result, period};

const ALWAYS: Range<Nanos> = 0..Nanos::MAX;

/// A session's bot and its id.
type Name<'b> = (&'b str, String);

pub(crate) fn list(view: &View, filter: &SessionFilter) -> Result<Vec<Session>> {
    let SessionFilter { order, limit, .. } = *filter;
    let period = period(filter.since, filter.until)?;
    let bots = bots_called(view, filter.bot.as_deref())?;
    let is_all_time = period.start == 0 && period.end > LATEST;
    let mut sessions = match limit {
        Some(limit) if order == SessionOrder::Newest => latest(view, &bots, period, limit)?,
        Some(limit) if is_all_time => greatest(view, &bots, order, limit)?,
        None if is_all_time => every(view, &bots)?,
        _ => latest(view, &bots, period, usize::MAX)?,
    };
    let measures = sessions.iter().map(|it| order.measure(it.turns, &it.totals)).enumerate();
    // Sessions are large, so only their positions are sorted.
    let ranked = measures.sorted_by(|(_, left), (_, right)| rank(*right).total_cmp(&rank(*left)));
    Ok(ranked.take(limit.unwrap_or(usize::MAX)).map(|(at, _)| take(&mut sessions[at])).collect())
}

/// The latest sessions whose ids have some start. The index knows only whole ids, so this may read
/// every turn.
pub(super) fn with_id_beginning(
    view: &View,
    bots: &[String],
    start: &str,
    limit: usize,
) -> Result<Vec<Session>> {
    let fitting = |it: &StoredTurn| name_of(it, bots).filter(|(_, id)| id.starts_with(start));
    named(view, view.latest_turns(ALWAYS, fitting), limit)
}

/// The sessions that were last active in a period. It reads their turns, and the period's only as far
/// back as it must to find them.
fn latest(
    view: &View,
    bots: &[String],
    period: Range<Nanos>,
    limit: usize,
) -> Result<Vec<Session>> {
    let name = |stored: &StoredTurn| name_of(stored, bots);
    let names = match bots {
        [bot] => Either::Left(view.turns_of_bot(bot, period, name).rev()),
        _ => Either::Right(view.latest_turns(period, name)),
    };
    named(view, names, limit)
}

/// The first conversations among some sessions, each of them once.
fn named<'b>(
    view: &View,
    mut names: impl Iterator<Item = swarm_index::Result<Name<'b>>>,
    limit: usize,
) -> Result<Vec<Session>> {
    let (mut seen, mut sessions) = (HashSet::default(), Vec::new());
    while sessions.len() < limit
        && let Some((bot, id)) = names.next().transpose()?
    {
        if seen.insert((bot, id.clone())) {
            let session = Session::of(view, &view.turns_of_session(bot, &id, ALWAYS)?)?;
            sessions.extend(session.is_conversation().then_some(session));
        }
    }
    Ok(sessions)
}

/// All the sessions, in one pass over the turns. The most recently active come first.
fn every(view: &View, bots: &[String]) -> Result<Vec<Session>> {
    let prices = &view.rules().prices;
    let contribution =
        |stored: &StoredTurn| Some((name_of(stored, bots)?, Contribution::of(stored, prices)));
    let mut sessions = HashMap::<_, (usize, Box<Session>)>::default();
    for (position, found) in view.latest_turns(ALWAYS, contribution).rev().enumerate() {
        let (name, contribution) = found?;
        let (latest_turn, session) = sessions.entry(name).or_default();
        session.add(view, contribution)?;
        *latest_turn = position;
    }
    let conversations = sessions.into_values().filter(|(_, session)| session.is_conversation());
    let oldest_first = conversations.sorted_unstable_by_key(|(latest_turn, _)| *latest_turn);
    Ok(oldest_first.rev().map(|(_, session)| *session).collect())
}

/// As much of a session as its place in an order depends on. Whole sessions would take six times
/// the memory, and a store may have millions.
#[derive(Default)]
struct Standing {
    measure: Option<f64>,
    turns: i64,
    requests: i64,
    /// Its latest turn, after that turn's position among all.
    latest: (usize, TurnId),
}

/// The sessions that come first in an order, with the most recently active of them first.
fn greatest(
    view: &View,
    bots: &[String],
    order: SessionOrder,
    limit: usize,
) -> Result<Vec<Session>> {
    let (prices, hasher) = (&view.rules().prices, RandomState::default());
    let alone = |stored: &StoredTurn| {
        let turn = &stored.facts.turn;
        let name = (bots.binary_search(&turn.bot).ok()?, turn.session_id.as_ref()?);
        let turns = i64::from(turn.purpose == Purpose::Conversation);
        let measure = order.measure(turns, &turn.totals.priced(&stored.facts.bill, prices));
        let requests = if stored.is_root() { turns } else { 0 };
        Some((hasher.hash_one(name), stored.id(), measure, turns, requests))
    };
    let mut standings = HashMap::<u64, Standing>::default();
    for (position, found) in view.latest_turns(ALWAYS, alone).rev().enumerate() {
        let (name, turn_id, measure, turns, requests) = found?;
        let standing = standings.entry(name).or_default();
        standing.measure = standing.measure.into_iter().chain(measure).sum1();
        standing.turns += turns;
        standing.requests += requests;
        standing.latest = (position, turn_id);
    }
    let conversations = standings.values().filter(|it| is_conversation(it.turns, it.requests));
    let first = conversations.k_largest_relaxed_by(limit.min(standings.len()), |left, right| {
        rank(left.measure).total_cmp(&rank(right.measure)).then(left.latest.cmp(&right.latest))
    });
    let turns = first.sorted_by_key(|it| Reverse(it.latest)).map(|it| view.turn(it.latest.1));
    named(view, turns.flatten_ok().filter_map_ok(|stored| name_of(&stored, bots)), limit)
}

fn rank(measure: Option<f64>) -> f64 {
    measure.unwrap_or(f64::NEG_INFINITY)
}

/// The name of a turn's session, if it has one and is of one of some bots.
fn name_of<'b>(stored: &StoredTurn, bots: &'b [String]) -> Option<Name<'b>> {
    let turn = &stored.facts.turn;
    Some((&bots[bots.binary_search(&turn.bot).ok()?], turn.session_id.clone()?))
}
