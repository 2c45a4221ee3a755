//! What the index holds, and where.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use bitcode::{Decode, Encode};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_model::Kind;
use swarm_model::handoff::HandoffToken;
use swarm_model::time::{HOUR, Nanos};
use swarm_stitcher::link::Window;
use swarm_stitcher::{
    Basis, CallFacts, Claim, Denial, Form, Group, Member, Part, Sketch, TreeFacts, TurnFacts,
    TurnId,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Revision;
use crate::members::{self, StoredMember};

/// How far from its start the spans of a turn that stands alone may lie.
pub(crate) const USUAL_REACH: Nanos = HOUR;
/// About how many bytes a small row takes.
const ROW_BYTES: usize = 512;

/// Inference borrows the rows of a whole window many times over, so a clone shares its contents.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) enum Row {
    Turn(Arc<StoredTurn>),
    Call(Arc<CallFacts>),
    Tree(Box<TreeFacts>),
    Sketches(Arc<Sketches>),
}

/// Rows of different families never share a shelf, since they are read for different purposes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Family {
    /// With their calls.
    Turns,
    Trees,
    Sketches,
}

/// Orders the rows. No two have one place. A turn's tree and its sketches have its start and its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub family: Family,
    pub start: Nanos,
    pub span: i64,
    /// Tells the calls of one span apart. It is 0 for every other row.
    pub call: i64,
}

/// A turn as it is kept: with excerpts of its texts, and the records of its spans.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct StoredTurn {
    pub facts: TurnFacts,
    pub tree_id: TurnId,
    pub revision: Revision,
    pub(crate) denials: Vec<Denial>,
    /// Whether the trace id of one of its spans is still a guess.
    pub(crate) has_guess: bool,
    /// Whether its model calls are just its `llm` spans, and each names its own bot and model.
    pub(crate) has_plain_calls: bool,
    /// How many records the tool call that started it has. A new one may change what it was asked.
    pub(crate) caller_records: u32,
    /// The other inference windows that its sketches are in, counted from the first that its start is in.
    pub(crate) window_offsets: Vec<i32>,
    /// How far its records reach before its start, and after its end.
    pub(crate) overhang: (Nanos, Nanos),
    pub(crate) packed_members: Vec<u8>,
}

/// All the sketches of one turn.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) struct Sketches {
    pub turn_id: TurnId,
    pub turn_start: Nanos,
    pub list: Vec<Sketch>,
}

impl Place {
    pub fn of_turn(family: Family, start: Nanos, id: TurnId) -> Self {
        Self { family, start, span: id.0.cast_signed(), call: 0 }
    }

    pub fn of_call(facts: &CallFacts) -> Self {
        let (sender, span, part) = facts.id();
        let call = xxh3_64_with_seed(&sender.to_bytes(), part.into()).cast_signed() | 1;
        Self { call, ..Self::of_turn(Family::Turns, facts.call.start_time, span) }
    }
}

impl Row {
    pub fn turn(&self) -> Option<&StoredTurn> {
        if let Self::Turn(stored) = self { Some(stored) } else { None }
    }

    pub fn turn_mut(&mut self) -> Option<&mut StoredTurn> {
        if let Self::Turn(stored) = self { Some(Arc::make_mut(stored)) } else { None }
    }

    pub fn call(&self) -> Option<&CallFacts> {
        if let Self::Call(facts) = self { Some(facts) } else { None }
    }

    pub fn tree(&self) -> Option<&TreeFacts> {
        if let Self::Tree(facts) = self { Some(facts) } else { None }
    }

    pub fn sketches(&self) -> &[Sketch] {
        if let Self::Sketches(sketches) = self { &sketches.list } else { &[] }
    }

    pub fn place(&self) -> Place {
        match self {
            Self::Turn(stored) => stored.place(),
            Self::Call(facts) => Place::of_call(facts),
            Self::Tree(it) => {
                Place::of_turn(Family::Trees, it.summary.start_time, it.summary.tree_id)
            }
            Self::Sketches(it) => Place::of_turn(Family::Sketches, it.turn_start, it.turn_id),
        }
    }

    /// From the first to the last instant that it tells of.
    pub fn active(&self) -> RangeInclusive<Nanos> {
        match self {
            Self::Turn(stored) => stored.active(),
            Self::Call(facts) => facts.call.start_time..=facts.call.start_time,
            Self::Tree(facts) => facts.active(),
            Self::Sketches(it) => {
                let starts = it.list.iter().map(Sketch::start_time).minmax().into_option();
                let (first, last) = starts.unwrap_or_default();
                first..=last
            }
        }
    }

    /// As how many small rows it counts on a shelf.
    pub fn weight(&self) -> usize {
        let bytes = match self {
            Self::Turn(stored) => stored.packed_members.len(),
            Self::Call(_) => 0,
            Self::Tree(facts) => 64 * facts.passages.len() + 128 * facts.errors.len(),
            Self::Sketches(sketches) => sketches.list.iter().map(Sketch::bytes).sum(),
        };
        1 + bytes / ROW_BYTES
    }

    /// Its session id, if that holds a handoff token, and the token.
    pub fn token_session_mut(&mut self) -> Option<(&mut String, &HandoffToken)> {
        let stored = self.turn_mut()?;
        let Some(Claim::Token(token)) = &stored.facts.claim else { return None };
        Some((stored.facts.turn.session_id.as_mut()?, token))
    }

