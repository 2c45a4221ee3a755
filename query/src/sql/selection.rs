//! What a query's filters say about which trees need reading. DataFusion still applies them all, so
//! to read too much is only slow.

use std::ops::Range;

use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_index::View;
use swarm_model::SpanId;
use swarm_model::time::{LATEST, Nanos};
use swarm_stitcher::TurnId;
use swarm_store::SoughtValues;
use swarm_store::rows::DICTIONARY_COLUMNS;

use super::attributes;
use crate::{Result, find};

/// A column is compared once with each, so a longer list is left to DataFusion.
const MAX_FILTER_VALUES: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Selection {
    /// Bounds `start_time` or `time`.
    pub period: Range<Nanos>,
    /// An id column, and the only values that it may have.
    ids: Option<(IdKind, Vec<String>)>,
    /// Columns of few distinct texts, each with the only values that it may have.
    pub column_filters: Vec<(String, Vec<String>)>,
    /// The only keys of `attributes` that the query looks up, if it uses that column in no other way.
    pub attribute_keys: Option<Vec<String>>,
    /// The only values that some attribute may have.
    pub attribute_values: Option<SoughtValues>,
}

/// The cheapest to look up first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum IdKind {
    Turn,
    Trace,
    Span,
}

impl IdKind {
    fn of(column: &Expr) -> Option<Self> {
        match column.try_as_col()?.name() {
            "tree_id" | "turn_id" | "from_turn_id" | "to_turn_id" => Some(Self::Turn),
            "trace_id" => Some(Self::Trace),
            "span_id" => Some(Self::Span),
            _ => None,
        }
    }
}

impl Selection {
    pub fn of(filters: &[Expr], attribute_keys: Option<Vec<String>>) -> Self {
        let mut period = 0..LATEST + 1;
        for (operator, instant) in filters.iter().filter_map(time_bound) {
            if matches!(operator, Operator::Gt | Operator::GtEq | Operator::Eq) {
                period.start = period.start.max(instant);
            }
            if matches!(operator, Operator::Lt | Operator::LtEq | Operator::Eq) {
                period.end = period.end.min(instant.saturating_add(1));
            }
        }
        let lists = || filters.iter().filter_map(only_values);
        let ids = lists().filter_map(|(subject, ids)| Some((IdKind::of(subject)?, ids))).min();
        let attribute_values = lists()
            .filter(|(subject, _)| is_attribute_text(subject))
            .find_map(|(_, values)| SoughtValues::new(values));
        let filters = lists().filter(|(_, values)| values.len() <= MAX_FILTER_VALUES).filter_map(
            |(subject, values)| {
                let name = subject.try_as_col()?.name();
                DICTIONARY_COLUMNS.contains(&name).then(|| (name.to_owned(), values))
            },
        );
        Self { period, ids, column_filters: filters.collect(), attribute_keys, attribute_values }
    }

    /// Whether few enough trees are selected that reading them beats a scan.
    pub fn is_narrow(&self) -> bool {
        self.ids.is_some()
    }

    /// The only values that `span_id` may have, if that is the id that is filtered.
    pub fn span_ids(&self) -> Option<Vec<SpanId>> {
        let (_, ids) = self.ids.as_ref().filter(|(kind, _)| *kind == IdKind::Span)?;
        Some(ids.iter().filter_map(|id| id.parse().ok()).collect())
    }

    pub fn roots(&self, view: &View, with_plumbing: bool) -> Result<Vec<TurnId>> {
        let Some((kind, ids)) = &self.ids else {
            return Ok(view.trees_active(self.period.clone(), with_plumbing)?);
        };
        let short_ids = Vec::from_iter(ids.iter().filter_map(|id| id.parse().ok()));
        let mut roots = Vec::new();
        match kind {
            IdKind::Turn => {
                for id in short_ids {
                    roots.extend(view.turn(id)?.map(|stored| stored.tree_id));
                }
            }
            IdKind::Trace => {
                for id in ids.iter().filter_map(|id| id.parse().ok()) {
                    roots.extend(view.turns_of_trace(id)?.iter().map(|stored| stored.tree_id));
                }
            }
            IdKind::Span => {
                for part in view.snapshot().parts() {
                    roots.extend(find::trees_of_records(
                        view,
                        &find::records_with(part, "span_id", &short_ids)?,
                    )?);
                }
            }
        }
        Ok(roots.into_iter().unique().collect())
    }
}

fn time_bound(filter: &Expr) -> Option<(Operator, Nanos)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return None };
    let is_start = matches!(left.try_as_col()?.name(), "start_time" | "time");
    match right.as_literal()? {
        ScalarValue::TimestampNanosecond(Some(instant), _) if is_start => Some((*op, *instant)),
        _ => None,
    }
}

/// What a filter compares with texts, and the only texts that it lets pass.
fn only_values(filter: &Expr) -> Option<(&Expr, Vec<String>)> {
    let (subject, values) = match filter {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            (left, std::slice::from_ref(&**right))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            let ((subject, left), (other, right)) = (only_values(left)?, only_values(right)?);
            let are_ids_alike = IdKind::of(subject).is_some_and(|it| Some(it) == IdKind::of(other));
            return (subject == other || are_ids_alike).then(|| (subject, [left, right].concat()));
        }
        Expr::InList(list) if !list.negated => (&list.expr, &list.list[..]),
        _ => return None,
    };
    let texts = values.iter().map(|value| Some(value.as_literal()?.try_as_str()??.to_owned()));
    Some((subject, texts.collect::<Option<_>>()?))
}

/// Whether this is `attributes->>'key'`.
fn is_attribute_text(expression: &Expr) -> bool {
    let Expr::ScalarFunction(call) = expression.clone().unalias() else { return false };
    let column = call.args.first().and_then(Expr::try_as_col);
    call.name() == "json_as_text" && column.is_some_and(|it| it.name == attributes::COLUMN)
}
