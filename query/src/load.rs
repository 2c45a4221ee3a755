//! Reads trees, in no more detail than is needed.

use itertools::Itertools;
use swarm_index::{Extent, StoredTurn, View, has_excerpt};
use swarm_model::{Head, Kind, Span, Status};
use swarm_stitcher::{Call, Member, Rules, Tree, TurnId};
use swarm_store::Snapshot;

use crate::Result;

/// Each level holds those before it, except that `Heads` leaves texts as excerpts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Turns and handoffs, from the index alone, with excerpts of their texts.
    #[default]
    Totals,
    /// Their whole texts.
    Texts,
    /// Every span, with no body.
    Heads,
    /// The bodies that say what agents and tools did, and what failed.
    Outline,
    /// Every body.
    Whole,
}

impl Detail {
    pub(crate) fn has_texts(self) -> bool {
        !matches!(self, Self::Totals | Self::Heads)
    }

    /// How many trees to read at once, so that memory stays bounded.
    pub(crate) fn trees_at_once(self) -> usize {
        match self {
            Self::Whole => 32,
            Self::Outline => 128,
            _ => 512,
        }
    }
}

/// What the index says about some trees, one after another.
pub(crate) type Skeletons = Vec<(StoredTurn, Vec<Call>)>;

/// Reads the trees with these roots. An id that is no root's gives nothing.
pub fn load(view: &View, roots: &[TurnId], detail: Detail) -> Result<Vec<Tree>> {
    flesh_out(view.snapshot(), view.rules(), skeletons(view, roots)?, detail)
}

pub(crate) fn skeletons(view: &View, roots: &[TurnId]) -> Result<Skeletons> {
    let mut turns = Vec::new();
    for root in roots {
        for stored in view.turns_of_tree(*root)? {
            let calls = view.calls_of(stored.turn.turn_id)?;
            turns.push((stored, calls));
        }
    }
    Ok(turns)
}

pub(crate) fn flesh_out(
    snapshot: &Snapshot,
    rules: &Rules,
    mut turns: Skeletons,
    detail: Detail,
) -> Result<Vec<Tree>> {
    let listed = turns.iter().map(|turn| {
        let is_needed = detail >= Detail::Heads || detail == Detail::Texts && has_excerpt(turn);
        if is_needed { turn.0.members() } else { Vec::new() }
    });
    let mut members = read_listed(snapshot, &Vec::from_iter(listed), detail)?;
    if detail.has_texts() {
        swarm_index::restore_texts(snapshot, rules, &mut turns, &members)?;
    }
    if detail < Detail::Heads {
        members.iter_mut().for_each(Vec::clear);
    }
    let by_tree = turns.into_iter().zip(members).chunk_by(|((stored, _), _)| stored.tree_id);
    let trees = by_tree.into_iter().map(|(_, turns)| {
        let (turns, calls): (Vec<_>, Vec<_>) =
            turns.map(|((stored, calls), members)| ((stored.turn, members), calls)).unzip();
        Tree::new(turns, calls.into_iter().flatten().collect(), rules)
    });
    Ok(trees.collect())
}

/// The spans of each turn, in order of start.
pub(crate) fn members<'t>(
    snapshot: &Snapshot,
    turns: impl IntoIterator<Item = &'t StoredTurn>,
    detail: Detail,
) -> Result<Vec<Vec<Member>>> {
    read_listed(snapshot, &Vec::from_iter(turns.into_iter().map(StoredTurn::members)), detail)
}

fn read_listed(
    snapshot: &Snapshot,
    listed: &[Vec<swarm_index::Member>],
    detail: Detail,
) -> Result<Vec<Vec<Member>>> {
    let wanted = listed.iter().flatten().map(|member| &member.records[..]);
    let extent = if detail == Detail::Whole { Extent::Whole } else { Extent::Head };
    let mut spans = swarm_index::load(snapshot, &Vec::from_iter(wanted), extent)?.into_iter();
    let mut turns = Vec::from_iter(listed.iter().map(|members| {
        let with_spans = members.iter().zip(&mut spans);
        Vec::from_iter(
            with_spans.map(|(member, span)| Member { span, is_model_call: member.is_model_call }),
        )
    }));
    if detail == Detail::Outline {
        let is_telling = |head: &Head| {
            head.has_content
                && (matches!(head.kind, Kind::Tool | Kind::Agent) || head.status == Status::Error)
        };
        add_bodies(snapshot, listed, &mut turns, Extent::Bare, |members| {
            members.iter().positions(|member| is_telling(&member.span.head)).collect()
        })?;
        add_bodies(snapshot, listed, &mut turns, Extent::Bare, last_prompt_if_needed)?;
    }
    Ok(turns)
}

/// A turn's last prompt repeats the calls and results that its tools' spans lack.
fn last_prompt_if_needed(members: &[Member]) -> Vec<usize> {
    let is_bare = |span: &Span| span.head.kind == Kind::Tool && span.output().is_none();
    let last_call = members.iter().rposition(|member| member.span.head.kind == Kind::Llm);
    Vec::from_iter(last_call.filter(|at| {
        members[*at].span.head.has_content && members.iter().any(|member| is_bare(&member.span))
    }))
}

pub(crate) fn add_bodies(
    snapshot: &Snapshot,
    listed: &[Vec<swarm_index::Member>],
    turns: &mut [Vec<Member>],
    extent: Extent,
    choose: impl Fn(&[Member]) -> Vec<usize>,
) -> Result<()> {
    let chosen = turns
        .iter()
        .enumerate()
        .flat_map(|(turn, members)| choose(members).into_iter().map(move |at| (turn, at)));
    let chosen = Vec::from_iter(chosen);
    let wanted = Vec::from_iter(chosen.iter().map(|(turn, at)| &listed[*turn][*at].records[..]));
    for ((turn, at), span) in chosen.iter().zip(swarm_index::load(snapshot, &wanted, extent)?) {
        turns[*turn][*at].span = span;
    }
    Ok(())
}
