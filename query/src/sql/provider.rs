//! Feeds our tables to DataFusion.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use parking_lot::Mutex;
use swarm_index::View;
use swarm_model::time::Nanos;
use swarm_stitcher::Tree;

use super::column::{Column, Row, TableInfo};
use super::scan::Scan;
use super::selection::Selection;
use crate::{Detail, Reader, Result, load};

/// What one query reads. All its tables see the same moment.
pub(super) struct Source {
    pub reader: Reader,
    pub view: Mutex<View>,
    pub now: Nanos,
}

/// One partition's share of a scan.
#[derive(Clone)]
pub(super) struct Request {
    columns: Vec<usize>,
    selection: Selection,
    partition: usize,
    partitions: usize,
    /// Prepared by the first partition to run.
    scan: Arc<Mutex<Option<Arc<Scan>>>>,
}

/// Takes columns and their length, and says whether more are wanted.
pub(super) type Emit<'a> = &'a mut dyn FnMut(Vec<ArrayRef>, usize) -> bool;

pub(super) trait Table: Send + Sync {
    fn name(&self) -> &'static str;
    fn info(&self) -> TableInfo;
    fn schema(&self) -> SchemaRef;
    /// Whether the work can be shared between partitions.
    fn is_parallel(&self, _request: &Request) -> bool {
        false
    }
    fn read(&self, source: &Source, request: &Request, emit: Emit<'_>) -> Result<()>;
}

/// A table whose rows are parts of trees.
pub(super) struct TreeTable {
    pub name: &'static str,
    pub row: &'static str,
    pub columns: Vec<Column<Tree>>,
    /// How much of a tree must be read to list its rows.
    pub detail: Detail,
    pub rows: fn(&Tree) -> Vec<usize>,
    pub shortcut: Shortcut,
}

/// Which stored records a table's rows are, if they can be read without trees.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shortcut {
    None,
    /// Those in no tree too.
    EverySpan,
    ModelCalls,
}

/// A table that is small enough to list whole, from an instant on.
pub(super) struct ListTable<T> {
    pub name: &'static str,
    pub row: &'static str,
    pub columns: Vec<Column<Vec<T>>>,
    pub list: fn(&Source, Nanos) -> Result<Vec<T>>,
}

macro_rules! described_by_columns {
    () => {
        fn name(&self) -> &'static str {
            self.name
        }

        fn info(&self) -> TableInfo {
            TableInfo {
                name: self.name.into(),
                row: self.row.into(),
                columns: self.columns.iter().map(Column::info).collect(),
            }
        }

        fn schema(&self) -> SchemaRef {
            let fields = self
                .columns
                .iter()
                .map(|column| Field::new(column.name, column.read(&[]).data_type().clone(), true));
            Arc::new(Schema::new(Vec::from_iter(fields)))
        }
    };
}

impl<T> Table for ListTable<T> {
    described_by_columns!();

    fn read(&self, source: &Source, request: &Request, emit: Emit<'_>) -> Result<()> {
        let list = (self.list)(source, request.selection.period.start)?;
        request.emit(&self.columns, (0..list.len()).map(|at| (&list, at)), emit);
        Ok(())
    }
}

impl Table for TreeTable {
    described_by_columns!();

    fn is_parallel(&self, request: &Request) -> bool {
        self.shortcut != Shortcut::None
            && self.detail_for(request) == Detail::Heads
            && !request.selection.is_narrow()
    }

    fn read(&self, source: &Source, request: &Request, emit: Emit<'_>) -> Result<()> {
        if self.is_parallel(request) {
            return self.read_from_store(source, request, emit);
        }
        let detail = self.detail_for(request);
        let with_denials = self.shortcut == Shortcut::EverySpan;
        let roots = request.selection.roots(&source.view.lock(), with_denials)?;
        for roots in load::batches(&roots, detail) {
            let mut trees = load(&source.view.lock(), roots, detail)?;
            trees.retain(|tree| with_denials || tree.turns[0].form != swarm_stitcher::Form::Denial);
            let rows = trees
                .iter()
                .flat_map(|tree| (self.rows)(tree).into_iter().map(move |at| (tree, at)));
            if !request.emit(&self.columns, rows, emit) {
                break;
            }
        }
        Ok(())
    }
}

impl TreeTable {
    fn detail_for(&self, request: &Request) -> Detail {
        request
            .columns
            .iter()
            .map(|column| self.columns[*column].detail)
            .fold(self.detail, Detail::max)
    }

    fn read_from_store(&self, source: &Source, request: &Request, emit: Emit<'_>) -> Result<()> {
        let scan = match &mut *request.scan.lock() {
            Some(begun) => begun.clone(),
            empty => {
                let scan = Scan::new(
                    &source.view.lock(),
                    &request.selection,
                    self.shortcut == Shortcut::ModelCalls,
                )?;
                empty.insert(Arc::new(scan)).clone()
            }
        };
        let names = Vec::from_iter(request.columns.iter().map(|column| self.columns[*column].name));
        scan.read(&names, (request.partition, request.partitions), emit)
    }
}

impl Request {
    fn emit<'a, H: 'a>(
        &self,
        columns: &[Column<H>],
        rows: impl Iterator<Item = Row<'a, H>>,
        emit: Emit<'_>,
    ) -> bool {
        let rows = Vec::from_iter(rows);
        // Few enough that a column of whole prompts fits Arrow's 2 GiB.
        let has_bodies = self.columns.iter().any(|column| columns[*column].detail == Detail::Whole);
        let mut batches = rows.chunks(if has_bodies { 128 } else { 8192 });
        batches.all(|rows| {
            emit(
                self.columns.iter().map(|column| columns[*column].read(rows)).collect(),
                rows.len(),
            )
        })
    }
}

#[derive(Clone)]
pub(super) struct Provider {
    table: &'static dyn Table,
    source: Arc<Source>,
}

impl Provider {
    pub fn new(table: &'static dyn Table, source: Arc<Source>) -> Self {
        Self { table, source }
    }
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
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let all = self.schema();
        let columns = projection.cloned().unwrap_or_else(|| (0..all.fields().len()).collect());
        let schema = Arc::new(all.project(&columns)?);
        let mut request = Request {
            columns,
            selection: Selection::of(filters),
            partition: 0,
            partitions: 1,
            scan: Arc::default(),
        };
        if self.table.is_parallel(&request) {
            request.partitions = session.config().target_partitions();
        }
        let partitions = (0..request.partitions).map(|partition| {
            let request = Request { partition, ..request.clone() };
            Arc::new(Partition { provider: self.clone(), schema: schema.clone(), request }) as _
        });
        Ok(Arc::new(StreamingTableExec::try_new(
            schema.clone(),
            partitions.collect(),
            None,
            [],
            false,
            limit,
        )?))
    }
}

#[derive(Clone)]
struct Partition {
    provider: Provider,
    schema: SchemaRef,
    request: Request,
}

impl fmt::Debug for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.provider.fmt(formatter)
    }
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.schema.clone(), 2);
        let (Self { provider, schema, request }, sender) = (self.clone(), stream.tx());
        stream.spawn_blocking(move || {
            let mut emit = |columns, rows| {
                let options = RecordBatchOptions::new().with_row_count(Some(rows));
                let batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options);
                sender.blocking_send(batch.map_err(Into::into)).is_ok()
            };
            provider
                .table
                .read(&provider.source, &request, &mut emit)
                .map_err(|cause| DataFusionError::External(cause.into()))
        });
        stream.build()
    }
}
