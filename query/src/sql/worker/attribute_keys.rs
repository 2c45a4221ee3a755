//! Finds which attributes a query looks up, so that the others need not be read.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::sql::attributes::COLUMN;

/// The only keys of the `attributes` column that can change a query's result.
#[derive(Debug)]
pub(super) struct AttributeKeys(pub Vec<String>);

impl AttributeKeys {
    /// Nothing, if the query uses the column in any other way. The plan must not be optimised yet,
    /// since only then does it name every column that it passes on.
    pub fn of(plan: &LogicalPlan) -> Result<Option<Self>> {
        let (mut keys, mut uses) = (Vec::new(), 0);
        let mut visit = |expression: &Expr| {
            keys.extend(key_looked_up(expression).map(str::to_owned));
            uses += usize::from(is_attributes(expression));
            Ok(TreeNodeRecursion::Continue)
        };
        plan.apply_with_subqueries(|node| node.apply_expressions(|root| root.apply(&mut visit)))?;
        let is_returned = plan.schema().has_column_with_unqualified_name(COLUMN);
        let are_all_lookups = uses == keys.len() && !is_returned;
        keys.sort();
        keys.dedup();
        Ok(are_all_lookups.then_some(Self(keys)))
    }
}

fn is_attributes(expression: &Expr) -> bool {
    matches!(expression, Expr::Column(it) | Expr::OuterReferenceColumn(_, it) if it.name == COLUMN)
}

/// The key in `attributes->>'key'`, or in a call of any other of the JSON functions.
fn key_looked_up(expression: &Expr) -> Option<&str> {
    let Expr::ScalarFunction(call) = expression else { return None };
    let [object, key, ..] = &call.args[..] else { return None };
    let key = key.as_literal()?.try_as_str()??;
    // `#>` takes a whole path, written in braces.
    (call.name().starts_with("json_") && is_attributes(object) && !key.starts_with('{'))
        .then_some(key)
}
