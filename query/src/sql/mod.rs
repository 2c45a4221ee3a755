//! Read-only SQL, on DataFusion. It sees our tables and no file.

#[cfg(feature = "cluster")]
pub mod cluster;
mod column;
mod output;
mod provider;
mod scan;
mod selection;
mod table;
mod tables;
mod work;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::DataFusionError;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::prelude::{DataFrame, SQLOptions, SessionConfig, SessionContext};
use futures::TryStreamExt;
use parking_lot::Mutex;
use swarm_model::time::Nanos;
use tokio::runtime::Runtime;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

pub use self::column::{ColumnInfo, TableInfo};
pub use self::output::Format;
use self::provider::{Arrange, Provider};
use self::table::Source;
use crate::{Error, Reader, Result};

const MAX_QUERY_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For sorting, joining and grouping; and again for the result.
    pub memory_bytes: usize,
    pub time: Duration,
}

/// Where the work of a query is done.
pub enum Engine {
    Local,
    /// By the executors of this scheduler.
    Cluster(Url),
}

pub struct Answer {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

/// Every table, with the descriptions that the prompt and the docs show.
pub fn tables() -> Vec<TableInfo> {
    tables::all().map(|table| table.info()).collect()
}

/// Queries have threads of their own, so that a heavy one cannot hold up ingest.
static QUERY_THREADS: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder
        .thread_name("sql")
        .thread_stack_size(32 << 20)
        .enable_all()
        .build()
        .expect("threads for queries")
});

impl Reader {
    /// Runs one query. Dropping the future stops it.
    pub async fn sql(&self, query: &str, now: Nanos) -> Result<Answer> {
        self.sql_on(Engine::Local, query, now).await
    }

    pub async fn sql_on(&self, engine: Engine, query: &str, now: Nanos) -> Result<Answer> {
        if query.len() > MAX_QUERY_BYTES {
            return Err(Error::BadQuery(format!(
                "a query may be at most {} KiB",
                MAX_QUERY_BYTES >> 10
            )));
        }
        let hint = match engine {
            Engine::Local => "narrow it",
            Engine::Cluster(_) => "see that executors are running, narrow it",
        };
        let (reader, query) = (self.clone(), query.trim_start_matches('\u{feff}').to_owned());
        let task = AbortOnDropHandle::new(QUERY_THREADS.spawn(async move {
            let view = Mutex::new(tokio::task::block_in_place(|| reader.view())?);
            run(engine, &query, Source { reader, view, now }).await.map_err(explain)
        }));
        match tokio::time::timeout(self.limits.time, task).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(panic)) => Err(Error::BadQuery(format!("the query failed: {panic}"))),
            Err(_) => Err(Error::BadQuery(format!(
                "the query took more than {:?}\nhint: {hint}, or raise SWARM_SQL_TIMEOUT",
                self.limits.time
            ))),
        }
    }
}

async fn run(engine: Engine, query: &str, source: Source) -> datafusion::error::Result<Answer> {
    let limits = source.reader.limits;
    let mut stream = match engine {
        Engine::Local => {
            let context = SessionContext::new_with_config_rt(
                in_our_dialect(SessionConfig::new()),
                limited_runtime(limits)?,
            );
            plan(context, query, source, provider::on_threads).await?.execute_stream().await?
        }
        #[cfg(feature = "cluster")]
        Engine::Cluster(scheduler) => cluster::submit(&scheduler, query, source).await?,
        #[cfg(not(feature = "cluster"))]
        Engine::Cluster(_) => {
            let lack = "this swarm cannot use a cluster\nhint: build it with `--features cluster`";
            return Err(Error::BadQuery(lack.into()).into());
        }
    };
    let (mut answer, mut bytes) = (Answer { schema: stream.schema(), batches: Vec::new() }, 0);
    while let Some(batch) = stream.try_next().await? {
        for column in batch.columns() {
            bytes += column.to_data().get_slice_memory_size()?;
            bytes += column.as_string_view_opt().map_or(0, |texts| texts.total_buffer_bytes_used());
        }
        if bytes > limits.memory_bytes {
            return Err(DataFusionError::ResourcesExhausted("the result".into()));
        }
        answer.batches.push(batch);
    }
    Ok(answer)
}

fn limited_runtime(limits: Limits) -> datafusion::error::Result<Arc<RuntimeEnv>> {
    // Spilling would write trace text outside the store.
    let no_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let builder = RuntimeEnvBuilder::new().with_memory_limit(limits.memory_bytes, 1.0);
    builder.with_disk_manager_builder(no_disk).build_arc()
}

fn in_our_dialect(config: SessionConfig) -> SessionConfig {
    // In this one, `a->>'k' = 'v'` binds as people expect.
    config.with_information_schema(true).set_str("datafusion.sql_parser.dialect", "postgresql")
}

async fn plan(
    mut context: SessionContext,
    query: &str,
    source: Source,
    arrange: Arrange,
) -> datafusion::error::Result<DataFrame> {
    datafusion_functions_json::register_all(&mut context)?;
    let source = Arc::new(source);
    for table in tables::all() {
        let provider = Provider { table, source: source.clone(), arrange };
        context.register_table(table.name(), Arc::new(provider))?;
    }
    let read_only =
        SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    let frame = context.sql_with_options(query, read_only).await?;
    refuse_similar_to(frame.logical_plan())?;
    Ok(frame)
}

/// DataFusion takes its pattern for a regular expression, and so gives wrong rows.
fn refuse_similar_to(plan: &LogicalPlan) -> datafusion::error::Result<()> {
    let check = |expression: &Expr| match expression {
        Expr::SimilarTo(_) => Err(Error::BadQuery(
            "SIMILAR TO is not supported\nhint: use LIKE, or ~ for a regular expression".into(),
        )
        .into()),
        _ => Ok(TreeNodeRecursion::Continue),
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|root| root.apply(check))).map(drop)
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
            let names = Vec::from_iter(tables::all().map(|table| table.name())).join(", ");
            format!("{}\nhint: the tables are {names}", cause.replace("datafusion.public.", ""))
        }
        DataFusionError::SQL(cause, _) => cause.to_string(),
        other => other.message().into_owned(),
    };
    Error::BadQuery(message)
}
