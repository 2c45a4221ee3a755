//! Reads trees, in no more detail than is needed.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_index::spans::{self, Bodies};
use swarm_index::{StoredTurn, View};
use swarm_model::{Kind, SpanId};
use swarm_stitcher::{
    CallFacts, Placed, Rules, Text, Tree, Turn, TurnFacts, TurnId, TurnParts, TurnStatus,
};
use swarm_store::{Seq, Snapshot, SoughtValues};

use crate::Result;

/// Each level holds those before it, except that `Heads` leaves texts as excerpts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// The tree's own row, with no texts.
    Summary,
    /// Turns and handoffs, from the index alone, with excerpts of their texts.
    #[default]
    Totals,
    /// The whole message and reply of the tree's own row.
    Request,
    /// The whole texts of its turns and handoffs too.
    Texts,
    /// Every span, with its verdict and no body.
    Heads,
    /// Whole texts, and every span with no body.
    Outline,
    /// Every body too. A long session's may not fit in memory: see [`TreeBodies`].
    Whole,
}

impl Detail {
    pub(crate) fn has_texts(self) -> bool {
        matches!(self, Self::Request | Self::Texts | Self::Outline | Self::Whole)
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

/// What the index says about one tree: the root, then its other turns, each with its calls.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Skeleton(pub Vec<(StoredTurn, Vec<CallFacts>)>);

impl Skeleton {
    /// Those with these roots. An id that is no root's gives nothing.
    pub fn read_all(view: &View, roots: &[TurnId]) -> Result<Vec<Self>> {
        let mut skeletons = Vec::with_capacity(roots.len());
        for root in roots {
            let turns = view.turns_of_tree(*root)?.into_iter();
            let turns: Vec<_> = turns
                .map(|stored| view.calls_of(stored.id()).map(|calls| (stored, calls)))
                .try_collect()?;
            skeletons.extend((!turns.is_empty()).then_some(Self(turns)));
        }
        Ok(skeletons)
    }

    /// Keeps the trees in which some span may have an attribute with one of the values.
    pub fn keep_holding(
        skeletons: &mut Vec<Self>,
        snapshot: &Snapshot,
        values: &SoughtValues,
    ) -> Result<()> {
        let records = Vec::from_iter(skeletons.iter().flat_map(Self::records).sorted_unstable());
        let holding = snapshot.holding(&records, values)?;
        skeletons.retain(|tree| tree.records().any(|seq| holding.binary_search(&seq).is_ok()));
        Ok(())
    }

    pub fn records(&self) -> impl Iterator<Item = Seq> {
        self.0.iter().flat_map(|(stored, _)| stored.records())
    }

    pub fn parts(self) -> Vec<TurnParts> {
        let part = |(stored, calls): (StoredTurn, _)| TurnParts {
            facts: stored.facts,
            calls,
            spans: Vec::new(),
        };
        self.0.into_iter().map(part).collect()
    }
}

/// Reads the trees with these roots. An id that is no root's gives nothing.
pub fn load(view: &View, roots: &[TurnId], detail: Detail) -> Result<Vec<Tree>> {
    flesh_out(view.snapshot(), view.rules(), Skeleton::read_all(view, roots)?, detail)
}

/// A stored turn's status as its tree gives it. Only the tree shows that a turn which never ended was
/// interrupted, where its caller saw the connection break.
pub(crate) fn status_in_tree(view: &View, root: TurnId, turn: &Turn) -> Result<TurnStatus> {
    if turn.is_complete() || turn.turn_id == root {
        return Ok(turn.status);
    }
    let mut turns = load(view, &[root], Detail::Totals)?.into_iter().flat_map(|tree| tree.turns);
    Ok(turns.find(|it| it.turn_id == turn.turn_id).map_or(turn.status, |it| it.status))
}

pub(crate) fn flesh_out(
    snapshot: &Snapshot,
    rules: &Rules,
    skeletons: Vec<Skeleton>,
    detail: Detail,
) -> Result<Vec<Tree>> {
    if detail == Detail::Request {
        return with_whole_requests(snapshot, rules, skeletons);
    }
    let members = skeletons.iter().flat_map(|skeleton| &skeleton.0).map(|(stored, calls)| {
        let needs_text = detail.has_texts() && has_excerpt(&stored.facts, calls);
        if needs_text || detail >= Detail::Heads { stored.members() } else { Vec::new() }
    });
    let spans = spans::turn_spans(snapshot, members.collect())?;
    let mut trees = Vec::from_iter(skeletons.into_iter().map(Skeleton::parts));
    trees.iter_mut().flatten().zip(spans).for_each(|(part, spans)| part.spans = spans);
    if detail.has_texts() {
        restore_texts(snapshot, rules, trees.iter_mut().flatten().collect())?;
    }
    if detail < Detail::Heads {
        trees.iter_mut().flatten().for_each(|part| part.spans.clear());
    }
    let mut trees = Vec::from_iter(trees.into_iter().map(|parts| Tree::new(parts, &rules.prices)));
    if detail == Detail::Whole {
        let bodies = TreeBodies::of(snapshot, &trees)?;
        trees.iter_mut().try_for_each(|tree| bodies.fill(tree, 0..tree.spans.len()))?;
    }
    Ok(trees)
}

/// Reads again only the turns that gave each tree its message and its reply.
fn with_whole_requests(
    snapshot: &Snapshot,
    rules: &Rules,
    skeletons: Vec<Skeleton>,
) -> Result<Vec<Tree>> {
    let mut trees = flesh_out(snapshot, rules, skeletons.clone(), Detail::Totals)?;
    let mut sources = Vec::new();
    for (Tree { summary, .. }, Skeleton(turns)) in trees.iter().zip(skeletons) {
        let gives = |own: &Option<Text>, of_tree| {
            own == of_tree && own.as_ref().is_some_and(Text::may_be_excerpt)
        };
        sources.extend(turns.into_iter().map(|(stored, _)| stored).filter(|stored| {
            let turn = &stored.facts.turn;
            gives(&turn.message, &summary.message) || gives(&turn.reply, &summary.reply)
        }));
    }
    let spans = spans::turn_spans(snapshot, sources.iter().map(StoredTurn::members).collect())?;
    let part = |(stored, spans): (StoredTurn, _)| TurnParts {
        facts: stored.facts,
        calls: Vec::new(),
        spans,
    };
    let mut sources = Vec::from_iter(sources.into_iter().zip(spans).map(part));
    restore_texts(snapshot, rules, sources.iter_mut().collect())?;

    let texts = sources.into_iter().flat_map(|it| [it.facts.turn.message, it.facts.turn.reply]);
    let whole = foldhash::HashMap::from_iter(texts.flatten().map(|text| (text.digest, text)));
    for Tree { summary, .. } in &mut trees {
        for text in summary.message.iter_mut().chain(&mut summary.reply) {
            whole.get(&text.digest).into_iter().for_each(|whole| text.clone_from(whole));
        }
    }
    Ok(trees)
}

fn has_excerpt(turn: &TurnFacts, calls: &[CallFacts]) -> bool {
    turn.has_excerpt() || calls.iter().any(CallFacts::has_excerpt)
}

/// The index keeps excerpts. Whole texts are found by reading the turns' spans again.
pub(crate) fn restore_texts(
    snapshot: &Snapshot,
    rules: &Rules,
    mut turns: Vec<&mut TurnParts>,
) -> Result<()> {
    turns.retain(|it| has_excerpt(&it.facts, &it.calls));
    let bodies = Bodies::expecting(snapshot, turns.iter().flat_map(|it| records_with_text(it)))?;
    for TurnParts { facts, calls, spans } in turns {
        spans::with_group(&facts.clone(), spans, |group| {
            swarm_stitcher::restore_texts(group, facts, calls, rules, &|span| {
                bodies.stitchable(span, rules)
            });
        });
    }
    Ok(bodies.check()?)
}

/// The records that a turn's texts are nearly always in.
fn records_with_text(turn: &TurnParts) -> impl Iterator<Item = Seq> {
    let cut_calls = turn.calls.iter().filter(|it| it.has_excerpt());
    let cut_calls =
        foldhash::HashSet::<SpanId>::from_iter(cut_calls.map(|it| it.call.call_span_id));
    // What a tool's own span lacks is in the prompts around it.
    let of_calls = turn.spans.iter().filter(move |span| {
        cut_calls.contains(&span.head.span_id)
            || !cut_calls.is_empty() && span.head.kind == Kind::Llm
    });
    let model_calls = || turn.spans.iter().filter(|span| span.head.kind == Kind::Llm);
    let own = turn.facts.own_span.and_then(|position| turn.spans.get(position as usize));
    let of_turn = model_calls().take(2).chain(model_calls().rev().take(2)).chain(own);
    let spans = of_calls.chain(of_turn.filter(|_| turn.facts.has_excerpt()));
    spans.filter(|span| span.head.has_content).flat_map(|span| span.records.iter().copied())
}

/// The bodies of some trees' spans, held as small as they are stored.
pub struct TreeBodies<'s>(Bodies<'s>);

impl<'s> TreeBodies<'s> {
    pub fn of<'t>(
        snapshot: &'s Snapshot,
        trees: impl IntoIterator<Item = &'t Tree>,
    ) -> Result<Self> {
        let spans = trees.into_iter().flat_map(|tree| &tree.spans);
        Ok(Self(Bodies::expecting(
            snapshot,
            spans.flat_map(|placed| placed.records.iter().copied()),
        )?))
    }

    /// Makes a function that gives a copy of one of a tree's spans, with the body.
    pub fn reader<'t>(&'t self, tree: &'t Tree) -> impl Fn(&Placed) -> Result<Placed> + 't {
        let read = tree.body_reader(|records| self.0.whole(records));
        move |placed| {
            let whole = read(placed);
            self.0.check()?;
            Ok(whole)
        }
    }

    /// Gives the spans at some positions their bodies, which [`Placed::drop_body`] takes away again.
    pub fn fill(
        &self,
        tree: &mut Tree,
        positions: impl Iterator<Item = usize> + Clone,
    ) -> Result<()> {
        let filled: Vec<_> =
            positions.clone().map(|at| &tree.spans[at]).map(self.reader(tree)).try_collect()?;
        positions.zip(filled).for_each(|(position, placed)| tree.spans[position] = placed);
        Ok(())
    }
}
