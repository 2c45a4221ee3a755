//! Sends spans in order, and narrows a refusal down to the span at fault.

use std::ops::Range;

use foldhash::HashSet;
use reqwest::StatusCode;
use swarm_stitcher::TurnId;
use tokio::task::block_in_place;

use crate::encode::{Outgoing, request_of};
use crate::gather::{Handled, Shipment};
use crate::ledger::{Ledger, Receipt};
use crate::transport::{Answer, Transport};
use crate::{Failure, Obstacle, Result, Step, Tally, read_back};

const BATCH_SPANS: usize = 500;
/// Under the 4 MiB that a target may allow when it passes a batch on by gRPC.
const BATCH_BYTES: usize = 3 << 20;

pub(crate) async fn deliver(
    Shipment { spans, mut trees, mut step, .. }: Shipment,
    transport: &Transport<'_>,
    ledger: &mut Ledger,
) -> Result<Step> {
    let (taken, refused) = Default::default();
    let mut sender = Sender { spans, transport, ledger, taken, refused, tally: step.tally };
    let failure = sender.send_all().await?;
    let Sender { ledger, taken, refused, mut tally, .. } = sender;
    if let Some(failure) = &failure {
        block_in_place(|| ledger.note_failure(failure))?;
        // The step is to be made again, and will count these then.
        tally.trees_unsettled = 0;
        // The next try skips the trees that went whole, so they are counted now.
        let went_whole = |it: &&Handled| {
            it.is_whole && taken.contains(&it.queued.tree) && !refused.contains(&it.queued.tree)
        };
        tally.trees += trees.iter().filter(went_whole).count() as i64;
    } else {
        // The rest of a tree waits for the next step, unless this part of it was refused.
        trees.pop_if(|last| !last.is_whole && !refused.contains(&last.queued.tree));
        if let Some(refused_part) = trees.last().filter(|last| !last.is_whole) {
            step.next = Some(refused_part.queued.revision);
        }
        for Handled { queued, obstacle, .. } in &mut trees {
            *obstacle = obstacle.or(refused.contains(&queued.tree).then_some(Obstacle::Refused));
            match obstacle {
                Some(obstacle) => tally.set_aside(*obstacle),
                None => tally.trees += i64::from(taken.contains(&queued.tree)),
            }
        }
        block_in_place(|| ledger.conclude(trees.iter().map(|it| (&it.queued, it.obstacle))))?;
    }
    Ok(Step { tally, failure, ..step })
}

struct Sender<'a> {
    spans: Vec<Outgoing>,
    transport: &'a Transport<'a>,
    ledger: &'a mut Ledger,
    /// The trees of which the target took any span, apart from one that a failure cut short.
    taken: HashSet<TurnId>,
    /// No more of these trees is sent, since it could lack a parent.
    refused: HashSet<TurnId>,
    tally: Tally,
}

impl Sender<'_> {
    async fn send_all(&mut self) -> Result<Option<Failure>> {
        if self.spans.is_empty() {
            return Ok(None);
        }
        block_in_place(|| self.ledger.record(&self.spans))?;
        if let Some(failure) = self.leave_out_held().await? {
            return Ok(Some(failure));
        }
        let span_bytes = self.transport.target.limits().span_bytes;
        self.spans.iter_mut().filter(|span| span.bytes() > span_bytes).for_each(Outgoing::strip);
        let mut batches = batches(&self.spans);
        batches.reverse();
        while let Some(mut batch) = batches.pop() {
            // A tree's spans are together, so those of a refused one can only lead a batch.
            let is_refused = |span: &&Outgoing| self.refused.contains(&span.tree);
            batch.start += self.spans[batch.clone()].iter().take_while(is_refused).count();
            if batch.is_empty() {
                continue;
            }
            match self.transport.send(request_of(&self.spans[batch.clone()])).await {
                Answer::Taken { dropped, words } => self.note_taken(batch, dropped, words)?,
                Answer::Known | Answer::Refused { .. } if batch.len() > 1 => {
                    let middle = batch.start.midpoint(batch.end);
                    batches.extend([middle..batch.end, batch.start..middle]);
                }
                Answer::Known => {
                    self.tally.spans_known += 1;
                    block_in_place(|| {
                        self.ledger.mark_delivered(&self.spans[batch], Receipt::Had)
                    })?;
                }
                Answer::Refused { status, words } => {
                    batches.push(batch.clone());
                    self.note_refusal(batch.start, status, &words)?;
                }
                Answer::Failed(failure) => {
                    self.taken.remove(&self.spans[batch.start].tree);
                    return Ok(Some(failure));
                }
            }
        }
        Ok(None)
    }

    /// Phoenix ignores a span that it has, and answers as if it had taken it. So it is asked first.
    async fn leave_out_held(&mut self) -> Result<Option<Failure>> {
        if !self.transport.target.is_read_back() {
            return Ok(None);
        }
        let traces = Vec::from_iter(self.spans.iter().map(|span| span.placement.trace));
        let held = match read_back::spans_held(self.transport, &traces).await {
            Ok(held) => held.unwrap_or_default(),
            Err(failure) => return Ok(Some(failure)),
        };
        let known =
            Vec::from_iter(self.spans.extract_if(.., |span| held.contains(&span.placement.id)));
        if !known.is_empty() {
            self.tally.spans_known += known.len() as i64;
            block_in_place(|| self.ledger.mark_delivered(&known, Receipt::Had))?;
        }
        Ok(None)
    }

    fn note_taken(&mut self, batch: Range<usize>, dropped: i64, words: String) -> Result<()> {
        let spans = &self.spans[batch];
        let dropped = dropped.clamp(0, spans.len() as i64);
        let taken = spans.len() as i64 - dropped;
        self.tally.spans += taken;
        self.tally.spans_bare += spans.iter().filter(|span| span.is_bare).count() as i64;
        self.tally.spans_dropped += dropped;
        self.taken.extend(spans.iter().map(|span| span.tree));
        let is_promise = dropped == 0 && self.transport.target.is_read_back();
        let receipt = if is_promise { Receipt::Promised } else { Receipt::Took(taken) };
        block_in_place(|| self.ledger.mark_delivered(spans, receipt))?;
        if dropped == 0 {
            return Ok(());
        }
        self.tally.complaint = Some(words);
        block_in_place(|| self.ledger.note_error(&format!("it dropped {dropped} of the spans"), 0))
    }

    /// A span gets a second try without its content, so that those below it have their parent.
    fn note_refusal(&mut self, at: usize, status: StatusCode, words: &str) -> Result<()> {
        self.tally.complaint = Some(format!("{status}: {words}"));
        let span = &mut self.spans[at];
        if !span.is_bare {
            span.strip();
            return Ok(());
        }
        self.refused.insert(span.tree);
        let message = format!("it answered {status} to the tree {}", span.tree);
        block_in_place(|| self.ledger.note_error(&message, 0))
    }
}

fn batches(spans: &[Outgoing]) -> Vec<Range<usize>> {
    let (mut batches, mut bytes) = (Vec::<Range<usize>>::new(), 0);
    for (at, size) in spans.iter().map(Outgoing::bytes).enumerate() {
        match batches.last_mut() {
            Some(last) if last.len() < BATCH_SPANS && bytes + size <= BATCH_BYTES => last.end += 1,
            _ => {
                batches.push(at..at + 1);
                bytes = 0;
            }
        }
        bytes += size;
    }
    batches
}
