//! Read-only SQL, on DataFusion. It sees our tables and no file.

mod column;
mod output;
mod provider;
mod scan;
mod selection;
mod tables;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use futures::TryStreamExt;
use parking_lot::Mutex;
use swarm_model::time::Nanos;
use tokio::runtime::Runtime;
use tokio_util::task::AbortOnDropHandle;

pub use self::column::{ColumnInfo, TableInfo};
pub use self::output::Format;
use self::provider::{Provider, Source};
use crate::{Error, Reader, Result};

const MAX_QUERY_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For sorting, joining and grouping; and again for the result.
    pub memory_bytes: usize,
    pub time: Duration,
}

pub struct Answer {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

/// Every table, with the descriptions that the prompt and the docs show.
pub fn tables() -> Vec<TableInfo> {
    tables::ALL.iter().map(|table| table.info()).collect()
}

/// Queries have threads of their own, so that a heavy one cannot hold up ingest.
static QUERY_THREADS: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder
        .thread_name("sql")
        .thread_stack_size(32 << 20)
        .enable_time()
        .build()
        .expect("threads for queries")
});

impl Reader {
    /// Runs one query. Dropping the future stops it.
    pub async fn sql(&self, query: &str, now: Nanos) -> Result<Answer> {
        if query.len() > MAX_QUERY_BYTES {
            return Err(Error::BadQuery(format!(
                "a query may be at most {} KiB",
                MAX_QUERY_BYTES >> 10
            )));
        }
        let (reader, query) = (self.clone(), query.trim_start_matches('\u{feff}').to_owned());
        let task = AbortOnDropHandle::new(QUERY_THREADS.spawn(async move {
            let view = Mutex::new(tokio::task::block_in_place(|| reader.view())?);
            let limits = reader.limits;
            run(&query, Source { reader, view, now }, limits).await.map_err(explain)
        }));
        match tokio::time::timeout(self.limits.time, task).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(panic)) => Err(Error::BadQuery(format!("the query failed: {panic}"))),
            Err(_) => Err(Error::BadQuery(format!(
                "the query took more than {:?}\nhint: narrow it, or raise SWARM_SQL_TIMEOUT",
                self.limits.time
            ))),
        }
    }
}

async fn run(query: &str, source: Source, limits: Limits) -> datafusion::error::Result<Answer> {
    let context = context(Arc::new(source), limits)?;
    let read_only =
        SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    let mut stream = context.sql_with_options(query, read_only).await?.execute_stream().await?;
    let (mut answer, mut bytes) = (Answer { schema: stream.schema(), batches: Vec::new() }, 0);
    while let Some(batch) = stream.try_next().await? {
        bytes += batch
            .columns()
            .iter()
            .map(|column| column.to_data().get_slice_memory_size())
            .sum::<std::result::Result<usize, _>>()?;
        if bytes > limits.memory_bytes {
            return Err(DataFusionError::ResourcesExhausted("the result".into()));
        }
        answer.batches.push(batch);
    }
    Ok(answer)
}

fn context(source: Arc<Source>, limits: Limits) -> datafusion::error::Result<SessionContext> {
    // Spilling would write trace text outside the store.
    let no_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_limit(limits.memory_bytes, 1.0)
        .with_disk_manager_builder(no_disk);
    // In this dialect, `a->>'k' = 'v'` binds as people expect.
    let config = SessionConfig::new()
        .with_information_schema(true)
        .set_str("datafusion.sql_parser.dialect", "postgresql");
    let mut context = SessionContext::new_with_config_rt(config, runtime.build_arc()?);
    datafusion_functions_json::register_all(&mut context)?;
    for table in tables::ALL.iter() {
        context.register_table(
            table.name(),
            Arc::new(Provider::new(table.as_ref(), source.clone())),
        )?;
    }
    Ok(context)
}

fn explain(error: DataFusionError) -> Error {
    let message = match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => {
            "the query needs more memory than it may use\nhint: narrow it, or raise SWARM_SQL_MEMORY".into()
        }
        DataFusionError::Plan(cause) if cause.contains(" not supported: ") && ["DDL", "DML", "Statement"].iter().any(|kind| cause.starts_with(kind)) => {
            "SQL here is read-only".into()
        }
        DataFusionError::Plan(cause) if cause.starts_with("table ") && cause.ends_with("not found") => {
            let names = Vec::from_iter(tables::ALL.iter().map(|table| table.name())).join(", ");
            format!("{}\nhint: the tables are {names}", cause.replace("datafusion.public.", ""))
        }
        DataFusionError::SQL(cause, _) => cause.to_string(),
        other => other.message().into_owned(),
    };
    Error::BadQuery(message)
}
