//! Takes the next settled trees from the queue, and encodes what is new in them.

use foldhash::HashMap;
use itertools::Itertools;
use swarm_model::time::Nanos;
use swarm_model::{Head, Source};
use swarm_query::{Detail, TreeBodies, View};
use swarm_stitcher::{Summary, Tree, Turn, TurnId};
use swarm_store::{Part, Seq};

use crate::encode::{Encoder, Outgoing};
use crate::ledger::{Ledger, Queued};
use crate::node::{Node, nodes};
use crate::placement::{Planned, plan};
use crate::{Job, Obstacle, Result, Step, Target, settle};

const STEP_TREES: usize = 200;
/// A step ends with the span that takes it past this, even within a tree.
const STEP_BYTES: usize = 8 << 20;
/// Trees share pages, so several are read together.
const TREES_AT_ONCE: usize = 100;

/// One step's work.
#[derive(Default)]
pub(crate) struct Shipment {
    pub spans: Vec<Outgoing>,
    pub trees: Vec<Handled>,
    pub step: Step,
    bytes: usize,
}

/// A tree that a step deals with.
pub(crate) struct Handled {
    pub queued: Queued,
    pub obstacle: Option<Obstacle>,
    /// Otherwise the rest of it is left for the next step.
    pub is_whole: bool,
}

impl Shipment {
    /// How many more spans would fill the step, going by those so far. None, until there are some.
    fn room(&self) -> usize {
        (STEP_BYTES.saturating_sub(self.bytes) * self.spans.len())
            .checked_div(self.bytes)
            .unwrap_or(0)
    }

    fn is_full(&self) -> bool {
        self.trees.len() >= STEP_TREES || self.bytes >= STEP_BYTES
    }
}

pub(crate) struct Gatherer<'a> {
    pub job: &'a Job,
    pub only_tree: Option<TurnId>,
    pub view: View,
    pub ledger: &'a Ledger,
    /// Since when changes are noticed as they happen. If they are not, the spans' times must do.
    pub watched_since: Option<Nanos>,
    pub now: Nanos,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Readiness {
    Unwanted,
    Unsettled,
    Blocked(Obstacle),
    Settled { spans: usize },
}

