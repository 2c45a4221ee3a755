//! Makes `attributes->'key'` behave as people expect.
//!
//! Its type is a union with one arm for integers and another for floats, and DataFusion's casts take
//! one arm and drop the other. An attribute often has both: JavaScript sends 1.0 as an integer.

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions::expr_fn::coalesce;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Cast, Expr, ExprSchemable, LogicalPlan, Operator, TryCast, WindowFunctionDefinition, cast,
    try_cast,
};
use datafusion_functions_json::JSON_UNION_DATA_TYPE;
use datafusion_functions_json::functions::json_union_to_text;

use super::planning::refusal;

/// A float holds every integer up to this.
const MAX_EXACT_INTEGER: u64 = 1 << f64::MANTISSA_DIGITS;

/// Reads a JSON value from whichever arm it is in, wherever it is used as a number or as text. It must
/// be registered before the JSON functions, whose own rewrite would take the casts first.
#[derive(Debug)]
pub(super) struct JsonValues;

/// Makes an expression that gives a JSON value as some plain type.
type Reading = fn(Expr) -> Expr;

impl FunctionRewrite for JsonValues {
    fn name(&self) -> &str {
        "JsonValues"
    }

    fn rewrite(
        &self,
        expression: Expr,
        schema: &DFSchema,
        _: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        let reading = match &expression {
            Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) => {
                reading_as(field.data_type())
            }
            Expr::BinaryExpr(it) => reading_beside(&[&it.left, &it.right], schema),
            Expr::Between(it) => reading_beside(&[&it.expr, &it.low, &it.high], schema),
            Expr::InList(it) => {
                reading_beside(&Vec::from_iter(it.list.iter().chain([&*it.expr])), schema)
            }
            _ => None,
        };
        let Some(read) = reading else { return Ok(Transformed::no(expression)) };
        expression.map_children(|operand| match is_json_value(&operand, schema) {
            true => Ok(Transformed::yes(read(operand))),
            false => Ok(Transformed::no(operand)),
        })
    }
}

fn reading_as(wanted: &DataType) -> Option<Reading> {
    if wanted.is_integer() {
        Some(as_integer)
    } else if wanted.is_numeric() {
        Some(as_float)
    } else {
        wanted.is_string().then_some(as_text)
    }
}

/// How to read a JSON value among some operands.
fn reading_beside(operands: &[&Expr], schema: &DFSchema) -> Option<Reading> {
    let has = |test: fn(&DataType) -> bool| {
        operands.iter().any(|it| it.get_type(schema).is_ok_and(|it| test(&it)))
    };
    let mut literals = operands.iter().filter_map(|it| it.as_literal());
    if literals.any(is_long_integer) && !has(DataType::is_floating) {
        Some(as_integer)
    } else if has(DataType::is_numeric) {
        Some(as_float)
    } else {
        has(DataType::is_string).then_some(as_text)
    }
}

/// Refuses what is left in an optimised plan that would treat the two arms apart.
pub(super) fn refuse_unclear_uses(plan: &LogicalPlan) -> Result<()> {
    let check = |node: &LogicalPlan| {
        let schema = merge_schema(&node.inputs());
        let is_json = |it: &Expr| is_json_value(it, &schema);
        let is_unclear = |expression: &Expr| match expression {
            Expr::Cast(Cast { expr, field }) => field.data_type().is_numeric() && is_json(expr),
            Expr::BinaryExpr(it) => !is_equality(it.op) && is_json(&it.left),
            Expr::WindowFunction(it) => {
                let is_aggregate = matches!(it.fun, WindowFunctionDefinition::AggregateUDF(_));
                is_aggregate && it.fun.name() != "count" && it.params.args.iter().any(is_json)
                    || it.params.order_by.iter().any(|key| is_json(&key.expr))
            }
            Expr::AggregateFunction(it) => {
                it.func.name() != "count" && it.params.args.iter().any(is_json)
                    || it.params.order_by.iter().any(|key| is_json(&key.expr))
            }
            _ => false,
        };
        let mut is_refused = false;
        node.apply_expressions(|root| {
            is_refused |= matches!(node, LogicalPlan::Sort(_)) && is_json(root);
            is_refused |= root.exists(|it| Ok(is_unclear(it)))?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        if is_refused {
            let hint =
                "write (attributes->'key')::float for a number, or attributes->>'key' for text";
            return Err(refusal(
                "the query does not say whether a JSON value is a number or text",
                hint,
            ));
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(check).map(drop)
}

pub(super) fn is_json_value(expression: &Expr, schema: &DFSchema) -> bool {
    expression.get_type(schema).is_ok_and(|it| it == *JSON_UNION_DATA_TYPE)
}

fn is_equality(operator: Operator) -> bool {
    use Operator::{Eq, IsDistinctFrom, IsNotDistinctFrom, NotEq};
    matches!(operator, Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// Such a number is an id, which a float would confuse with its neighbours.
fn is_long_integer(literal: &ScalarValue) -> bool {
    matches!(literal, ScalarValue::Int64(Some(it)) if it.unsigned_abs() > MAX_EXACT_INTEGER)
}

/// NULL unless it is a number, or a string that holds one.
fn as_float(value: Expr) -> Expr {
    try_cast(as_text(value), DataType::Float64)
}

fn as_integer(value: Expr) -> Expr {
    let readings = [as_text(value.clone()), as_float(value)];
    coalesce(readings.map(|it| try_cast(it, DataType::Int64)).into())
}

/// What `->>` would give. A cast to text takes the arm for strings.
fn as_text(value: Expr) -> Expr {
    coalesce(vec![cast(value.clone(), DataType::Utf8), json_union_to_text(value)])
}
