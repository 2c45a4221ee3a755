//! Makes `attributes->'key'` behave as people expect.
//!
//! Its type is a union with one arm for integers and another for floats, and DataFusion's casts take
//! one arm and drop the other. An attribute often has both: JavaScript sends 1.0 as an integer.

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions::expr_fn::{btrim, coalesce};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, TryCast, lit, try_cast};
use datafusion_functions_json::JSON_UNION_DATA_TYPE;
use datafusion_functions_json::functions::json_union_to_text;

use super::planning::refusal;

/// A float holds every integer up to this.
const MAX_EXACT_INTEGER: u64 = 1 << f64::MANTISSA_DIGITS;

/// Reads a JSON value from either arm wherever it is used as a number. It must be registered before
/// the JSON functions, whose own rewrite would take the casts first.
#[derive(Debug)]
pub(super) struct JsonNumbers;

impl FunctionRewrite for JsonNumbers {
    fn name(&self) -> &str {
        "JsonNumbers"
    }

    fn rewrite(
        &self,
        expression: Expr,
        schema: &DFSchema,
        _: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        let to = match &expression {
            Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. })
                if field.data_type().is_numeric() =>
            {
                if field.data_type().is_integer() {
                    as_integer
                } else {
                    as_float
                }
            }
            Expr::BinaryExpr(_) | Expr::Between(_) | Expr::InList(_) => {
                let is_number = |it: &Expr| it.get_type(schema).is_ok_and(|it| it.is_numeric());
                match any_operand(&expression, is_number)? {
                    false => return Ok(Transformed::no(expression)),
                    true if any_operand(&expression, is_long_integer)? => as_integer,
                    true => as_float,
                }
            }
            _ => return Ok(Transformed::no(expression)),
        };
        expression.map_children(|operand| match is_json_value(&operand, schema) {
            true => Ok(Transformed::yes(to(operand))),
            false => Ok(Transformed::no(operand)),
        })
    }
}

/// Refuses what is left in an optimised plan that would treat the two arms apart.
pub(super) fn refuse_unclear_uses(plan: &LogicalPlan) -> Result<()> {
    let check = |node: &LogicalPlan| {
        let schema = merge_schema(&node.inputs());
        let is_json = |it: &Expr| is_json_value(it, &schema);
        let is_unclear = |expression: &Expr| match expression {
            Expr::Cast(Cast { expr, field }) => field.data_type().is_numeric() && is_json(expr),
            Expr::BinaryExpr(it) => it.op.swap() != Some(it.op) && is_json(&it.left),
            Expr::WindowFunction(it) => it.params.order_by.iter().any(|key| is_json(&key.expr)),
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

fn any_operand(expression: &Expr, test: impl Fn(&Expr) -> bool) -> Result<bool> {
    let visit = |it: &Expr| {
        Ok(if test(it) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    Ok(expression.apply_children(visit)? == TreeNodeRecursion::Stop)
}

/// Such a number is an id, which a float would confuse with its neighbours.
fn is_long_integer(expression: &Expr) -> bool {
    matches!(expression.as_literal(), Some(ScalarValue::Int64(Some(it))) if it.unsigned_abs() > MAX_EXACT_INTEGER)
}

/// NULL unless it is a number, or a string that holds one.
fn as_float(value: Expr) -> Expr {
    try_cast(digits(value), DataType::Float64)
}

fn as_integer(value: Expr) -> Expr {
    let readings = [digits(value.clone()), as_float(value)];
    coalesce(readings.map(|it| try_cast(it, DataType::Int64)).into())
}

fn digits(value: Expr) -> Expr {
    btrim(vec![json_union_to_text(value), lit("\"")])
}
