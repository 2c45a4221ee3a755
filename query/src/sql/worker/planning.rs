//! From a query's text to a stream of its rows, and from DataFusion's errors to ours.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{FunctionRegistry, SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use datafusion_functions_json::functions::json_union_to_text;
use itertools::Itertools;
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::text::clip;

use super::attribute_keys::AttributeKeys;
use super::json_values::{JsonValues, is_json_value, refuse_unclear_uses};
use super::provider::{Provider, Reads};
use super::{Link, threads};
use crate::sql::protocol::Query;
use crate::sql::work::Projection;
use crate::sql::{Engine, out_of_memory, tables};
use crate::{Detail, Error};

/// A message may quote the whole query.
const MAX_MESSAGE_BYTES: usize = 4000;
/// A query that reads bodies has one row in each batch for so much of its memory.
const MEMORY_FOR_A_BULKY_ROW: usize = 32 << 20;

pub(super) async fn execute(query: &Query, link: &Arc<Link>) -> Result<SendableRecordBatchStream> {
    match &query.engine {
        Engine::Local => {
            let config = in_our_dialect(SessionConfig::new()).with_target_partitions(threads());
            let context = SessionContext::new_with_config_rt(config, limited_runtime(query)?);
            let (state, plan) = plan(context, query, Reads::new(link)).await?;
            execute_stream(plan, state.task_ctx())
        }
        #[cfg(feature = "cluster")]
        Engine::Cluster(scheduler) => crate::sql::cluster::submit(scheduler, query, link).await,
        #[cfg(not(feature = "cluster"))]
        Engine::Cluster(_) => {
            Err(refusal("this swarm cannot use a cluster", "build it with `--features cluster`"))
        }
    }
}

pub(in crate::sql) fn limited_runtime(query: &Query) -> Result<Arc<RuntimeEnv>> {
    // Spilling would write trace text outside the store.
    let no_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let builder = RuntimeEnvBuilder::new().with_memory_limit(query.memory_bytes, 1.0);
    builder.with_disk_manager_builder(no_disk).build_arc()
}

pub(in crate::sql) fn in_our_dialect(config: SessionConfig) -> SessionConfig {
    // In this one, `a->>'k' = 'v'` binds as people expect.
    config.with_information_schema(true).set_str("datafusion.sql_parser.dialect", "postgresql")
}

/// Returns the plan, and the state to run it in.
pub(in crate::sql) async fn plan(
    mut context: SessionContext,
    query: &Query,
    reads: Reads,
) -> Result<(SessionState, Arc<dyn ExecutionPlan>)> {
    context.register_function_rewrite(Arc::new(JsonValues))?;
    datafusion_functions_json::register_all(&mut context)?;
    let reads = Arc::new(reads);
    for table in tables::all() {
        context.register_table(table.name(), Arc::new(Provider { table, reads: reads.clone() }))?;
    }
    refuse_multiset_operators(&query.text)?;
    let read_only =
        SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    let (mut state, plan) = context.sql_with_options(&query.text, read_only).await?.into_parts();
    refuse_similar_to(&plan)?;
    if let Some(keys) = AttributeKeys::of(&plan)? {
        state.config_mut().set_extension(Arc::new(keys));
    }
    let plan = state.optimize(&with_writable_columns(plan)?)?;
    refuse_unclear_uses(&plan)?;
    // Operators gather rows into batches of 8,192 however large they are, and a prompt can be 1 MB.
    if reads_bodies(&plan)? {
        let rows = (query.memory_bytes / MEMORY_FOR_A_BULKY_ROW).clamp(2, 128);
        // Dealing batches out to threads queues them without limit for a thread that lags.
        let config = state.config().clone().with_batch_size(rows);
        *state.config_mut() = config.with_round_robin_repartition(false);
    }
    let plan = state.query_planner().create_physical_plan(&plan, &state).await?;
    Ok((state, plan))
}

