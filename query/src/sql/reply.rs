//! The answer to one of a worker's requests, which is sent a part at a time.

use std::iter::Peekable;
use std::mem::take;
use std::sync::mpsc::{IntoIter, Receiver};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use swarm_model::error::Problem;

use super::pool::Input;
use super::protocol::{self, RequestId, ToWorker};
use crate::Result;

/// A batch is cut to about this size, so that the worker holds few long texts at once.
const BATCH_BYTES: usize = 2 << 20;
/// Each part costs several switches of threads, so batches wait for others until they fill this much.
const FULL_PART_BYTES: usize = 128 << 10;
/// They wait only so long after the last part, since a query may need no more than a few rows.
const PATIENCE: Duration = Duration::from_millis(5);

pub(super) struct Reply {
    id: RequestId,
    input: Input,
    /// Has an item for each part that the worker asks for, and ends when it wants no more.
    asked: Peekable<IntoIter<()>>,
    /// The batches that wait, and the instant from which they are sent at once.
    unsent: Vec<u8>,
    due: Instant,
    failure: Option<ArrowError>,
}

impl Reply {
    pub fn new(id: RequestId, input: Input, asked: Receiver<()>) -> Self {
        let asked = asked.into_iter().peekable();
        Self { id, input, asked, unsent: Vec::new(), due: Instant::now(), failure: None }
    }

    /// Waits until the worker asks for another part, or stops the request.
    pub fn is_wanted(&mut self) -> bool {
        self.failure.is_none() && self.send_if_due() && self.asked.peek().is_some()
    }

    /// Returns whether it was wanted.
    pub fn send(&mut self, part: &[u8]) -> bool {
        self.asked.next().is_some() && self.input.send(&ToWorker::Part(self.id), part)
    }

    /// Returns whether more are wanted.
    pub fn send_batch(&mut self, batch: &RecordBatch) -> bool {
        cut(batch).all(|batch| {
            self.failure = protocol::pack(&batch, &mut self.unsent).err();
            self.failure.is_none() && self.send_if_due()
        })
    }

    pub fn end(mut self, outcome: Result<()>) {
        if self.failure.is_none() {
            self.send_unsent();
        }
        let outcome = outcome.and(self.failure.map_or(Ok(()), |cause| Err(cause.into())));
        self.input.send(&ToWorker::End(self.id, outcome.map_err(|it| Problem::of(&it))), &[]);
    }

    fn send_if_due(&mut self) -> bool {
        let may_wait = self.unsent.len() < FULL_PART_BYTES && Instant::now() < self.due;
        may_wait || self.send_unsent()
    }

    fn send_unsent(&mut self) -> bool {
        let part = take(&mut self.unsent);
        if part.is_empty() {
            return true;
        }
        let is_wanted = self.send(&part);
        self.due = Instant::now() + PATIENCE;
        is_wanted
    }
}

fn cut(batch: &RecordBatch) -> impl Iterator<Item = RecordBatch> {
    let (rows, cuts) = (batch.num_rows(), batch.get_array_memory_size() / BATCH_BYTES + 1);
    let step = rows.div_ceil(cuts).max(1);
    (0..rows).step_by(step).map(move |first| batch.slice(first, step.min(rows - first)))
}
