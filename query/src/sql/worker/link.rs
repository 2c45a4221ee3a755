//! The worker's end of the protocol.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use datafusion::error::Result;
use foldhash::HashMap;
use parking_lot::Mutex;
use swarm_model::error::Problem;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::Error;
use crate::sql::protocol::{self, FromWorker, Request, RequestId};

/// A result is sent in pieces of this size. A shorter one is sent only once it is known to be whole.
const OUTPUT_BYTES: usize = 256 << 10;

/// The next part of an answer, or its end.
type Delivery = std::result::Result<Option<Vec<u8>>, Problem>;

#[derive(Debug)]
pub(in crate::sql) struct Link {
    output: Mutex<File>,
    /// Each queue holds at most one part and the end, since the next part must be asked for.
    open_requests: Mutex<HashMap<RequestId, UnboundedSender<Delivery>>>,
    next_id: AtomicU64,
}

impl Link {
    pub(super) fn new() -> io::Result<Self> {
        // `Stdout` would search every payload for line ends.
        let output = Mutex::new(io::stdout().as_fd().try_clone_to_owned()?.into());
        Ok(Self { output, open_requests: Mutex::default(), next_id: AtomicU64::new(0) })
    }

    pub fn request(self: &Arc<Self>, request: Request) -> Result<Parts> {
        let (id, (sender, deliveries)) =
            (self.next_id.fetch_add(1, Ordering::Relaxed), unbounded_channel());
        self.open_requests.lock().insert(id, sender);
        self.send(&FromWorker::Start(id, request), &[])?;
        Ok(Parts { link: self.clone(), id, deliveries, batches: VecDeque::new() })
    }

    /// What arrives for a request that was stopped is dropped.
    pub(super) fn deliver(&self, id: RequestId, delivery: Delivery) {
        if let Some(request) = self.open_requests.lock().get(&id) {
            let _ = request.send(delivery);
        }
    }

    pub(super) fn send(&self, message: &FromWorker, payload: &[u8]) -> io::Result<()> {
        protocol::send(&mut *self.output.lock(), message, payload)
    }
}

/// The answer to a request. Dropping it stops the request.
pub(in crate::sql) struct Parts {
    link: Arc<Link>,
    id: RequestId,
    deliveries: UnboundedReceiver<Delivery>,
    /// What is left of the last part.
    batches: VecDeque<RecordBatch>,
}

impl Parts {
    pub async fn next_part(&mut self) -> Result<Option<Vec<u8>>> {
        let part = self.deliveries.recv().await.unwrap_or(Ok(None)).map_err(Error::from)?;
        if part.is_some() {
            self.link.send(&FromWorker::More(self.id), &[])?;
        }
        Ok(part)
    }

    pub async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if self.batches.is_empty()
            && let Some(part) = self.next_part().await?
        {
            self.batches = protocol::unpack(part)?.into();
        }
        Ok(self.batches.pop_front())
    }

    pub async fn all_batches(mut self) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        while let Some(batch) = self.next_batch().await? {
            batches.push(batch);
        }
        Ok(batches)
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.link.open_requests.lock().remove(&self.id);
        // If the other side is gone, there is nothing left to stop.
        let _ = self.link.send(&FromWorker::Stop(self.id), &[]);
    }
}

/// Sends a query's result. Unlike a `BufWriter`, it sends nothing when it is dropped, so that a
/// query that fails early gives only its error.
pub(super) struct OutputWriter<'l> {
    link: &'l Link,
    unsent: Vec<u8>,
}

impl<'l> OutputWriter<'l> {
    pub fn new(link: &'l Link) -> Self {
        Self { link, unsent: Vec::new() }
    }

    pub fn send_unsent(&mut self) -> io::Result<()> {
        self.link.send(&FromWorker::Output, &std::mem::take(&mut self.unsent))
    }
}

impl Write for OutputWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsent.len() == OUTPUT_BYTES {
            self.send_unsent()?;
        }
        let taken = bytes.len().min(OUTPUT_BYTES - self.unsent.len());
        self.unsent.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    /// The writers of formats flush after each batch, which is too early to send.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
