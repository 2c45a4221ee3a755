//! Feeds our tables to DataFusion, by asking the process that has the store open for their rows.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::internal_datafusion_err;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::Sender;

use super::attribute_keys::AttributeKeys;
use super::{Link, threads};
use crate::sql::protocol::{Opened, Request, ScanId};
use crate::sql::selection::Selection;
use crate::sql::table::{Table, expanded};

/// What the tables of one query share.
///
/// A task that is being read holds a thread and memory in the other process, so few may be open at
/// once. But a task that is held up by a slow consumer must not keep out one that the consumer is
/// waiting for. So when all the `streamed` places are taken, a task is read whole into this process.
#[derive(Debug)]
pub(in crate::sql) struct Reads {
    link: Arc<Link>,
    /// Whether executors read the tables that they can.
    #[cfg(feature = "cluster")]
    is_on_cluster: bool,
    streamed: Semaphore,
    whole: Semaphore,
}

impl Reads {
    pub fn new(link: &Arc<Link>) -> Self {
        Self {
            link: link.clone(),
            #[cfg(feature = "cluster")]
            is_on_cluster: false,
            streamed: Semaphore::new(2 * threads()),
            whole: Semaphore::new(1),
        }
    }

    #[cfg(feature = "cluster")]
    pub fn on_cluster(link: &Arc<Link>) -> Self {
        Self { is_on_cluster: true, ..Self::new(link) }
    }

    /// Sends the rows of some tasks, for as long as they are wanted. Each request costs several
    /// switches of threads, so one serves for all the tasks that can be streamed.
    async fn read(
        &self,
        scan: ScanId,
        tasks: &[usize],
        schema: &SchemaRef,
        rows: &Sender<Result<RecordBatch>>,
    ) -> Result<()> {
        for (done, &task) in tasks.iter().enumerate() {
            if let Ok(_place) = self.streamed.try_acquire() {
                let tasks = tasks[done..].to_vec();
                let mut parts = self.link.request(Request::Read { scan, tasks })?;
                while let Some(batch) = parts.next_batch().await?
                    && rows.send(Ok(expanded(&batch, schema)?)).await.is_ok()
                {}
                return Ok(());
            }
            let place = self.whole.acquire().await;
            let request = Request::Read { scan, tasks: vec![task] };
            let batches = self.link.request(request)?.all_batches().await?;
            drop(place);
            for batch in batches {
                if rows.send(Ok(expanded(&batch, schema)?)).await.is_err() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

pub(super) struct Provider {
    pub table: &'static dyn Table,
    pub reads: Arc<Reads>,
}

impl fmt::Debug for Provider {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.table.name())
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let all = || (0..self.schema().fields().len()).collect();
        let columns = projection.cloned().unwrap_or_else(all);
        let keys = session.config().get_extension::<AttributeKeys>().map(|keys| keys.0.clone());
        let opened = self.open(columns.clone(), Selection::of(filters, keys)).await?;
        let schema = Arc::new(self.schema().project(&columns)?);
        if opened.is_list {
            let request = Request::Read { scan: opened.scan, tasks: vec![0] };
            let batches = self.reads.link.request(request)?.all_batches().await?;
            return Ok(MemorySourceConfig::try_new_exec(&[batches], schema, None)?);
        }
        let partitions = session.config().target_partitions();
        #[cfg(feature = "cluster")]
        if self.reads.is_on_cluster && opened.can_be_shared {
            let request = Request::Share { scan: opened.scan, partitions };
            let shares = self.reads.link.request(request)?.all_batches().await?;
            return crate::sql::cluster::read_on_executors(self.table.name(), columns, shares);
        }
        let step = opened.tasks.clamp(1, partitions);
        let partition = |first| {
            let (schema, reads) = (schema.clone(), self.reads.clone());
            Arc::new(Partition { schema, reads, opened, first, step }) as _
        };
        let partitions = (0..step).map(partition).collect();
        let start_time = col("start_time", &schema).ok().filter(|_| opened.is_newest_first);
        let order = LexOrdering::new(start_time.map(|it| PhysicalSortExpr::new_default(it).desc()));
        Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, order, false, None)?))
    }
}

impl Provider {
    async fn open(&self, columns: Vec<usize>, selection: Selection) -> Result<Opened> {
        let request = Request::Open { table: self.table.name().into(), columns, selection };
        let json = self.reads.link.request(request)?.next_part().await?.unwrap_or_default();
        serde_json::from_slice(&json).map_err(|cause| internal_datafusion_err!("{cause}"))
    }
}

impl From<crate::Error> for DataFusionError {
    fn from(cause: crate::Error) -> Self {
        Self::External(cause.into())
    }
}

/// Every `step`th task of a scan, from `first` on.
#[derive(Clone, Debug)]
struct Partition {
    schema: SchemaRef,
    reads: Arc<Reads>,
    opened: Opened,
    first: usize,
    step: usize,
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.schema.clone(), 1);
        let Self { reads, opened: Opened { scan, tasks, .. }, first, step, schema } = self.clone();
        let rows = stream.tx();
        let tasks = Vec::from_iter((first..tasks).step_by(step));
        stream.spawn(async move { reads.read(scan, &tasks, &schema, &rows).await });
        stream.build()
    }
}
