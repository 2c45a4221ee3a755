//! Gives each node its ids at a target, around what was sent there before.

use foldhash::{HashMap, HashSet};
use itertools::{Itertools, izip};
use sha2::{Digest, Sha256};
use swarm_model::time::Nanos;
use swarm_model::{Head, SpanId, TraceId};
use swarm_stitcher::TurnId;
use swarm_store::Seq;

use crate::Result;
use crate::counting::count_once;
use crate::ledger::Placements;
use crate::node::Node;

/// What the ledger finds a span by.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct SpanKey {
    /// Its id at the target.
    pub id: SpanId,
    /// The tail of its trace's id in the store, or zero if that is not known. It comes first in the
    /// ledger's order, so that the rows of one trace lie together.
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
    /// With `id`, the [`SpanKey`] that it is recorded under.
    pub source_trace: SpanId,
    pub trace: TraceId,
    pub parent: Option<SpanId>,
    /// The stand-in for its turn, if that has one.
    pub stand_in: Option<SpanId>,
    /// What is added to its times.
    pub shift: Nanos,
    /// Whether it went, or is on its way, as a model call with tokens.
    pub has_tokens: bool,
    pub is_delivered: bool,
}

#[derive(Clone)]
pub(crate) struct Planned<'t> {
    pub node: Node<'t>,
    pub placement: Placement,
    /// The turns that it caused, where they were sent before it in traces of their own.
    pub caused_elsewhere: Vec<Placement>,
}

impl<'t> Planned<'t> {
    fn new(node: Node<'t>, placement: Placement) -> Self {
        Self { node, placement, caused_elsewhere: Vec::new() }
    }
}

/// Gives each node its placement: the one that is `recorded`, or else a new one. Parents come
/// before their children. `logs` are the log records among the copies of their spans.
pub(crate) fn plan<'t>(
    nodes: &[Node<'t>],
    logs: &HashMap<Seq, Head>,
    mut recorded: Placements<'_>,
) -> Result<Vec<Planned<'t>>> {
    let keys = Vec::from_iter(nodes.iter().map(|node| keys(node, logs)));
    let find =
        |keys: &Vec<SpanKey>| keys.iter().find_map(|it| recorded.find(*it).transpose()).transpose();
    let known: Vec<_> = keys.iter().map(find).try_collect()?;
    let mut former_by_turn = former_parents(nodes, &known, &mut recorded)?;

    let (mut planned, mut positions) = (Vec::<Planned>::new(), Vec::<usize>::new());
    for (node, keys, known) in izip!(nodes, keys, known) {
        let above = node.parent.map(|parent| positions[parent]);
        let parent = above.map(|above| planned[above].placement);
        // The node for the turn itself comes before its spans, so it is the one that gets these.
        let earlier = former_by_turn.remove(&node.turn.turn_id).unwrap_or_default();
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
        // A deleted span may have been below the turn's own, and parents are sent first.
        let is_own_or_below =
            |it: &Placement| it.id == placement.id || it.parent == Some(placement.id);
        let (over, under) =
            earlier.split_at(earlier.iter().position(is_own_or_below).unwrap_or(earlier.len()));
        let as_stand_in = |placement: &Placement| Planned::new(node.stand_in(), *placement);
        planned.extend(over.iter().map(as_stand_in));
        positions.push(planned.len());
        planned.push(Planned::new(*node, placement));
        planned.extend(under.iter().map(as_stand_in));
    }
    count_once(&mut planned);
    Ok(planned.into_iter().unique_by(|planned| planned.placement.id).collect())
}

/// Finds the parents that each turn's spans were given at the target, but that are no longer in the
/// tree. They are listed from the top down, and any that the target lacks is sent as a stand-in.
///
/// There are two kinds. A turn's stand-in leaves the tree when the turn gains its own span or another
/// id. It is listed first, even if the tree still has it. Any other span leaves when it is deleted.
fn former_parents(
    nodes: &[Node<'_>],
    known: &[Option<Placement>],
    recorded: &mut Placements<'_>,
) -> Result<HashMap<TurnId, Vec<Placement>>> {
    let mut by_turn = HashMap::<TurnId, Vec<Placement>>::default();
    let placed = || nodes.iter().zip(known).filter_map(|(node, at)| Some((node.turn, (*at)?)));
    for (turn, id) in placed().filter_map(|(turn, at)| Some((turn.turn_id, at.stand_in?))).unique()
    {
        by_turn.entry(turn).or_default().extend(recorded.find(SpanKey::by_id(id))?);
    }
    let present = placed().map(|(_, at)| at.id);
    let mut seen = HashSet::from_iter(present.chain(by_turn.values().flatten().map(|it| it.id)));
    for (turn, Placement { parent: mut next, .. }) in placed() {
        let mut upwards = Vec::new();
        while let Some(id) = next.filter(|id| seen.insert(*id))
            && let Some(parent) =
                recorded.find(SpanKey { id, source_trace: turn.trace_id.tail() })?
        {
            upwards.push(parent);
            next = parent.parent;
        }
        by_turn.entry(turn.turn_id).or_default().extend(upwards.into_iter().rev());
    }
    Ok(by_turn)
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
        has_tokens: false,
        is_delivered: false,
    }
}

/// A node's key, then those that it had if another copy came first, such as a log record of its call.
fn keys(node: &Node<'_>, logs: &HashMap<Seq, Head>) -> Vec<SpanKey> {
    let Some(placed) = node.placed else {
        let turn = node.turn;
        let id = hash(&format!("turn {} {} {}", turn.trace_id, turn.turn_id, turn.bot)).tail();
        return vec![SpanKey::by_id(id)];
    };
    let logged = placed.records.iter().filter_map(|record| logs.get(record));
    [&placed.span.head].into_iter().chain(logged).flat_map(keys_of_copy).collect()
}

/// Its own, then those of a copy with no sender or no trace id.
fn keys_of_copy(head: &Head) -> impl Iterator<Item = SpanKey> {
    let Head { sender, trace_id, span_id, trace_id_guessed, .. } = head;
    let senders = [sender.as_deref().unwrap_or_default(), ""];
    let traces = [if *trace_id_guessed { TraceId(0) } else { *trace_id }, TraceId(0)];
    let spellings = senders.into_iter().dedup().cartesian_product(traces.into_iter().dedup());
    spellings.map(move |(sender, trace)| SpanKey {
        id: hash(&format!("span {trace} {span_id} {sender}")).tail(),
        source_trace: trace.tail(),
    })
}

/// A cryptographic hash, so that no bot can choose ids that hide another's spans.
fn hash(text: &str) -> TraceId {
    TraceId(Sha256::digest(text).first_chunk().copied().map_or(1, u128::from_be_bytes))
}
