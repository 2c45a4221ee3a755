//! Takes the next settled trees from the queue, and encodes what is new in them.

use swarm_model::time::Nanos;
use swarm_query::{Detail, View};
use swarm_stitcher::{Summary, Tree, Turn, TurnId};

use crate::encode::{Encoder, Outgoing};
use crate::ledger::{Ledger, Queued};
use crate::node::nodes;
use crate::place::{Planned, plan};
use crate::{Job, Obstacle, Result, Step, Target, settle};

/// A step ends with the trees that take it past either of these.
const STEP_TREES: usize = 200;
const STEP_BYTES: usize = 8 << 20;
/// Trees share pages, so several are read together.
const TREES_AT_ONCE: usize = 32;

/// One step's work.
#[derive(Default)]
pub(crate) struct Load {
    pub spans: Vec<Outgoing>,
    /// The trees that are done with once those are delivered.
    pub trees: Vec<(Queued, Option<Obstacle>)>,
    pub step: Step,
    bytes: usize,
}

impl Load {
    /// Whether so many more spans would fill the step, or there is no telling yet.
    fn may_be_filled_by(&self, spans: usize) -> bool {
        let span_bytes = self.bytes.checked_div(self.spans.len());
        span_bytes.is_none_or(|bytes| self.bytes + spans * bytes >= STEP_BYTES)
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

enum Verdict {
    Unwanted,
    Unsettled,
    Blocked(Obstacle),
    Settled { spans: usize },
}

/// What is new in a settled tree, or why it cannot go.
type Prepared = std::result::Result<Vec<Outgoing>, Obstacle>;

const NOTHING_NEW: Prepared = Ok(Vec::new());

impl Gatherer<'_> {
    pub fn gather(&self) -> Result<Load> {
        let running = self.view.incomplete_turns().map_err(swarm_query::Error::from)?;
        let running = Vec::from_iter(running.into_iter().map(|stored| stored.turn));
        let (mut load, mut after) = (Load::default(), self.job.after);
        let (mut settled, mut settled_spans) = (Vec::new(), 0);
        while let Some(queued) = self.ledger.next_queued(after, self.job.revisits)? {
            // A request for the status may have queued a change that this view lacks.
            let is_newer = queued.revision > self.view.revision();
            if is_newer
                || load.trees.len() + settled.len() >= STEP_TREES
                || load.bytes >= STEP_BYTES
            {
                load.step.next = Some(after);
                break;
            }
            after = queued.revision;
            match self.examine(&queued, &running)? {
                Verdict::Unwanted => {}
                Verdict::Unsettled => load.step.tally.trees_unsettled += 1,
                Verdict::Blocked(obstacle) => self.add(&mut load, queued, Err(obstacle)),
                Verdict::Settled { spans } => {
                    settled.push(queued);
                    settled_spans += spans;
                }
            }
            if settled.len() == TREES_AT_ONCE || load.may_be_filled_by(settled_spans) {
                self.add_settled(&mut load, std::mem::take(&mut settled))?;
                settled_spans = 0;
            }
        }
        self.add_settled(&mut load, settled)?;
        load.step.trees_left = self.ledger.queued_after(after)?;
        Ok(load)
    }

    fn add_settled(&self, load: &mut Load, settled: Vec<Queued>) -> Result<()> {
        let roots = Vec::from_iter(settled.iter().map(|queued| queued.tree));
        let mut trees =
            swarm_query::load(&self.view, &roots, Detail::Whole)?.into_iter().peekable();
        for queued in settled {
            let prepared = match trees.next_if(|tree| tree.summary.tree_id == queued.tree) {
                Some(tree) => self.prepare(&tree)?,
                None => NOTHING_NEW,
            };
            self.add(load, queued, prepared);
        }
        Ok(())
    }

    fn add(&self, load: &mut Load, queued: Queued, prepared: Prepared) {
        let tally = &mut load.step.tally;
        match prepared {
            Err(obstacle) if self.job.is_dry_run => tally.set_aside(obstacle),
            Err(obstacle) => load.trees.push((queued, Some(obstacle))),
            Ok(spans) if self.job.is_dry_run => {
                tally.trees += i64::from(!spans.is_empty());
                tally.spans += spans.len() as i64;
            }
            Ok(spans) => {
                load.bytes += spans.iter().map(Outgoing::bytes).sum::<usize>();
                load.spans.extend(spans);
                load.trees.push((queued, None));
            }
        }
    }

    /// Reads no more of a tree than its verdict needs.
    fn examine(&self, queued: &Queued, running: &[Turn]) -> Result<Verdict> {
        if self.only_tree.is_some_and(|only| only != queued.tree) {
            return Ok(Verdict::Unwanted);
        }
        let read = |detail| {
            swarm_query::load(&self.view, &[queued.tree], detail).map(|mut found| found.pop())
        };
        let Some(totals) = read(Detail::Totals)? else { return Ok(Verdict::Settled { spans: 0 }) };
        let Summary { start_time, end_time, .. } = totals.summary;
        if !self.job.period.contains(&start_time) {
            return Ok(Verdict::Unwanted);
        }
        match queued.obstacle {
            Some(Obstacle::TooOld) if self.job.target.shifts_old => {}
            Some(Obstacle::Refused) | None => {}
            Some(lasting) => return Ok(Verdict::Blocked(lasting)),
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
        Ok(if is_settled { Verdict::Settled { spans } } else { Verdict::Unsettled })
    }

    fn prepare(&self, tree: &Tree) -> Result<Prepared> {
        // A target that forwards to this collector would otherwise be sent its own spans for ever.
        if self.ledger.place(tree.summary.tree_id)?.is_some() {
            return Ok(NOTHING_NEW);
        }
        let target = &self.job.target;
        let mut planned = plan(&nodes(tree), |id| self.ledger.place(id))?;
        if planned.len() > target.limits().trace_spans {
            return Ok(Err(Obstacle::TooLarge));
        }
        planned.retain(|planned| !planned.place.is_delivered);
        if target.shifts_old && is_too_old(&planned, target, self.now) {
            let shift = self.now - tree.summary.end_time;
            planned.iter_mut().for_each(|planned| planned.place.shift = shift);
        }
        if is_too_old(&planned, target, self.now) {
            return Ok(Err(Obstacle::TooOld));
        }
        let encoder = Encoder::new(tree, target);
        Ok(Ok(planned.iter().map(|planned| encoder.encode(planned)).collect()))
    }
}

fn is_too_old(planned: &[Planned<'_>], target: &Target, now: Nanos) -> bool {
    let age = |Planned { node, place, .. }: &Planned<'_>| now - node.times().0 - place.shift;
    planned.iter().any(|planned| age(planned).abs() > target.limits().age)
}
