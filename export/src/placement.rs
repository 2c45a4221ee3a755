//! Gives each node its ids at a target, around what was sent there before.

use foldhash::HashMap;
use itertools::{Itertools, izip};
use sha2::{Digest, Sha256};
use swarm_model::time::Nanos;
use swarm_model::{Head, SpanId, TraceId};
use swarm_stitcher::TurnId;

use crate::Result;
use crate::node::Node;

/// What the ledger finds a span by.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct SpanKey {
    /// Its id at the target.
    pub id: SpanId,
    /// The tail of its trace's id in the store, or zero. It only keeps a trace's rows together.
    pub source_trace: SpanId,
}

impl SpanKey {
    pub fn by_id(id: SpanId) -> Self {
        Self { id, source_trace: SpanId(0) }
    }
}

/// The ids and the parent that a span has at a target.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    pub id: SpanId,
    /// That of the [`SpanKey`] that it is recorded under.
    pub source_trace: SpanId,
    pub trace: TraceId,
    pub parent: Option<SpanId>,
    /// The stand-in for its turn, if that has one.
    pub stand_in: Option<SpanId>,
    /// What is added to its times.
    pub shift: Nanos,
    pub is_delivered: bool,
}

#[derive(Clone)]
pub(crate) struct Planned<'t> {
    pub node: Node<'t>,
    pub placement: Placement,
    /// The turns that it caused, where they were sent before it in traces of their own.
    pub caused_elsewhere: Vec<Placement>,
}

/// Gives each node its placement: the one that is `recorded`, or else a new one. Parents come
/// before their children.
pub(crate) fn plan<'t>(
    nodes: &[Node<'t>],
    recorded: impl Fn(SpanKey) -> Result<Option<Placement>>,
) -> Result<Vec<Planned<'t>>> {
    let keys = Vec::from_iter(nodes.iter().map(keys));
    let find =
        |keys: &Vec<SpanKey>| keys.iter().find_map(|it| recorded(*it).transpose()).transpose();
    let mut known: Vec<_> = keys.iter().map(find).try_collect()?;
    find_deleted_parents(nodes, &mut known, &recorded)?;
    // A turn that has since gained its span, or another id, keeps the stand-ins that it had.
    let mut stand_ins = HashMap::<TurnId, Vec<Placement>>::default();
    let sent_under = nodes.iter().zip(&known);
    let sent_under =
        sent_under.filter_map(|(node, at)| Some((node.turn.turn_id, (*at)?.stand_in?)));
    for (turn, id) in sent_under.unique() {
        stand_ins.entry(turn).or_default().extend(recorded(SpanKey::by_id(id))?);
    }

    let (mut planned, mut positions) = (Vec::<Planned>::new(), Vec::<usize>::new());
    for (node, keys, known) in izip!(nodes, keys, known) {
        let above = node.parent.map(|parent| positions[parent]);
        let parent = above.map(|above| planned[above].placement);
        // The node for the turn itself comes before its spans, so it is the one that gets these.
        let earlier = stand_ins.remove(&node.turn.turn_id).unwrap_or_default();
        let placement = known.unwrap_or_else(|| match earlier.first() {
            Some(stand_in) if node.placed.is_none() => *stand_in,
            Some(stand_in) => {
                Placement { stand_in: stand_in.stand_in, ..below(Some(*stand_in), node, keys[0]) }
            }
            None => below(parent, node, keys[0]),
        });
        if let Some(above) =
            above.filter(|above| planned[*above].placement.trace != placement.trace)
        {
            planned[above].caused_elsewhere.push(placement);
        }
        let spare = earlier.into_iter().filter(|stand_in| stand_in.id != placement.id);
        let new = spare.map(|stand_in| (node.stand_in(), stand_in)).chain([(*node, placement)]);
        planned.extend(new.map(|(node, placement)| Planned {
            node,
            placement,
            caused_elsewhere: vec![],
        }));
        positions.push(planned.len() - 1);
    }
    Ok(planned.into_iter().unique_by(|planned| planned.placement.id).collect())
}

/// A turn whose own span was sent and then deleted needs no new stand-in, since the target still has
/// that span. It is found as the parent that the turn's other spans were sent under.
fn find_deleted_parents(
    nodes: &[Node<'_>],
    known: &mut [Option<Placement>],
    recorded: impl Fn(SpanKey) -> Result<Option<Placement>>,
) -> Result<()> {
    for (position, node) in nodes.iter().enumerate() {
        if let Some(Placement { parent: Some(id), stand_in: None, source_trace, .. }) =
            known[position]
            && let Some(above) = node.parent.filter(|above| known[*above].is_none())
            && nodes[above].placed.is_none()
            && nodes[above].turn.turn_id == node.turn.turn_id
        {
            known[above] = recorded(SpanKey { id, source_trace })?;
        }
    }
    Ok(())
}

/// A new placement: under a parent, or else at the root of a new trace.
fn below(parent: Option<Placement>, node: &Node<'_>, key: SpanKey) -> Placement {
    let SpanKey { id, source_trace } = key;
    Placement {
        id,
        source_trace,
        trace: parent.map_or_else(|| hash(&format!("trace {id}")), |parent| parent.trace),
        parent: parent.map(|parent| parent.id),
        stand_in: match node.is_turn {
            true => node.placed.is_none().then_some(id),
            false => parent.and_then(|parent| parent.stand_in),
        },
        shift: parent.map_or(0, |parent| parent.shift),
        is_delivered: false,
    }
}

/// A node's key, then those that it had if a copy with no sender or no trace id came first.
fn keys(node: &Node<'_>) -> Vec<SpanKey> {
    let Some(placed) = node.placed else {
        let turn = node.turn;
        let id = hash(&format!("turn {} {} {}", turn.trace_id, turn.turn_id, turn.bot)).tail();
        return vec![SpanKey::by_id(id)];
    };
    let Head { sender, trace_id, span_id, trace_id_guessed, .. } = &placed.span.head;
    let senders = [sender.as_deref().unwrap_or_default(), ""];
    let traces = [if *trace_id_guessed { TraceId(0) } else { *trace_id }, TraceId(0)];
    let spellings = senders.into_iter().dedup().cartesian_product(traces.into_iter().dedup());
    let keys = spellings.map(|(sender, trace)| SpanKey {
        id: hash(&format!("span {trace} {span_id} {sender}")).tail(),
        source_trace: trace.tail(),
    });
    keys.collect()
}

/// A cryptographic hash, so that no bot can choose ids that hide another's spans.
fn hash(text: &str) -> TraceId {
    TraceId(Sha256::digest(text).first_chunk().copied().map_or(1, u128::from_be_bytes))
}
