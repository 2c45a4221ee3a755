//! Read-only SQL, on DataFusion. It sees our tables and no file.
//!
//! ```text
//! the process that has the store open             a worker, which can be killed
//!   session ── the query ──────────────────────→  plans it and runs it
//!   tables ─── batches, as they are asked for ─→  provider
//!   caller ←── the result, as it is written ────  output
//! ```

mod attributes;
#[cfg(feature = "cluster")]
pub mod cluster;
mod column;
mod pool;
mod protocol;
mod reply;
mod scan;
mod selection;
mod session;
mod table;
mod tables;
mod work;
mod worker;

use std::time::Duration;

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::named_enum;
use swarm_model::time::Nanos;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

pub use self::column::{ColumnInfo, TableInfo};
use self::protocol::{Output, Query};
pub use self::worker::work;
use crate::{Reader, Result};

/// The program that runs queries must call [`work`] when this is its argument.
pub const WORKER_COMMAND: &str = "sql-worker";
/// How much of a result an [`Answer`] holds.
pub const PREVIEW_ROWS: usize = 1000;
const PREVIEW_CELL_BYTES: usize = 2000;
const MAX_PREVIEW_BYTES: usize = 64 << 20;
const MAX_QUERY_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub memory_bytes: usize,
    /// From when the query is given until the last of its result is taken.
    pub time: Duration,
}

/// Where the work of a query is done.
#[derive(Serialize, Deserialize)]
pub enum Engine {
    Local,
    /// By the executors of this scheduler.
    Cluster(Url),
}

named_enum! {
    #[derive(Default)]
    Format {
        #[default]
        Table = "table",
        Json = "json",
        JsonLines = "jsonl",
        Csv = "csv",
        Parquet = "parquet",
    }
}

/// The start of a result, to show on a page.
pub struct Answer {
    /// At most [`PREVIEW_ROWS`]. A cell that is no number, time or boolean is the start of its text.
    pub first_rows: RecordBatch,
    pub total_rows: usize,
}

/// A whole result, piece by piece. Dropping it stops the query.
pub type ResultStream = BoxStream<'static, Result<Bytes>>;

/// Every table, with the descriptions that the prompt and the docs show.
pub fn tables() -> Vec<TableInfo> {
    tables::all().map(|table| table.info()).collect()
}

impl Reader {
    /// Runs one query, and keeps the start of its result. Dropping the future stops it.
    pub async fn sql(&self, query: &str, now: Nanos) -> Result<Answer> {
        let (mut pieces, mut packed) =
            (self.start(query, Engine::Local, Output::Preview, now)?, Vec::new());
        while let Some(piece) = pieces.try_next().await? {
            packed.extend_from_slice(&piece);
            if packed.len() > MAX_PREVIEW_BYTES {
                let problem = Problem::new(ErrorKind::Limit, "the result is too wide to show");
                return Err(problem.hint("choose fewer columns").into());
            }
        }
        let first_rows = protocol::unpack(packed)?.pop().ok_or_else(|| internal("no rows came"))?;
        let total = first_rows.schema_ref().metadata().get(worker::TOTAL_ROWS);
        let total_rows = total.and_then(|rows| rows.parse().ok()).unwrap_or(first_rows.num_rows());
        Ok(Answer { first_rows, total_rows })
    }

    /// Runs one query, and returns once the first piece of its result is ready. So a query with a
    /// short result has then succeeded, while one with a long result may yet fail.
    pub async fn sql_result(
        &self,
        query: &str,
        engine: Engine,
        format: Format,
        now: Nanos,
    ) -> Result<ResultStream> {
        let mut pieces = self.start(query, engine, Output::Whole(format), now)?;
        let first = pieces.try_next().await?;
        Ok(stream::iter(first.map(Ok)).chain(pieces).boxed())
    }

    fn start(
        &self,
        text: &str,
        engine: Engine,
        output: Output,
        now: Nanos,
    ) -> Result<ResultStream> {
        if text.len() > MAX_QUERY_BYTES {
            let cause = format!("a query may be at most {} KiB", MAX_QUERY_BYTES >> 10);
            return Err(Problem::input(cause).into());
        }
        let Limits { memory_bytes, time } = self.limits;
        let too_slow = Problem::new(ErrorKind::Limit, format!("the query took more than {time:?}"))
            .hint(match engine {
                Engine::Local => "narrow it, or raise SWARM_SQL_TIMEOUT",
                Engine::Cluster(_) => {
                    "see that executors are running, narrow it, or raise SWARM_SQL_TIMEOUT"
                }
            });
        let text = text.trim_start_matches('\u{feff}').to_owned();
        let (sender, pieces) = futures::channel::mpsc::channel(1);
        let session =
            session::run(self.clone(), Query { text, engine, output, memory_bytes }, now, sender);
        // A task of its own, so that the limit holds while nobody takes the result.
        let task = AbortOnDropHandle::new(tokio::spawn(tokio::time::timeout(time, session)));
        let outcome = async { task.await.map_err(internal)?.map_err(|_| too_slow)? };
        let failure = stream::once(outcome).filter_map(async |outcome| outcome.err().map(Err));
        Ok(pieces.map(Ok).chain(failure).fuse().boxed())
    }
}

fn out_of_memory() -> Problem {
    Problem::new(ErrorKind::Limit, "the query needs more memory than it may use")
        .hint("narrow it, or raise SWARM_SQL_MEMORY")
}

fn internal(cause: impl std::fmt::Display) -> Problem {
    Problem::new(ErrorKind::Internal, format!("the query failed: {cause}"))
}