    /// Its start, and its end if it has one.
    pub fn times_mut(&mut self) -> (&mut Nanos, Option<&mut Nanos>) {
        match self {
            Self::Turn(it) => {
                let turn = &mut Arc::make_mut(it).facts.turn;
                (&mut turn.start_time, Some(&mut turn.end_time))
            }
            Self::Call(it) => {
                let call = &mut Arc::make_mut(it).call;
                (&mut call.start_time, call.end_time.as_mut())
            }
            Self::Tree(it) => (&mut it.summary.start_time, Some(&mut it.summary.end_time)),
            Self::Sketches(it) => (&mut Arc::make_mut(it).turn_start, None),
        }
    }
}

impl StoredTurn {
    /// A root, until its tree is settled.
    pub(crate) fn new(
        mut facts: TurnFacts,
        sketches: &[Sketch],
        denials: Vec<Denial>,
        group: &Group<'_, '_>,
        revision: Revision,
    ) -> Self {
        facts.keep_only_excerpts();
        facts.drop_marks_unless_needed();
        let (turn, spans) = (&facts.turn, || group.members.iter().map(|member| member.span));
        let is_as_stored = |Member { span, part }: &Member<'_, '_>| match span.head.kind {
            Kind::Llm => *part == Part::ModelCall && span.head.bot == turn.bot,
            _ => *part != Part::ModelCall,
        };
        let copies = spans().filter_map(|span| span.copies.as_ref());
        let instants = spans().flat_map(|span| [span.head.start(), span.head.end()]);
        let instants = instants.chain(copies.flat_map(|it| [it.starts.0, it.starts.1]));
        let (first, last) = instants.minmax().into_option().unwrap_or_default();
        let windows = sketches.iter().flat_map(|sketch| Window::holding(sketch.start_time()));
        let own_windows = Window::holding(turn.start_time);
        let other_windows =
            windows.filter(|it| !own_windows.contains(it)).sorted_unstable().dedup();
        Self {
            window_offsets: other_windows.map(|it| (it - own_windows.start()) as i32).collect(),
            tree_id: turn.turn_id,
            revision,
            denials,
            has_guess: spans().any(|span| span.head.trace_id_guessed),
            has_plain_calls: facts.model.is_none() && group.members.iter().all(is_as_stored),
            caller_records: caller_records(group),
            overhang: ((turn.start_time - first).max(0), (last - turn.end_time).max(0)),
            packed_members: members::encode(group),
            facts,
        }
    }

    pub fn id(&self) -> TurnId {
        self.facts.turn.turn_id
    }

    pub fn is_root(&self) -> bool {
        self.tree_id == self.id()
    }

    /// In order of start.
    pub fn members(&self) -> Vec<StoredMember> {
        members::decode(&self.packed_members)
    }

    /// The numbers of all its records.
    pub fn records(&self) -> impl Iterator<Item = u64> {
        members::records(&self.packed_members).map(|record| record.seq)
    }

    /// Whether to describe this group would give this turn again.
    pub(crate) fn was_made_from(&self, group: &Group<'_, '_>) -> bool {
        let (facts, turn) = (&self.facts, &self.facts.turn);
        let cause = turn.cause.filter(|_| self.is_nested());
        (turn.form, turn.trace_id, &*turn.bot)
            == (group.form, group.first.head.trace_id, group.bot())
            && cause == group.cause.map(|(_, cause)| cause)
            && (facts.contested_id, facts.may_stand_in) == (group.contested_id, group.may_stand_in)
            && self.caller_records == caller_records(group)
            && self.packed_members == members::encode(group)
    }

    pub(crate) fn place(&self) -> Place {
        self.place_among(Family::Turns)
    }

    pub(crate) fn place_among(&self, family: Family) -> Place {
        Place::of_turn(family, self.facts.turn.start_time, self.id())
    }

    /// From the first to the last instant of its records.
    pub fn active(&self) -> RangeInclusive<Nanos> {
        self.facts.turn.start_time - self.overhang.0..=self.facts.turn.end_time + self.overhang.1
    }

    pub(crate) fn was_active(&self, period: &Range<Nanos>) -> bool {
        overlaps(&self.active(), period)
    }

    /// The numbers of the inference windows that it or one of its sketches matters to.
    pub(crate) fn windows(&self) -> impl Iterator<Item = i64> {
        let own = Window::of_turn(&self.facts);
        let first = *own.start();
        own.chain(self.window_offsets.iter().map(move |offset| first + i64::from(*offset)))
    }

    /// Whether the stored columns alone would give its model calls wrong.
    pub(crate) fn needs_rulings(&self) -> bool {
        !self.has_plain_calls || self.is_folded()
    }

    /// Whether it is shown as part of another turn, so that its model calls do not count.
    pub(crate) fn is_folded(&self) -> bool {
        self.facts.is_folded() && !self.is_root()
    }

    /// Whether the spans of its trace give its cause.
    pub(crate) fn is_nested(&self) -> bool {
        self.facts.basis == Some(Basis::Parent)
    }

    /// Whether only the spans near it in time can change it.
    pub(crate) fn stands_alone(&self) -> bool {
        let turn = &self.facts.turn;
        matches!(turn.form, Form::Declared | Form::Derived) && !turn.time_estimated
    }
}

pub(crate) fn overlaps(active: &RangeInclusive<Nanos>, period: &Range<Nanos>) -> bool {
    *active.end() >= period.start && *active.start() < period.end
}

fn caller_records(group: &Group<'_, '_>) -> u32 {
    group.caller.map_or(0, |caller| caller.records().count() as u32)
}

impl From<StoredTurn> for Row {
    fn from(stored: StoredTurn) -> Self {
        Self::Turn(stored.into())
    }
}

impl From<CallFacts> for Row {
    fn from(facts: CallFacts) -> Self {
        Self::Call(facts.into())
    }
}
