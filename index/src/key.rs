//! What rows are found by.

use swarm_model::{SpanId, TraceId};
use swarm_stitcher::{Claim, TurnId, TurnStatus};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::row::{Row, StoredCall, StoredTurn, USUAL_REACH};

/// The low bits of a key's code are free for the id of a shelf. An index whose ids have used up
/// half of that room is rebuilt when it is next opened.
pub(crate) const SHELF_BITS: u32 = 28;

/// A trace is known by its [`tail`](TraceId::tail) alone, which other traces may share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Turn(TurnId),
    CausedBy(TurnId),
    /// The turns below a root.
    Below(TurnId),
    /// The turns of a trace that only a span near their start can change.
    CompactIn(SpanId),
    /// Its other turns.
    SprawlingIn(SpanId),
    /// The turns with a span link into a trace.
    LinkingTo(SpanId),
    /// The turns with a handoff token.
    Bearing(Token),
    Marked(Mark),
    CallsOf(TurnId),
    /// The calls that a handoff token may name.
    CallsNamed(Token),
    /// The calls that a turn was inferred for.
    CallsTo(TurnId),
}

/// What few rows are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mark {
    Guessed,
    Unusual,
    Incomplete,
    Failed,
    Denial,
    /// A turn with a span link.
    Linking,
    /// A call whose turn is left to inference.
    Unclaimed,
}

/// What a handoff token and the call that it names have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Token(u64);

impl Token {
    pub fn new(bot: &str, tool_call_id: &str) -> Self {
        let seed = xxh3_64_with_seed(bot.as_bytes(), 0);
        Self(xxh3_64_with_seed(tool_call_id.as_bytes(), seed))
    }
}

impl Key {
    /// Between them, all the turns of a trace.
    pub fn in_trace(trace: TraceId) -> [Self; 2] {
        [Self::CompactIn(trace.tail()), Self::SprawlingIn(trace.tail())]
    }

    /// The keys about one thing have one code. Their rows are nearly always on one shelf, which
    /// then needs only one entry for them all.
    pub fn code(self) -> i64 {
        let hash = |number: u64, seed| xxh3_64_with_seed(&number.to_le_bytes(), seed).cast_signed();
        let code = match self {
            Self::Turn(id)
            | Self::CausedBy(id)
            | Self::Below(id)
            | Self::CompactIn(id)
            | Self::CallsOf(id)
            | Self::CallsTo(id) => hash(id.0, 0),
            // On the same page as the trace's other entries, yet leading to fewer shelves.
            Self::SprawlingIn(id) => hash(id.0, 0) ^ 1,
            Self::LinkingTo(id) => hash(id.0, 0) ^ 2,
            Self::Bearing(token) | Self::CallsNamed(token) => token.0.cast_signed(),
            Self::Marked(mark) => hash(mark as u64, 1),
        };
        code << SHELF_BITS
    }
}

impl Row {
    pub fn keys(&self) -> impl Iterator<Item = Key> + use<> {
        let of_turn = self.turn().map(keys_of_turn).into_iter().flatten();
        of_turn.chain(self.call().map(keys_of_call).into_iter().flatten()).flatten()
    }
}

fn keys_of_turn(stored: &StoredTurn) -> [Option<Key>; 11] {
    let (turn, active) = (&stored.turn, stored.active());
    let sprawls = !stored.stands_alone() || active.end() - active.start() > USUAL_REACH;
    let has_failed = turn.totals.errors > 0 || turn.status == TurnStatus::Error;
    let mark = |is_so: bool, mark| is_so.then_some(Key::Marked(mark));
    [
        Some(Key::Turn(turn.turn_id)),
        turn.cause.map(|cause| Key::CausedBy(cause.turn_id)),
        (stored.tree_id != turn.turn_id).then_some(Key::Below(stored.tree_id)),
        Some(Key::in_trace(turn.trace_id)[usize::from(sprawls)]),
        turn.claim.as_ref().map(|claim| match claim {
            Claim::Token(token) => Key::Bearing(Token::new(&token.from_bot, &token.tool_call_id)),
            Claim::SpanLink(trace, _) => Key::LinkingTo(trace.tail()),
        }),
        mark(stored.has_guess, Mark::Guessed),
        mark(stored.is_unusual, Mark::Unusual),
        mark(turn.status == TurnStatus::Incomplete, Mark::Incomplete),
        mark(has_failed && !stored.is_denial(), Mark::Failed),
        mark(stored.is_denial(), Mark::Denial),
        mark(matches!(turn.claim, Some(Claim::SpanLink(..))), Mark::Linking),
    ]
}

fn keys_of_call(StoredCall { call, inferred_turn, is_claimed }: &StoredCall) -> [Option<Key>; 4] {
    [
        Some(Key::CallsOf(call.from_turn_id)),
        call.tool_call_id.as_ref().map(|id| Key::CallsNamed(Token::new(&call.from_bot, id))),
        inferred_turn.map(Key::CallsTo),
        (!is_claimed).then_some(Key::Marked(Mark::Unclaimed)),
    ]
}
