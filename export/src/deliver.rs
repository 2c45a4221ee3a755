//! Sends spans in order, and narrows a refusal down to the span at fault.

use std::ops::Range;

use foldhash::HashSet;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use reqwest::StatusCode;
use swarm_model::time::{Nanos, now};
use swarm_stitcher::TurnId;
use tokio::task::block_in_place;

use crate::encode::Outgoing;
use crate::gather::Load;
use crate::ledger::Ledger;
use crate::transport::{Answer, Transport};
use crate::{Failure, Obstacle, Result, Step, Tally, Target};

const BATCH_SPANS: usize = 500;
/// Under the 4 MiB that a target may allow when it passes a batch on by gRPC.
const BATCH_BYTES: usize = 3 << 20;

pub(crate) async fn deliver(load: Load, target: &Target, ledger: &mut Ledger) -> Result<Step> {
    let Load { spans, mut trees, step, .. } = load;
    let with_news = HashSet::from_iter(spans.iter().map(|span| span.tree));
    let mut delivery = Delivery { spans, ledger, refused: HashSet::default(), tally: step.tally };
    let mut step = Step { tally: Tally::default(), ..step };
    if !with_news.is_empty() {
        let transport = block_in_place(|| Transport::new(target))?;
        step.failure = delivery.send_all(&transport).await?;
    }
    let Delivery { ledger, refused, mut tally, .. } = delivery;
    if step.failure.is_some() {
        // The step is to be made again, and will count these then.
        return Ok(Step { tally: Tally { trees_unsettled: 0, ..tally }, ..step });
    }
    for (queued, obstacle) in &mut trees {
        *obstacle = obstacle.or(refused.contains(&queued.tree).then_some(Obstacle::Refused));
        match obstacle {
            Some(obstacle) => tally.set_aside(*obstacle),
            None => tally.trees += i64::from(with_news.contains(&queued.tree)),
        }
    }
    block_in_place(|| ledger.conclude(&trees))?;
    Ok(Step { tally, ..step })
}

struct Delivery<'l> {
    spans: Vec<Outgoing>,
    ledger: &'l mut Ledger,
    /// No more of these trees is sent, since it could lack a parent.
    refused: HashSet<TurnId>,
    tally: Tally,
}

impl Delivery<'_> {
    async fn send_all(&mut self, transport: &Transport<'_>) -> Result<Option<Failure>> {
        block_in_place(|| self.ledger.record(self.spans.iter().map(|span| span.place)))?;
        let span_bytes = transport.target.limits().span_bytes;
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
            let resource_spans = self.spans[batch.clone()].iter().map(Outgoing::otlp).collect();
            match transport.send(&ExportTraceServiceRequest { resource_spans }).await {
                Answer::Taken { dropped, words } => self.note_taken(batch, dropped, words)?,
                Answer::Known | Answer::Refused { .. } if batch.len() > 1 => {
                    let middle = batch.start.midpoint(batch.end);
                    batches.extend([middle..batch.end, batch.start..middle]);
                }
                Answer::Known => {
                    self.tally.spans_known += 1;
                    self.mark_delivered(batch, 0)?;
                }
                Answer::Refused { status, words } => {
                    batches.push(batch.clone());
                    self.note_refusal(batch.start, status, &words)?;
                }
                Answer::Failed(failure) => {
                    let not_before = now() + failure.retry_after.as_nanos() as Nanos;
                    block_in_place(|| self.ledger.note_error(&failure.message, not_before))?;
                    return Ok(Some(failure));
                }
            }
        }
        Ok(None)
    }

    fn note_taken(&mut self, batch: Range<usize>, dropped: i64, words: String) -> Result<()> {
        let dropped = dropped.clamp(0, batch.len() as i64);
        let taken = batch.len() as i64 - dropped;
        let bare = self.spans[batch.clone()].iter().filter(|span| span.is_bare).count();
        self.tally.spans += taken;
        self.tally.spans_bare += bare as i64;
        self.tally.spans_dropped += dropped;
        self.mark_delivered(batch, taken)?;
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

    fn mark_delivered(&self, batch: Range<usize>, taken: i64) -> Result<()> {
        let ids = self.spans[batch].iter().map(|span| span.place.id);
        block_in_place(|| self.ledger.mark_delivered(ids, taken))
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
