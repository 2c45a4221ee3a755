//! What turns and calls are found by. Other rows are found by time alone.

use std::ops::RangeInclusive;

use swarm_model::{SpanId, TraceId};
use swarm_stitcher::{CallFacts, CallName, Claim, TurnId, TurnStatus};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::row::{Row, StoredTurn, USUAL_REACH};

/// The low bits of a key's code are free for the id of a shelf. An index whose ids have used up
/// half of that room is rebuilt when it is next opened.
pub(crate) const SHELF_BITS: u32 = 28;

/// Few turns have more keys than this.
const USUAL_KEYS: usize = 10;

/// A trace is known by its [`tail`](TraceId::tail) alone, which other traces may share. A bot is
/// known by a hash of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Key {
    Turn(TurnId),
    /// The turns that have a spare id, since this one was contested.
    Wanting(SpanId),
    CausedBy(TurnId),
    /// The turns below a root.
    Below(TurnId),
    /// The turns of a trace that only a span near their start can change.
    CompactIn(SpanId),
    /// Its other turns.
    SprawlingIn(SpanId),
    /// The turns with a span link into a trace.
    LinkingTo(SpanId),
    /// The turns that name a call as their cause.
    Claiming(CallName),
    /// The turns of a bot, apart from plumbing.
    Bot(u64),
    /// The turns of a bot's session, unless they claim a token, by which they are found already.
    InSession(u64),
    InThread(u64),
    /// The turns of a thread whose cause is the turn before them.
    FollowingIn(u64),
    /// The turns of a verified bot whose process is known.
    DoneBy(u64),
    /// Those of them that are open, and not known to be interrupted.
    RunningIn(u64),
    Marked(Mark),
    CallsOf(TurnId),
    CallsNamed(CallName),
    /// The calls that a turn was inferred for.
    CallsTo(TurnId),
}

/// A property that few rows have, by which those can be found without a scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Mark {
    Guessed,
    NeedingRulings,
    Incomplete,
    /// A turn that was open when its bot was started again.
    Abandoned,
    Refused,
    /// A turn with a span link.
    Linking,
    /// A turn whose cause is the turn before it.
    Following,
    /// A row that gives the inference of its window something to do.
    Inferable,
    /// A transcript's turn that matters to later windows than those of its start.
    LongTranscript,
}

impl Key {
    /// Between them, all the turns of a trace.
    pub fn in_trace(trace: TraceId) -> [Self; 2] {
        [Self::CompactIn(trace.tail()), Self::SprawlingIn(trace.tail())]
    }

    pub fn bot(name: &str) -> u64 {
        xxh3_64(name.as_bytes())
    }

    pub fn in_session(bot: &str, session_id: &str) -> Self {
        Self::InSession(xxh3_64_with_seed(session_id.as_bytes(), Self::bot(bot)))
    }

    /// The keys about one thing have one code. Their rows are nearly always on one shelf, which
    /// then needs only one entry for them all.
    pub fn code(self) -> i64 {
        let hash = |number: u64, seed| xxh3_64_with_seed(&number.to_le_bytes(), seed);
        let code = match self {
            Self::Turn(id)
            | Self::Wanting(id)
            | Self::CausedBy(id)
            | Self::Below(id)
            | Self::CompactIn(id)
            | Self::CallsOf(id)
            | Self::CallsTo(id) => hash(id.0, 0),
            // A long trace has many compact turns, whose shelves these two must not be sought on.
            Self::SprawlingIn(id) => hash(id.0, 0) ^ 1,
            Self::LinkingTo(id) => hash(id.0, 0) ^ 2,
            Self::Claiming(name) | Self::CallsNamed(name) => name.0,
            Self::InSession(number) | Self::InThread(number) => number,
            Self::Bot(number) | Self::DoneBy(number) => number,
            Self::FollowingIn(number) | Self::RunningIn(number) => number ^ 1,
            Self::Marked(mark) => hash(mark as u64, 1),
        };
        code.cast_signed() << SHELF_BITS
    }

    /// The entries that it may have in the table `keys`.
    pub fn entries(self) -> RangeInclusive<i64> {
        self.code()..=self.code() | ((1 << SHELF_BITS) - 1)
    }
}

impl Row {
    pub fn keys(&self) -> Vec<Key> {
        match self {
            Self::Turn(stored) => keys_of_turn(stored),
            Self::Call(facts) => keys_of_call(facts),
            Self::Tree(_) | Self::Sketches(_) => Vec::new(),
        }
    }
}

fn keys_of_turn(stored: &StoredTurn) -> Vec<Key> {
    let (facts, turn, active) = (&stored.facts, &stored.facts.turn, stored.active());
    let sprawls = !stored.stands_alone() || active.end() - active.start() > USUAL_REACH;
    let is_following = matches!(facts.claim, Some(Claim::Afterthought | Claim::Room(_)));
    let linked_trace = match facts.claim {
        Some(Claim::SpanLink(trace, _)) => Some(trace),
        _ => None,
    };
    let bot = facts.instance.map(|_| Key::bot(&turn.bot));
    let is_abandoned = facts.is_open && turn.status == TurnStatus::Interrupted;
    let claims_token = matches!(facts.claim, Some(Claim::Token(_)));
    let session = turn.session_id.as_ref().filter(|_| !claims_token && !facts.is_plumbing());
    let mark = |is_so: bool, mark| is_so.then_some(Key::Marked(mark));
    let keys = [
        Some(Key::Turn(turn.turn_id)),
        facts.contested_id.map(Key::Wanting),
        turn.cause.map(|cause| Key::CausedBy(cause.turn_id)),
        (!stored.is_root()).then_some(Key::Below(stored.tree_id)),
        Some(Key::in_trace(turn.trace_id)[usize::from(sprawls)]),
        linked_trace.map(|trace| Key::LinkingTo(trace.tail())),
        facts.claim.as_ref().and_then(Claim::call_name).map(Key::Claiming),
        (!facts.is_plumbing()).then(|| Key::Bot(Key::bot(&turn.bot))),
        session.map(|id| Key::in_session(&turn.bot, id)),
        facts.thread().map(Key::InThread),
        facts.thread().filter(|_| is_following).map(Key::FollowingIn),
        bot.map(Key::DoneBy),
        bot.filter(|_| facts.is_open && !is_abandoned).map(Key::RunningIn),
        mark(stored.has_guess, Mark::Guessed),
        mark(stored.needs_rulings(), Mark::NeedingRulings),
        mark(!turn.is_complete() && !facts.is_plumbing(), Mark::Incomplete),
        mark(is_abandoned, Mark::Abandoned),
        mark(!stored.denials.is_empty(), Mark::Refused),
        mark(linked_trace.is_some(), Mark::Linking),
        mark(is_following, Mark::Following),
        mark(facts.may_have_twin() || facts.repeat_of.is_some(), Mark::Inferable),
        mark(facts.is_long_transcript(), Mark::LongTranscript),
    ];
    // `collect` cannot know the number, and would allocate several times.
    let mut present = Vec::with_capacity(USUAL_KEYS);
    keys.into_iter().flatten().for_each(|key| present.push(key));
    present
}

fn keys_of_call(facts: &CallFacts) -> Vec<Key> {
    let is_inferable = facts.is_left_to_inference() || facts.is_discovered();
    let keys = [
        Some(Key::CallsOf(facts.call.from_turn_id)),
        facts.inferred_turn.map(Key::CallsTo),
        is_inferable.then_some(Key::Marked(Mark::Inferable)),
    ];
    keys.into_iter().chain(facts.names().map(|name| name.map(Key::CallsNamed))).flatten().collect()
}
