//! SQL on Apache Ballista.
//!
//! A worker plans the query, and the process that has the view cuts each table's work into shares.
//! Ballista hands those out as rows of an in-memory table, since it can only divide the kinds of
//! source that it knows. Above that table, [`ReadShares`] turns each share into rows, from the
//! bucket's files.

mod plan;
mod processes;
mod share;

use std::sync::Arc;

use arrow::array::new_null_array;
use ballista_core::execution_plans::execute_physical_plan;
use ballista_core::extension::SessionConfigExt;
use ballista_core::utils::default_session_builder;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::TryStreamExt;
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::text::one_line;
use url::Url;

use self::plan::ReadShares;
pub use self::processes::{Executor, schedule};
pub(super) use self::share::{read_on_executors, share};
use super::protocol::Query;
use super::table;
use super::worker::provider::Reads;
use super::worker::{Link, planning};
use crate::Error;

/// A plan holds what its tables need from the index, so it can be large.
const MAX_MESSAGE_BYTES: u32 = 1 << 30;

pub(super) async fn submit(
    scheduler: &Url,
    query: &Query,
    link: &Arc<Link>,
) -> Result<SendableRecordBatchStream> {
    let config = planning::in_our_dialect(config());
    let context = SessionContext::new_with_state(default_session_builder(config.clone())?);
    let session = context.session_id();
    let (state, plan) = planning::plan(context, query, Reads::on_cluster(link)).await?;
    if !plan.exists(|step| Ok(step.is::<ReadShares>()))? {
        let local = TaskContext::from(&state).with_runtime(planning::limited_runtime(query)?);
        return execute_stream(plan, Arc::new(local));
    }
    let plan = plan.transform_up(divisible)?.data;
    let (url, schema) = (scheduler.origin().ascii_serialization(), plan.schema());
    let (codec, ballista) = (plan::codec(None), config.ballista_config());
    let failed = {
        let url = url.clone();
        move |cause| failure(&url, &cause)
    };
    let rows =
        execute_physical_plan::<PhysicalPlanNode>(url, &ballista, plan, &*codec, session, config);
    let rows = rows.await.map_err(&failed)?.map_err(failed);
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
}

/// Ballista swaps these sources for others when it divides a union, and then waits for ever.
fn divisible(step: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    if !step.is::<PlaceholderRowExec>() && !step.is::<EmptyExec>() {
        return Ok(Transformed::no(step));
    }
    let (schema, rows) = (step.schema(), usize::from(step.is::<PlaceholderRowExec>()));
    let nulls = schema.fields().iter().map(|field| new_null_array(field.data_type(), rows));
    let batch = table::batch(schema.clone(), nulls.collect(), rows)?;
    Ok(Transformed::yes(MemorySourceConfig::try_new_exec(&[vec![batch]], schema, None)?))
}

fn config() -> SessionConfig {
    SessionConfig::new_with_ballista()
        .with_ballista_grpc_client_max_message_size(MAX_MESSAGE_BYTES as usize)
}

/// Ballista's errors are text, with the cause quoted somewhere inside.
fn failure(scheduler: &str, cause: &DataFusionError) -> DataFusionError {
    let cause = cause.message();
    let quoted = cause.rsplit_once("Execution(\"").and_then(|(_, rest)| rest.split_once("\")"));
    let problem = if cause.contains("failed to serialize physical plan") {
        Problem::input("this query cannot run on a cluster").hint("give --cluster ''")
    } else if cause.contains("tonic::transport::Error(Transport") || cause.contains("hyper::Error")
    {
        Problem::new(
            ErrorKind::Unavailable,
            format!("the scheduler at {scheduler} does not answer"),
        )
        .hint("`swarm cluster scheduler` starts one")
    } else {
        let words = one_line(quoted.map_or(&*cause, |(words, _)| words), 1000).replace("\\n", "\n");
        Problem::new(ErrorKind::Unavailable, format!("the cluster gave no answer: {words}"))
    };
    Error::from(problem).into()
}
