//! Lists sessions. The index has no row for one, so each is added up from its turns.

use std::cmp::Ordering;
use std::hash::BuildHasher;
use std::mem::take;
use std::ops::Range;

use foldhash::quality::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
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

/// A session, and the last end among those of its turns that began before the period's end.
struct Dated {
    end_time: Nanos,
    session: Session,
}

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
    let ranks = sessions.iter().map(|Dated { session, end_time }| Rank {
        measure: order.measure(session.turns, &session.totals),
        end_time: *end_time,
    });
    // Sessions are large, so only their positions are sorted.
    let ranked = ranks.enumerate().sorted_by(|(left, left_rank), (right, right_rank)| {
        let name = |at: &usize| (&sessions[*at].session.bot, &sessions[*at].session.session_id);
        right_rank.compare(left_rank).then_with(|| name(left).cmp(&name(right)))
    });
    Ok(ranked
        .take(limit.unwrap_or(usize::MAX))
        .map(|(at, _)| take(&mut sessions[at].session))
        .collect())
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
    let found = named(view, view.latest_turns(ALWAYS, fitting), ALWAYS.end, limit)?;
    Ok(found.into_iter().map(|it| it.session).collect())
}

/// Sessions that had a turn at work in a period, with the `limit` that were last active among them.
/// It reads their turns, and the period's only as far back as it must to find them.
fn latest(view: &View, bots: &[String], period: Range<Nanos>, limit: usize) -> Result<Vec<Dated>> {
    let dated = |it: &StoredTurn| Some((it.facts.turn.start_time, name_of(it, bots)?));
    let turns = match bots {
        [bot] => Either::Left(view.turns_of_bot(bot, period.clone(), dated).rev()),
        _ => Either::Right(view.latest_turns(period.clone(), dated)),
    };
    let mut last_read = period.start;
    let names = turns.map_ok(|(start, name)| {
        last_read = start;
        name
    });
    let mut sessions = named(view, names, period.end, limit)?;

    // A turn that began before all of those may have gone on for longer.
    let reached = if sessions.len() == limit { last_read } else { period.start };
    let found = HashSet::from_iter(
        sessions.iter().map(|it| (&*it.session.bot, it.session.session_id.clone())),
    );
    let other = |it: &StoredTurn| name_of(it, bots).filter(|name| !found.contains(name));
    let others = named(view, view.turns_across(reached, other), period.end, usize::MAX)?;
    sessions.extend(others);
    Ok(sessions)
}

/// The first conversations among some sessions, each of them once.
fn named<'b>(
    view: &View,
    mut names: impl Iterator<Item = swarm_index::Result<Name<'b>>>,
    until: Nanos,
    limit: usize,
) -> Result<Vec<Dated>> {
    let (mut seen, mut sessions) = (HashSet::default(), Vec::new());
    while sessions.len() < limit
        && let Some((bot, id)) = names.next().transpose()?
    {
        if seen.insert((bot, id.clone())) {
            let turns = view.turns_of_session(bot, &id, ALWAYS)?;
            let session = Session::of(view, &turns)?;
            let begun = turns.iter().map(|it| &it.facts.turn).filter(|it| it.start_time < until);
            let end_time = begun.map(|turn| turn.end_time).max().unwrap_or_default();
            sessions.extend(session.is_conversation().then_some(Dated { end_time, session }));
        }
    }
    Ok(sessions)
}

/// All the sessions, in one pass over the turns.
fn every(view: &View, bots: &[String]) -> Result<Vec<Dated>> {
    let prices = &view.rules().prices;
    let contribution =
        |stored: &StoredTurn| Some((name_of(stored, bots)?, Contribution::of(stored, prices)));
    let mut sessions = HashMap::<_, Box<Session>>::default();
    for found in view.latest_turns(ALWAYS, contribution).rev() {
        let (name, contribution) = found?;
        sessions.entry(name).or_default().add(view, contribution)?;
    }
    let conversations = sessions.into_values().filter(|it| it.is_conversation());
    Ok(conversations.map(|it| Dated { end_time: it.end_time, session: *it }).collect())
}

/// The session with the greater measure comes first, or else the one that was active later.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Rank {
    measure: Option<f64>,
    end_time: Nanos,
}

impl Rank {
    /// No measure is NaN.
    fn compare(&self, other: &Self) -> Ordering {
        self.partial_cmp(other).unwrap_or(Ordering::Equal)
    }
}

/// As much of a session as its rank depends on. Whole sessions would take several times the memory,
/// and a store may have millions.
struct Standing {
    rank: Rank,
    turns: i64,
    requests: i64,
    /// The session is found again by this one of its turns.
    turn_id: TurnId,
}

impl Standing {
    fn add(&mut self, later: &Self) {
        self.rank.measure = self.rank.measure.into_iter().chain(later.rank.measure).sum1();
        self.rank.end_time = self.rank.end_time.max(later.rank.end_time);
        self.turns += later.turns;
        self.requests += later.requests;
    }
}

/// The sessions that come first in an order, over all time.
fn greatest(view: &View, bots: &[String], order: SessionOrder, limit: usize) -> Result<Vec<Dated>> {
    let (prices, hasher) = (&view.rules().prices, RandomState::default());
    let of_turn = |stored: &StoredTurn| {
        let turn = &stored.facts.turn;
        let name = (bots.binary_search(&turn.bot).ok()?, turn.session_id.as_ref()?);
        let turns = i64::from(turn.purpose == Purpose::Conversation);
        let measure = order.measure(turns, &turn.totals.priced(&stored.facts.bill, prices));
        let rank = Rank { measure, end_time: turn.end_time };
        let requests = if stored.is_root() { turns } else { 0 };
        Some((hasher.hash_one(name), Standing { rank, turns, requests, turn_id: turn.turn_id }))
    };
    let mut standings = IndexMap::<u64, Standing, RandomState>::default();
    for found in view.latest_turns(ALWAYS, of_turn).rev() {
        let (name, standing) = found?;
        standings.entry(name).and_modify(|it| it.add(&standing)).or_insert(standing);
    }
    let conversations = standings.values().filter(|it| is_conversation(it.turns, it.requests));
    let first =
        conversations.k_largest_by(limit.min(standings.len()), |a, b| a.rank.compare(&b.rank));
    // In order of time, so that neighbours share a shelf.
    let turns = first.sorted_by_key(|it| it.rank.end_time).map(|it| view.turn(it.turn_id));
    named(
        view,
        turns.flatten_ok().filter_map_ok(|stored| name_of(&stored, bots)),
        ALWAYS.end,
        limit,
    )
}

/// The name of a turn's session, if it has one and is of one of some bots.
fn name_of<'b>(stored: &StoredTurn, bots: &'b [String]) -> Option<Name<'b>> {
    let turn = &stored.facts.turn;
    Some((&bots[bots.binary_search(&turn.bot).ok()?], turn.session_id.clone()?))
}
