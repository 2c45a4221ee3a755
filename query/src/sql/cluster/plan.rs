//! Our one step in a distributed plan, and how it travels.

use std::fmt;
use std::sync::Arc;

use arrow::array::AsArray;
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use datafusion_proto::physical_plan::{
    ComposedPhysicalExtensionCodec, PhysicalExtensionCodec, PhysicalProtoConverterExtension,
};
use futures::TryStreamExt;
use itertools::Itertools;
use swarm_bucket::Bucket;

use super::share;
use crate::sql::tables::OF_TREES;
use crate::sql::work::Projection;

type Plan = Arc<dyn ExecutionPlan>;

/// Another version may mean something else by a table or a column.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Gives the rows of the shares that its input lists.
pub(super) struct ReadShares {
    projection: Projection,
    shares: Plan,
    /// Only an executor has a bucket. It comes from the executor's settings and not from the plan,
    /// so that a query cannot make it read another.
    bucket: Option<Bucket>,
    properties: Arc<PlanProperties>,
}

impl ReadShares {
    pub fn new(projection: Projection, shares: Plan, bucket: Option<Bucket>) -> Self {
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(projection.schema.clone()),
            Partitioning::UnknownPartitioning(shares.properties().partitioning.partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        Self { projection, shares, bucket, properties }
    }
}

impl ExecutionPlan for ReadShares {
    fn name(&self) -> &str {
        "ReadShares"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.shares]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(self.projection.clone(), only(&children)?, self.bucket.clone())))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let Some(bucket) = self.bucket.clone() else {
            return exec_err!("only executors read shares");
        };
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.schema(), 2);
        let (projection, rows) = (self.projection.clone(), stream.tx());
        let mut shares = self.shares.execute(partition, context)?;
        stream.spawn(async move {
            while let Some(batch) = shares.try_next().await? {
                for packed in batch.column(0).as_binary::<i32>().iter().flatten() {
                    share::read(packed, projection.clone(), &bucket, rows.clone()).await?;
                }
            }
            Ok(())
        });
        Ok(stream.build())
    }
}

impl fmt::Debug for ReadShares {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "ReadShares: {}", self.projection.table.name)
    }
}

impl DisplayAs for ReadShares {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

pub(super) fn codec(bucket: Option<Bucket>) -> Arc<dyn PhysicalExtensionCodec> {
    let theirs = Arc::new(BallistaPhysicalExtensionCodec::default());
    Arc::new(ComposedPhysicalExtensionCodec::new(vec![theirs, Arc::new(Codec(bucket))]))
}

/// Writes the step as words: the version, the table, and its columns.
#[derive(Debug)]
struct Codec(Option<Bucket>);

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        step: Plan,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(ReadShares { projection, .. }) = step.downcast_ref() else {
            return exec_err!("its plan has a {}, which cannot be sent", step.name());
        };
        let mut words = [VERSION, projection.table.name].into_iter().chain(projection.names());
        bytes.extend(words.join(" ").bytes());
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let read = || {
            let mut words = str::from_utf8(bytes).ok()?.split(' ');
            let name = words.next().filter(|version| *version == VERSION).and(words.next())?;
            let table = OF_TREES.iter().find(|table| table.name == name)?;
            let position = |name| table.columns.iter().position(|column| column.name == name);
            Some(Projection::new(table, words.map(position).collect::<Option<_>>()?))
        };
        let projection =
            read().ok_or_else(|| exec_datafusion_err!("it runs another version of swarm"))?;
        Ok(Arc::new(ReadShares::new(projection, only(inputs)?, self.0.clone())))
    }
}

fn only(inputs: &[Plan]) -> Result<Plan> {
    inputs.iter().exactly_one().cloned().or_else(|_| exec_err!("ReadShares takes one input"))
}
