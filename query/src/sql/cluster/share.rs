//! One partition's work on a table, with all that an executor needs but the segments.

use std::sync::Arc;

use arrow::array::{BinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_bucket::Bucket;
use swarm_stitcher::Rules;
use swarm_store::{Manifest, Seq};
use tempfile::TempDir;
use tokio::sync::mpsc::Sender;

use super::plan::ReadShares;
use crate::Detail;
use crate::load::Skeleton;
use crate::sql::internal;
use crate::sql::table::{Source, expanded};
use crate::sql::tables::OF_TREES;
use crate::sql::work::{Projection, Task, Work};

/// An executor has a share's segments on its disk all at once.
const MAX_TASKS: usize = 32;

#[derive(Serialize, Deserialize)]
struct Share {
    segments: Manifest,
    rules: Arc<Rules>,
    tasks: Vec<Task>,
}

/// Emits each share of some work as a batch of one cell. Neighbouring tasks go together, since they
/// read the same segments.
pub(in crate::sql) fn share(
    work: &Work,
    source: &Source,
    partitions: usize,
    emit: &mut dyn FnMut(RecordBatch) -> bool,
) -> crate::Result<()> {
    let numbers = Vec::from_iter(0..work.tasks());
    for numbers in numbers.chunks(numbers.len().div_ceil(partitions).clamp(1, MAX_TASKS)) {
        let json = serde_json::to_vec(&Share::of(work, numbers, source)?).map_err(internal)?;
        let packed =
            BinaryArray::from_iter_values([zstd::bulk::compress(&json, 1).map_err(internal)?]);
        if !emit(RecordBatch::try_new(schema(), vec![Arc::new(packed)])?) {
            break;
        }
    }
    Ok(())
}

/// The plan that has executors read these shares of a table's columns.
pub(in crate::sql) fn read_on_executors(
    table: &str,
    columns: Vec<usize>,
    shares: Vec<RecordBatch>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let table =
        OF_TREES.iter().find(|it| it.name == table).ok_or_else(|| external("no such table"))?;
    let mut partitions = Vec::from_iter(shares.into_iter().map(|share| vec![share]));
    // A plan with no partition could give no row even for `count(*)`.
    partitions.resize(partitions.len().max(1), Vec::new());
    let shares = MemorySourceConfig::try_new_exec(&partitions, schema(), None)?;
    Ok(Arc::new(ReadShares::new(Projection::new(table, columns), shares, None)))
}

fn schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("share", DataType::Binary, false)]))
}

/// Sends the rows of a share, for as long as they are wanted.
pub(super) async fn read(
    packed: &[u8],
    projection: Projection,
    bucket: &Bucket,
    rows: Sender<Result<RecordBatch>>,
) -> Result<()> {
    let Share { segments, rules, tasks } =
        serde_json::from_slice(&zstd::decode_all(packed)?).map_err(external)?;
    // Nothing is kept, so that a purge leaves nothing here.
    let folder = TempDir::new()?;
    let with_content = projection.detail().has_texts() || segments.has_stale_segments();
    bucket.download(&segments, folder.path(), with_content).await.map_err(external)?;
    let run = move || {
        let snapshot = segments.snapshot(folder.path()).map_err(external)?;
        let mut emit = |batch| {
            rows.blocking_send(expanded(&batch, &projection.schema).map_err(external)).is_ok()
        };
        for task in tasks {
            if !projection.run(task, &snapshot, &rules, &mut emit).map_err(external)? {
                break;
            }
        }
        Ok(())
    };
    tokio::task::spawn_blocking(run).await.map_err(external)?
}

impl Share {
    fn of(work: &Work, numbers: &[usize], source: &Source) -> crate::Result<Self> {
        let tasks: Vec<_> = numbers.iter().map(|it| work.task(*it, &source.view)).try_collect()?;
        let reading = tasks.iter().filter(|_| work.projection.detail() > Detail::Totals);
        let seqs = Vec::from_iter(reading.flat_map(records_of).sorted_unstable());
        let view = source.view.lock();
        let segments = source.reader.index.store().excerpt(view.snapshot().parts_with(&seqs))?;
        Ok(Self { segments, rules: view.rules().clone(), tasks })
    }
}

fn records_of(task: &Task) -> Vec<Seq> {
    match task {
        Task::Slice(slice) => slice.landmarks(),
        Task::Trees { skeletons, .. } => skeletons.iter().flat_map(Skeleton::records).collect(),
        Task::TreeRows { .. } => Vec::new(),
    }
}

/// As text, since Ballista passes on only an error's `Debug` form.
fn external(cause: impl ToString) -> DataFusionError {
    DataFusionError::Execution(cause.to_string())
}
