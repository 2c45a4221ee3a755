//! What the process that has the store open and an SQL worker say to each other.
//!
//! A frame is the lengths of its two parts, a message as JSON, and a payload of bytes. During a
//! query the worker makes any number of requests at once. Each is answered with parts, the next of
//! which is sent only when the worker asks for more, so a table is read no faster than it is used.

use std::io::{self, Read, Write};

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use swarm_model::error::Problem;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::selection::Selection;
use super::{Engine, Format};

/// The worker numbers its requests, and never uses a number twice.
pub(super) type RequestId = u64;
/// A position among the scans that a query has opened.
pub(super) type ScanId = usize;

#[derive(Serialize, Deserialize)]
pub(super) enum ToWorker {
    Run(Query),
    /// The payload is the next part of an answer.
    Part(RequestId),
    /// The answer has no more parts.
    End(RequestId, Result<(), Problem>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum FromWorker {
    Start(RequestId, Request),
    More(RequestId),
    Stop(RequestId),
    /// The payload is the next bytes of the result.
    Output,
    /// `is_idle` says that nothing of the query still runs, so the worker can take another.
    Finished {
        outcome: Result<(), Problem>,
        is_idle: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Query {
    pub text: String,
    pub engine: Engine,
    pub output: Output,
    pub memory_bytes: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Output {
    Whole(Format),
    /// The first rows as one batch, from which an [`Answer`](super::Answer) is made.
    Preview,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Answered with an [`Opened`], as JSON.
    Open { table: String, columns: Vec<usize>, selection: Selection },
    /// Answered with the batches of some tasks, in that order. A part may hold several.
    Read { scan: ScanId, tasks: Vec<usize> },
    /// Answered with a batch for each share of the scan that an executor is to read.
    #[cfg(feature = "cluster")]
    Share { scan: ScanId, partitions: usize },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Opened {
    pub scan: ScanId,
    pub tasks: usize,
    /// Whether its rows are listed already, as one task.
    pub is_list: bool,
    /// Whether a cluster's executors can run its tasks.
    pub can_be_shared: bool,
    /// Whether its rows fall by `start_time`, so that a query for the newest can stop early.
    pub is_newest_first: bool,
}

pub(super) fn send(
    pipe: &mut impl Write,
    message: &impl Serialize,
    payload: &[u8],
) -> io::Result<()> {
    let json = serde_json::to_vec(message)?;
    let [json_bytes, payload_bytes] =
        [json.len(), payload.len()].map(|it| (it as u64).to_le_bytes());
    pipe.write_all(&[&json_bytes[..], &payload_bytes, &json].concat())?;
    pipe.write_all(payload)
}

pub(super) fn receive<M: DeserializeOwned>(pipe: &mut impl Read) -> io::Result<(M, Vec<u8>)> {
    let mut lengths = [[0; 8]; 2];
    pipe.read_exact(lengths.as_flattened_mut())?;
    let [mut json, mut payload] = lengths.map(buffer_of);
    pipe.read_exact(&mut json)?;
    pipe.read_exact(&mut payload)?;
    Ok((serde_json::from_slice(&json)?, payload))
}

pub(super) async fn receive_async<M: DeserializeOwned>(
    pipe: &mut (impl AsyncRead + Unpin),
) -> io::Result<(M, Vec<u8>)> {
    let mut lengths = [[0; 8]; 2];
    pipe.read_exact(lengths.as_flattened_mut()).await?;
    let [mut json, mut payload] = lengths.map(buffer_of);
    pipe.read_exact(&mut json).await?;
    pipe.read_exact(&mut payload).await?;
    Ok((serde_json::from_slice(&json)?, payload))
}

fn buffer_of(length: [u8; 8]) -> Vec<u8> {
    vec![0; u64::from_le_bytes(length) as usize]
}

/// Adds a batch to a payload, with its schema and in Arrow's own format.
pub(super) fn pack(batch: &RecordBatch, payload: &mut Vec<u8>) -> Result<(), ArrowError> {
    // Only the last stream keeps its end mark, which would put the next one out of alignment.
    const END_MARK_BYTES: usize = 8;
    payload.truncate(payload.len().saturating_sub(END_MARK_BYTES));
    let mut writer = StreamWriter::try_new(payload, batch.schema_ref())?;
    writer.write(batch)?;
    writer.finish()
}

/// The batches' columns are the payload itself, not a copy.
pub(super) fn unpack(payload: Vec<u8>) -> Result<Vec<RecordBatch>, ArrowError> {
    let mut rest = Buffer::from_vec(payload);
    std::iter::from_fn(|| StreamDecoder::new().decode(&mut rest).transpose()).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, StringViewArray};

    use super::*;

    #[test]
    fn a_payload_holds_any_batches_in_order() {
        let names: ArrayRef = Arc::new(StringViewArray::from(vec!["a name of some length", "b"]));
        let with_column = RecordBatch::try_from_iter([("name", names)]).unwrap();
        let only_rows = with_column.project(&[]).unwrap();
        let batches = [only_rows.clone(), with_column.slice(0, 0), with_column, only_rows];
        let mut payload = Vec::new();
        batches.iter().for_each(|batch| pack(batch, &mut payload).unwrap());
        assert_eq!(unpack(payload).unwrap(), batches);
    }
}