impl Gatherer<'_> {
    pub fn gather(&self) -> Result<Shipment> {
        let running = self.view.incomplete_turns().map_err(swarm_query::Error::from)?;
        let running = Vec::from_iter(running.into_iter().map(|stored| stored.facts.turn));
        let (mut shipment, mut after) = (Shipment::default(), self.job.after);
        'step: loop {
            let mut queue = self.ledger.queued(after, self.job.revisits, TREES_AT_ONCE)?;
            // A request for the status may have queued changes that this view lacks.
            let newer =
                queue.split_off(queue.partition_point(|it| it.revision <= self.view.revision()));
            if queue.is_empty() {
                shipment.step.next = (!newer.is_empty()).then_some(after);
                break;
            }
            let (readiness, settled) = self.examine_first(&queue, shipment.room(), &running)?;
            let mut trees =
                swarm_query::load_with_findings(&self.view, &settled, Detail::Outline, self.now)?;
            // The target has its own way to fold spans, and its users expect all of theirs.
            trees.iter_mut().for_each(Tree::unfold);
            let bodies = TreeBodies::of(
                self.view.snapshot(),
                trees.iter().filter(|_| !self.job.is_dry_run),
            )?;
            let mut trees = trees.into_iter().peekable();
            for (queued, readiness) in queue.into_iter().zip(readiness) {
                let revision = queued.revision;
                let tree = trees.next_if(|tree| tree.summary.tree_id == queued.tree);
                if self.add(&mut shipment, queued, readiness, tree.as_ref(), &bodies)? {
                    after = revision;
                }
                if shipment.is_full() {
                    shipment.step.next = Some(after);
                    break 'step;
                }
            }
        }
        shipment.step.trees_left = self.ledger.queued_after(after)?;
        Ok(shipment)
    }

    /// Examines trees until the settled ones, which it also returns, have `room` spans.
    fn examine_first(
        &self,
        queue: &[Queued],
        room: usize,
        running: &[Turn],
    ) -> Result<(Vec<Readiness>, Vec<TurnId>)> {
        let (mut examined, mut settled, mut settled_spans) = (Vec::new(), Vec::new(), 0);
        for queued in queue {
            let readiness = self.examine(queued, running)?;
            examined.push(readiness);
            if let Readiness::Settled { spans } = readiness {
                settled.push(queued.tree);
                settled_spans += spans;
            }
            if settled_spans > room {
                break;
            }
        }
        Ok((examined, settled))
    }

    /// Returns whether the step is done with the tree. A settled one that is absent was deleted, or
    /// has become a part of another.
    fn add(
        &self,
        shipment: &mut Shipment,
        queued: Queued,
        readiness: Readiness,
        tree: Option<&Tree>,
        bodies: &TreeBodies<'_>,
    ) -> Result<bool> {
        let tally = &mut shipment.step.tally;
        let news = match readiness {
            Readiness::Unwanted | Readiness::Unsettled => {
                tally.trees_unsettled += i64::from(readiness == Readiness::Unsettled);
                return Ok(true);
            }
            Readiness::Blocked(obstacle) => Err(obstacle),
            Readiness::Settled { .. } => {
                tree.map_or(Ok(Ok(Vec::new())), |tree| self.news_in(tree))?
            }
        };
        if self.job.is_dry_run {
            match news {
                Err(obstacle) => tally.set_aside(obstacle),
                Ok(spans) => {
                    tally.trees += i64::from(!spans.is_empty());
                    tally.spans += spans.len() as i64;
                }
            }
            return Ok(true);
        }
        let mut is_whole = true;
        if let (Ok(news), Some(tree)) = (&news, tree) {
            let encoder = Encoder::new(tree, queued.revision, &self.job.target);
            let whole = bodies.reader(tree);
            for planned in news {
                if shipment.is_full() {
                    is_whole = false;
                    break;
                }
                let whole = planned.node.placed.map(&whole).transpose()?;
                let node = Node { placed: whole.as_ref(), ..planned.node };
                let span = encoder.encode(&Planned { node, ..planned.clone() });
                shipment.bytes += span.bytes();
                shipment.spans.push(span);
            }
        }
        shipment.trees.push(Handled { queued, obstacle: news.err(), is_whole });
        Ok(is_whole)
    }

    /// Reads no more of a tree than its readiness needs.
    fn examine(&self, queued: &Queued, running: &[Turn]) -> Result<Readiness> {
        if self.only_tree.is_some_and(|only| only != queued.tree) {
            return Ok(Readiness::Unwanted);
        }
        let read = |detail| {
            swarm_query::load(&self.view, &[queued.tree], detail).map(|mut found| found.pop())
        };
        let Some(totals) = read(Detail::Totals)? else {
            return Ok(Readiness::Settled { spans: 0 });
        };
        let Summary { start_time, end_time, .. } = totals.summary;
        if !self.job.period.contains(&start_time) {
            return Ok(Readiness::Unwanted);
        }
        match queued.obstacle {
            Some(Obstacle::TooOld) if self.job.target.shifts_old => {}
            Some(Obstacle::Refused) | None => {}
            Some(lasting) => return Ok(Readiness::Blocked(lasting)),
        }
        let changed = match self.watched_since {
            Some(since) => queued.noticed.max(since),
            None => queued.noticed.min(end_time),
        };
        let (idle, patience) = ((self.now - changed).max(0), self.job.patience);
        let is_complete = |tree: &Tree| settle::is_complete(tree, running);
        let is_settled = idle >= patience.hold
            || idle >= patience.quiet
                && is_complete(&totals)
                && read(Detail::Heads)?.as_ref().is_some_and(is_complete);
        let spans = totals.summary.totals.spans as usize;
        Ok(if is_settled { Readiness::Settled { spans } } else { Readiness::Unsettled })
    }

    /// The spans of a settled tree that the target has not had, or why the tree cannot go.
    fn news_in<'t>(
        &self,
        tree: &'t Tree,
    ) -> Result<std::result::Result<Vec<Planned<'t>>, Obstacle>> {
        // A target that forwards to this collector would otherwise be sent its own spans for ever.
        if self.ledger.has_trace(tree.turns[0].trace_id)? {
            return Ok(Ok(Vec::new()));
        }
        let target = &self.job.target;
        let (nodes, logs) = (nodes(tree), self.logs_among_copies(tree)?);
        let mut planned = plan(&nodes, &logs, self.ledger.placements()?)?;
        if planned.len() > target.limits().trace_spans {
            return Ok(Err(Obstacle::TooLarge));
        }
        planned.retain(|planned| !planned.placement.is_delivered);
        if target.shifts_old && is_too_old(&planned, target, self.now) {
            let shift = self.now - tree.summary.end_time;
            planned.iter_mut().for_each(|planned| planned.placement.shift = shift);
        }
        if is_too_old(&planned, target, self.now) {
            return Ok(Err(Obstacle::TooOld));
        }
        Ok(Ok(planned))
    }

    /// A log record may have been sent by itself, before the span that it tells of had arrived.
    fn logs_among_copies(&self, tree: &Tree) -> Result<HashMap<Seq, Head>> {
        let copied = tree.spans.iter().map(|placed| &placed.records).filter(|it| it.len() > 1);
        let records = Vec::from_iter(copied.flatten().copied().sorted_unstable());
        let snapshot = self.view.snapshot();
        if !snapshot.parts_with(&records).any(Part::may_have_logs) {
            return Ok(HashMap::default());
        }
        let heads = snapshot.heads(&records).map_err(swarm_query::Error::from)?;
        let logs = heads.iter().filter(|(_, head)| head.source == Source::Log);
        Ok(logs.map(|(record, head)| (record, head.owned())).collect())
    }
}

fn is_too_old(planned: &[Planned<'_>], target: &Target, now: Nanos) -> bool {
    let age =
        |Planned { node, placement, .. }: &Planned<'_>| now - node.times().0 - placement.shift;
    planned.iter().any(|planned| age(planned).abs() > target.limits().age)
}
