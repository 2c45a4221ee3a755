//! One partition's work on a table, with all that an executor needs but the segments.

use std::sync::Arc;

use arrow::array::{BinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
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
use crate::sql::table::Source;
use crate::sql::work::{Projection, Task, Work};

/// An executor has a share's segments on its disk all at once.
const MAX_TASKS: usize = 32;

#[derive(Serialize, Deserialize)]
struct Share {
    segments: Manifest,
    rules: Arc<Rules>,
    tasks: Vec<Task>,
}

/// Neighbouring tasks go together, since they read the same segments.
pub fn on_executors(
    work: Work,
    source: &Arc<Source>,
    partitions: usize,
) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = Arc::new(Schema::new(vec![Field::new("share", DataType::Binary, false)]));
    let numbers = Vec::from_iter(0..work.tasks());
    let mut shares = Vec::new();
    for numbers in numbers.chunks(numbers.len().div_ceil(partitions).clamp(1, MAX_TASKS)) {
        let json = serde_json::to_vec(&Share::of(&work, numbers, source)?).map_err(external)?;
        let packed = BinaryArray::from_iter_values([zstd::bulk::compress(&json, 1)?]);
        shares.push(vec![RecordBatch::try_new(schema.clone(), vec![Arc::new(packed)])?]);
    }
    // A plan with no partition could give no row even for `count(*)`.
    shares.resize(shares.len().max(1), Vec::new());
    let shares = MemorySourceConfig::try_new_exec(&shares, schema, None)?;
    Ok(Arc::new(ReadShares::new(work.projection, shares, None)))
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
    bucket
        .download(&segments, folder.path(), projection.detail().has_texts())
        .await
        .map_err(external)?;
    let run = move || {
        let snapshot = segments.snapshot(folder.path()).map_err(external)?;
        let mut emit = |batch| rows.blocking_send(Ok(batch)).is_ok();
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
        Task::Trees(turns) => {
            turns.iter().flat_map(|(turn, _)| turn.members()).flat_map(|it| it.records).collect()
        }
    }
}

/// As text, since Ballista passes on only an error's `Debug` form.
fn external(cause: impl ToString) -> DataFusionError {
    DataFusionError::Execution(cause.to_string())
}