/// No format can write a JSON value as it is held, so one becomes its text. Columns of one name get
/// their tables' names too, since a reader of JSON would keep only the last.
fn with_writable_columns(plan: LogicalPlan) -> Result<LogicalPlan> {
    let schema = plan.schema().clone();
    let uses = schema.fields().iter().map(|field| field.name()).counts();
    let writable = |column: Column| {
        let name = if uses[&column.name] > 1 { column.flat_name() } else { column.name.clone() };
        match Expr::Column(column) {
            value if is_json_value(&value, &schema) => json_union_to_text(value).alias(name),
            Expr::Column(column) if column.name == name => Expr::Column(column),
            other => other.alias(name),
        }
    };
    let columns = Vec::from_iter(schema.columns().into_iter().map(writable));
    match columns.iter().all(|it| matches!(it, Expr::Column(_))) {
        true => Ok(plan),
        false => LogicalPlanBuilder::new(plan).project(columns)?.build(),
    }
}

fn reads_bodies(plan: &LogicalPlan) -> Result<bool> {
    let is_bulky = |scan: &TableScan| {
        let table = tables::OF_TREES.iter().find(|table| table.name == scan.table_name.table());
        table.is_some_and(|table| {
            let all = || (0..table.columns.len()).collect();
            Projection::new(table, scan.projection.clone().unwrap_or_else(all)).detail()
                == Detail::Whole
        })
    };
    let search = plan.apply_with_subqueries(|node| match node {
        LogicalPlan::TableScan(scan) if is_bulky(scan) => Ok(TreeNodeRecursion::Stop),
        _ => Ok(TreeNodeRecursion::Continue),
    });
    Ok(search? == TreeNodeRecursion::Stop)
}

/// DataFusion plans these as joins that do not count duplicates, and so gives wrong rows. The plan
/// keeps no trace of them, so they are looked for in the text.
fn refuse_multiset_operators(query: &str) -> Result<()> {
    // The parser reports a query that cannot be cut into tokens.
    let tokens = Tokenizer::new(&PostgreSqlDialect {}, query).tokenize().unwrap_or_default();
    let keywords = tokens.iter().filter_map(|token| match token {
        Token::Whitespace(_) => None,
        Token::Word(word) => Some(word.keyword),
        _ => Some(Keyword::NoKeyword),
    });
    let is_multiset = |pair| {
        matches!(pair, (Keyword::INTERSECT | Keyword::EXCEPT | Keyword::MINUS, Keyword::ALL))
    };
    if keywords.tuple_windows().any(is_multiset) {
        let hint = "leave out ALL, or number the duplicates with row_number() on both sides";
        return Err(refusal("INTERSECT ALL and EXCEPT ALL are not supported", hint));
    }
    Ok(())
}

/// DataFusion takes its pattern for a regular expression, and so gives wrong rows.
fn refuse_similar_to(plan: &LogicalPlan) -> Result<()> {
    let check = |expression: &Expr| match expression {
        Expr::SimilarTo(_) => {
            Err(refusal("SIMILAR TO is not supported", "use LIKE, or ~ for a regular expression"))
        }
        _ => Ok(TreeNodeRecursion::Continue),
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|root| root.apply(check))).map(drop)
}

pub(super) fn refusal(cause: &str, hint: &str) -> DataFusionError {
    Error::from(Problem::input(cause).hint(hint)).into()
}

pub(super) fn explain(error: DataFusionError) -> Problem {
    let is_write = |cause: &str| {
        let kinds = ["DDL", "DML", "Statement"];
        kinds.iter().any(|kind| cause.starts_with(&format!("{kind} not supported: ")))
    };
    let root = error.find_root();
    let problem = match root {
        DataFusionError::External(cause) if let Some(ours) = cause.downcast_ref::<Error>() => {
            Problem::of(ours)
        }
        DataFusionError::ResourcesExhausted(_) => out_of_memory(),
        DataFusionError::Plan(cause) if is_write(cause) => Problem::input("SQL here is read-only"),
        DataFusionError::Plan(cause)
            if cause.starts_with("table ") && cause.ends_with("not found") =>
        {
            let names = tables::all().map(|table| table.name()).join(", ");
            Problem::input(cause.replace("datafusion.public.", ""))
                .hint(format!("the tables are {names}"))
        }
        DataFusionError::SQL(cause, _) => Problem::input(cause),
        DataFusionError::Internal(_) | DataFusionError::IoError(_) => {
            Problem::new(ErrorKind::Internal, root.message())
        }
        _ => Problem::input(root.message()),
    };
    Problem { cause: clip(&problem.cause, MAX_MESSAGE_BYTES).into(), ..problem }
}
