//! Feeds our tables to DataFusion.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use tokio::task::block_in_place;

use super::selection::Selection;
use super::table::{Rows, Source, Table};
use super::work::Work;

/// Makes the plan that does some work, in about so many partitions.
pub(super) type Arrange = fn(Work, &Arc<Source>, usize) -> Result<Arc<dyn ExecutionPlan>>;

pub(super) struct Provider {
    pub table: &'static dyn Table,
    pub source: Arc<Source>,
    pub arrange: Arrange,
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
        block_in_place(|| {
            match self.table.rows(&self.source, columns, &Selection::of(filters))? {
                Rows::ToRead(work) => {
                    (self.arrange)(work, &self.source, session.config().target_partitions())
                }
                Rows::Listed(batch) => {
                    let schema = batch.schema();
                    Ok(MemorySourceConfig::try_new_exec(&[vec![batch]], schema, None)? as _)
                }
            }
        })
    }
}

impl From<crate::Error> for DataFusionError {
    fn from(cause: crate::Error) -> Self {
        Self::External(cause.into())
    }
}

/// Does the work in this process.
pub(super) fn on_threads(
    work: Work,
    source: &Arc<Source>,
    partitions: usize,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (schema, step) = (work.projection.schema.clone(), work.tasks().clamp(1, partitions));
    let work = Arc::new(work);
    let partition = |first| {
        Arc::new(Partition { work: work.clone(), source: source.clone(), first, step }) as _
    };
    let partitions = (0..step).map(partition).collect();
    Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, [], false, None)?))
}

/// Every `step`th task, from `first` on.
#[derive(Clone)]
struct Partition {
    work: Arc<Work>,
    source: Arc<Source>,
    first: usize,
    step: usize,
}

impl fmt::Debug for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.work.projection.table.name)
    }
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.work.projection.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.schema().clone(), 2);
        let (Self { work, source, first, step }, sender) = (self.clone(), stream.tx());
        stream.spawn_blocking(move || {
            let (snapshot, rules) = {
                let view = source.view.lock();
                (view.snapshot().clone(), view.rules().clone())
            };
            let mut emit = |batch| sender.blocking_send(Ok(batch)).is_ok();
            for number in (first..work.tasks()).step_by(step) {
                let task = work.task(number, &source.view)?;
                if !work.projection.run(task, &snapshot, &rules, &mut emit)? {
                    break;
                }
            }
            Ok(())
        });
        stream.build()
    }
}
