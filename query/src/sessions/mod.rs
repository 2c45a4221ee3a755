//! Conversations: the turns of one bot that share a session id.

mod listing;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_index::{StoredTurn, View};
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::text::one_line;
use swarm_model::time::Nanos;
use swarm_model::{Prices, Purpose, bot, named_enum};
use swarm_stitcher::{Handoff, Text, Totals, Turn, TurnId};

pub(crate) use self::listing::list;
use crate::load::status_in_tree;
use crate::{Detail, Reader, Result, bots, load};

const ID_WIDTH: usize = 120;
/// How many of the sessions that the start of an id could mean are named.
const SESSIONS_NAMED: usize = 5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionFilter {
    pub bot: Option<String>,
    /// With `until`, selects the sessions in which a turn was at work then. Each is counted whole.
    pub since: Option<Nanos>,
    pub until: Option<Nanos>,
    pub order: SessionOrder,
    pub limit: Option<usize>,
}

named_enum! {
    /// Which sessions come first.
    #[derive(Default)]
    SessionOrder {
        /// Those that were active last.
        #[default]
        Newest = "newest",
        Turns = "turns",
        Tokens = "tokens",
        Cost = "cost",
    }
}

impl SessionOrder {
    /// What so many turns with these totals count for. That of a session is the sum of its turns'.
    /// The session with the greatest comes first, and one with none comes last.
    fn measure(self, turns: i64, totals: &Totals) -> Option<f64> {
        match self {
            Self::Newest => None,
            Self::Turns => Some(turns as f64),
            Self::Tokens => totals.usage.total().map(|tokens| tokens as f64),
            Self::Cost => totals.cost_usd,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Session {
    pub session_id: String,
    pub bot: String,
    pub start_time: Nanos,
    pub end_time: Nanos,
    /// The messages that the bot took up. Its own work between them counts only in the totals.
    pub turns: i64,
    pub failed_turns: i64,
    /// Those of the turns that no other turn caused.
    pub requests: i64,
    /// The start of the first message.
    pub message: Option<Text>,
    /// The bot's own, without those of the teammates that it asked.
    #[serde(flatten)]
    pub totals: Totals,
}

/// Asks for some turns of a session.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TranscriptRequest {
    /// A session's id, or the start of one.
    pub id: String,
    /// Needed only where several bots use that id.
    pub bot: Option<String>,
    /// How many turns to leave out at the start.
    pub skip: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Transcript {
    pub session: Session,
    /// The oldest first, with whole texts.
    pub entries: Vec<Entry>,
    /// The `skip` that gives the next turns, if there are more.
    pub next: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub tree_id: TurnId,
    pub turn: Turn,
    /// Those that the turn made.
    pub handoffs: Vec<Handoff>,
}

impl Transcript {
    /// How many turns are read at once.
    pub const LENGTH: usize = 50;
}

impl Reader {
    pub fn sessions(&self, filter: &SessionFilter) -> Result<Vec<Session>> {
        list(&self.view()?, filter)
    }

    pub fn transcript(&self, wanted: &TranscriptRequest) -> Result<Transcript> {
        let view = self.view()?;
        let mut turns = find(&view, wanted)?;
        let session = Session::of(&view, &turns)?;
        turns.retain(|stored| stored.facts.turn.purpose == Purpose::Conversation);
        let shown = turns.iter().skip(wanted.skip).take(Transcript::LENGTH);
        let roots = Vec::from_iter(shown.clone().map(|stored| stored.tree_id).unique());
        let trees = load(&view, &roots, Detail::Texts)?;
        let entries = shown.filter_map(|stored| {
            let (tree_id, turn_id) = (stored.tree_id, stored.id());
            let tree = trees.iter().find(|tree| tree.summary.tree_id == tree_id)?;
            let turn = tree.turns.iter().find(|turn| turn.turn_id == turn_id)?.clone();
            let handoffs = tree.handoffs.iter().filter(|it| it.call.from_turn_id == turn_id);
            Some(Entry { tree_id, turn, handoffs: handoffs.cloned().collect() })
        });
        let next = Some(wanted.skip.saturating_add(Transcript::LENGTH));
        Ok(Transcript {
            session,
            entries: entries.collect(),
            next: next.filter(|it| *it < turns.len()),
        })
    }
}

/// The bots that a name can mean, or all with no name, in order.
fn bots_called(view: &View, name: Option<&str>) -> Result<Vec<String>> {
    bots::refuse_unknown(view, name)?;
    let mut bots = view.bots()?;
    bots.retain(|bot| name.is_none_or(|name| bot::is_same(name, bot)));
    Ok(bots)
}

/// The turns of a session, oldest first.
fn find(view: &View, wanted: &TranscriptRequest) -> Result<Vec<StoredTurn>> {
    let bots = bots_called(view, wanted.bot.as_deref())?;
    let with_id = |id: &str| -> swarm_index::Result<Vec<_>> {
        let of_each = bots.iter().map(|bot| view.turns_of_session(bot, id, 0..Nanos::MAX));
        of_each.filter_ok(|turns| !turns.is_empty()).collect()
    };
    let mut sessions = with_id(&wanted.id)?;
    if sessions.is_empty() {
        sessions = with_id(&id_beginning(view, &bots, &wanted.id)?)?;
    }
    // Two bots' names may differ only in case.
    let is_named = |turns: &Vec<StoredTurn>| Some(&turns[0].facts.turn.bot) == wanted.bot.as_ref();
    if sessions.iter().any(is_named) {
        sessions.retain(is_named);
    }
    sessions.into_iter().exactly_one().map_err(|several| {
        let bots = several.map(|turns| one_line(&turns[0].facts.turn.bot, 60)).join(", ");
        Problem::input(format!("several bots have a session {:?}", one_line(&wanted.id, ID_WIDTH)))
            .hint(format!("name one of them as the bot: {bots}"))
            .into()
    })
}

/// The id of the one listed session that has some start.
fn id_beginning(view: &View, bots: &[String], start: &str) -> Result<String> {
    // Every bot may have a session with one id.
    let limit = if start.is_empty() { 0 } else { SESSIONS_NAMED * bots.len() };
    let sessions = listing::with_id_beginning(view, bots, start, limit)?;
    let fitting = sessions.into_iter().map(|session| session.session_id).unique();
    let shown = one_line(start, ID_WIDTH);
    let failure = match fitting.at_most_one() {
        Ok(Some(id)) => return Ok(id),
        Ok(None) => Problem::new(ErrorKind::NotFound, format!("no session has the id {shown:?}"))
            .hint("`swarm sessions` lists them"),
        Err(ids) => {
            let ids = ids.take(SESSIONS_NAMED).map(|id| one_line(&id, ID_WIDTH)).join(", ");
            Problem::input(format!("the ids of several sessions start with {shown:?}"))
                .hint(format!("give more of it; it fits {ids}"))
        }
    };
    Err(failure.into())
}

/// What one turn adds to its session. It needs no view, so any core can work it out.
struct Contribution {
    /// The session, if it had this turn alone.
    alone: Session,
    /// The turn with its root, if it has not ended. Its tree may show that it was interrupted.
    unended: Option<Box<(TurnId, Turn)>>,
}

impl Contribution {
    fn of(stored: &StoredTurn, prices: &Prices) -> Self {
        let turn = &stored.facts.turn;
        let is_counted = turn.purpose == Purpose::Conversation;
        let alone = Session {
            session_id: turn.session_id.clone().unwrap_or_default(),
            bot: turn.bot.clone(),
            start_time: turn.start_time,
            end_time: turn.end_time,
            turns: is_counted.into(),
            failed_turns: (is_counted && turn.status.is_failure()).into(),
            requests: (is_counted && stored.is_root()).into(),
            message: turn.message.clone(),
            totals: turn.totals.priced(&stored.facts.bill, prices),
        };
        let is_unended = is_counted && !turn.is_complete();
        Self { alone, unended: is_unended.then(|| Box::new((stored.tree_id, turn.clone()))) }
    }
}

impl Session {
    fn of(view: &View, turns: &[StoredTurn]) -> Result<Self> {
        let (mut session, prices) = (Self::default(), &view.rules().prices);
        turns.iter().try_for_each(|stored| session.add(view, Contribution::of(stored, prices)))?;
        Ok(session)
    }

    /// Turns are added in order of start.
    fn add(
        &mut self,
        view: &View,
        Contribution { mut alone, unended }: Contribution,
    ) -> Result<()> {
        if let Some((root, turn)) = unended.as_deref() {
            alone.failed_turns = status_in_tree(view, *root, turn)?.is_failure().into();
        }
        if self.bot.is_empty() {
            *self = alone;
            return Ok(());
        }
        self.end_time = self.end_time.max(alone.end_time);
        self.totals = self.totals.plus(alone.totals);
        self.message = self.message.take().or(alone.message);
        self.turns += alone.turns;
        self.failed_turns += alone.failed_turns;
        self.requests += alone.requests;
        Ok(())
    }

    fn is_conversation(&self) -> bool {
        is_conversation(self.turns, self.requests)
    }
}

/// Each handoff may open a session at its receiver, which is no conversation until it goes on.
fn is_conversation(turns: i64, requests: i64) -> bool {
    requests > 0 || turns > 1
}
