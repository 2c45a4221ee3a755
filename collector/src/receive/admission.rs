//! Bounds the memory that requests hold. A sender waits rather than is refused, because Relay never
//! sends a batch again.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use foldhash::HashMap;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::{MAX_REQUEST_BYTES, Refusal};

/// Each sender's requests that are arriving or waiting, and the bytes that they may hold together.
const SENDER_REQUESTS: usize = 256;
const SENDER_BYTES: usize = 16 << 20;
/// The start of a request is outside that budget, so that a small one never waits for a large one.
const FREE_BYTES: usize = 128 << 10;
/// The bytes that are being decoded at once. The least share sets how many requests that can be.
const WORK_BYTES: usize = 96 << 20;
const LEAST_SHARE: usize = 6 << 20;
const PACKED_SHARE: usize = 32 << 20;

const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(60);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Admission {
    /// Senders with no token share the one under `None`.
    senders: Mutex<HashMap<Option<String>, SenderBudget>>,
    /// Lets one request exceed its sender's budget, so that half-read requests never deadlock.
    overdraft: Arc<Semaphore>,
    work: Arc<Semaphore>,
}

#[derive(Clone)]
struct SenderBudget {
    requests: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
}

/// A request's share of the budgets, which it has until this is dropped.
#[derive(Default)]
pub(super) struct Share(Vec<OwnedSemaphorePermit>);

impl Default for Admission {
    fn default() -> Self {
        Self { senders: Mutex::default(), overdraft: budget(1), work: budget(WORK_BYTES) }
    }
}

impl Admission {
    /// Reads a whole body, as fast as there is room for it.
    pub async fn read(&self, sender: Option<&str>, body: Body) -> Result<(Bytes, Share), Refusal> {
        let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if declared > MAX_REQUEST_BYTES {
            discard(body);
            return Err(Refusal::TooLarge);
        }
        let new_budget =
            || SenderBudget { requests: budget(SENDER_REQUESTS), bytes: budget(SENDER_BYTES) };
        let allowed =
            self.senders.lock().entry(sender.map(str::to_owned)).or_insert_with(new_budget).clone();
        timeout(ARRIVAL_TIMEOUT, self.read_within(&allowed, body, declared))
            .await
            .unwrap_or(Err(Refusal::Busy))
    }

    async fn read_within(
        &self,
        allowed: &SenderBudget,
        body: Body,
        declared: usize,
    ) -> Result<(Bytes, Share), Refusal> {
        let mut share = Share(vec![take(&allowed.requests, 1).await?]);
        let (mut chunks, mut bytes) =
            (body.into_data_stream(), Vec::with_capacity(declared.min(SENDER_BYTES)));
        let mut is_overdrawn = false;
        while let Some(chunk) =
            timeout(SILENCE_TIMEOUT, chunks.next()).await.map_err(|_| Refusal::Interrupted)?
        {
            let chunk = chunk.map_err(|_| Refusal::Interrupted)?;
            if bytes.len() + chunk.len() > MAX_REQUEST_BYTES {
                discard(Body::from_stream(chunks));
                return Err(Refusal::TooLarge);
            }
            if bytes.len() + chunk.len() > FREE_BYTES && !is_overdrawn {
                share.0.push(tokio::select! {
                    biased;
                    room = take(&allowed.bytes, chunk.len()) => room?,
                    overdraft = take(&self.overdraft, 1) => {
                        is_overdrawn = true;
                        overdraft?
                    }
                });
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes.into(), share))
    }

    /// Waits, in order of arrival, for room to decode a body, which may unpack to any size.
    pub async fn make_room(
        &self,
        share: &mut Share,
        bytes: usize,
        is_packed: bool,
    ) -> Result<(), Refusal> {
        let least = if is_packed { PACKED_SHARE } else { LEAST_SHARE };
        share.0.push(take(&self.work, bytes.max(least)).await?);
        Ok(())
    }
}

/// Reads on for a while. Closing at once would reset the connection before the sender saw why.
pub(super) fn discard(body: Body) {
    let drain = body.into_data_stream().all(|chunk| std::future::ready(chunk.is_ok()));
    tokio::spawn(timeout(SILENCE_TIMEOUT, drain));
}

fn budget(size: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(size))
}

async fn take(budget: &Arc<Semaphore>, amount: usize) -> Result<OwnedSemaphorePermit, Refusal> {
    budget.clone().acquire_many_owned(amount as u32).await.map_err(|_| Refusal::Busy)
}
