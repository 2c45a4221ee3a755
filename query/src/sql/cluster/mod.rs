//! SQL on Apache Ballista.
//!
//! The process that has the view plans the query, and cuts each table's work into shares. Ballista
//! hands those out as rows of an in-memory table, since it can only divide the kinds of source that
//! it knows. Above that table, [`ReadShares`] turns each share into rows, from the bucket's files.

mod plan;
mod processes;
mod share;

use std::sync::Arc;

use ballista_core::execution_plans::execute_physical_plan;
use ballista_core::extension::SessionConfigExt;
use ballista_core::utils::default_session_builder;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::TryStreamExt;
use url::Url;

use self::plan::ReadShares;
pub use self::processes::{Executor, schedule};
use super::table::Source;
use crate::Error;

/// A plan holds what its tables need from the index, so it can be large.
const MAX_MESSAGE_BYTES: u32 = 1 << 30;

pub(super) async fn submit(
    scheduler: &Url,
    query: &str,
    source: Source,
) -> Result<SendableRecordBatchStream> {
    let config = super::in_our_dialect(config());
    let context = SessionContext::new_with_state(default_session_builder(config.clone())?);
    let session = context.session_id();
    let frame = super::plan(context, query, source, share::on_executors).await?;
    let (local, plan) = (Arc::new(frame.task_ctx()), frame.create_physical_plan().await?);
    if !plan.exists(|step| Ok(step.is::<ReadShares>()))? {
        return execute_stream(plan, local);
    }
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

fn config() -> SessionConfig {
    SessionConfig::new_with_ballista()
        .with_ballista_grpc_client_max_message_size(MAX_MESSAGE_BYTES as usize)
}

fn failure(scheduler: &str, cause: &DataFusionError) -> DataFusionError {
    let message = match cause.message() {
        cause if cause.contains("tonic::transport::Error(Transport") => format!(
            "the scheduler at {scheduler} does not answer\nhint: `swarm cluster scheduler` starts one"
        ),
        cause => format!("the cluster gave no answer: {cause}"),
    };
    Error::BadQuery(message).into()
}
