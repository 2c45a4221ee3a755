//! Splits the reading of a table into tasks. A task carries what it needs from the index, so it can
//! run on any thread, or on any machine that has its segments.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use swarm_index::View;
use swarm_stitcher::{Form, Rules, Tree, TurnId};
use swarm_store::Snapshot;

use super::column::Column;
use super::scan::{Scan, Slice};
use super::selection::Selection;
use super::table::{self, Shortcut, TreeTable};
use crate::load::{self, Skeletons};
use crate::{Detail, Result};

/// Takes a batch, and says whether more are wanted.
pub(super) type Emit<'a> = &'a mut dyn FnMut(RecordBatch) -> bool;

/// Some columns of a table.
#[derive(Clone)]
pub(super) struct Projection {
    pub table: &'static TreeTable,
    positions: Vec<usize>,
    pub schema: SchemaRef,
}

pub(super) struct Work {
    pub projection: Projection,
    way: Way,
}

enum Way {
    Scan(Scan),
    Trees(Vec<TurnId>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    Slice(Slice),
    Trees(Skeletons),
}

impl Work {
    pub fn new(projection: Projection, view: &View, selection: &Selection) -> Result<Self> {
        let shortcut = projection.table.shortcut;
        let can_scan = shortcut != Shortcut::None && projection.detail() == Detail::Heads;
        let way = if can_scan && !selection.is_narrow() {
            Way::Scan(Scan::new(view, &selection.period, shortcut, &projection.names())?)
        } else {
            Way::Trees(selection.roots(view, shortcut == Shortcut::EverySpan)?)
        };
        Ok(Self { projection, way })
    }

    pub fn tasks(&self) -> usize {
        match &self.way {
            Way::Scan(scan) => scan.slices(),
            Way::Trees(roots) => roots.len().div_ceil(self.projection.detail().trees_at_once()),
        }
    }

    pub fn task(&self, number: usize, view: &Mutex<View>) -> Result<Task> {
        match &self.way {
            Way::Scan(scan) => Ok(Task::Slice(scan.slice(number))),
            Way::Trees(roots) => {
                let roots = roots.chunks(self.projection.detail().trees_at_once()).nth(number);
                load::skeletons(&view.lock(), roots.unwrap_or_default()).map(Task::Trees)
            }
        }
    }
}

impl Projection {
    pub fn new(table: &'static TreeTable, positions: Vec<usize>) -> Self {
        let schema = table::schema_of(positions.iter().map(|at| &table.columns[*at]));
        Self { table, positions, schema }
    }

    pub fn detail(&self) -> Detail {
        self.columns().map(|column| column.detail).fold(self.table.detail, Detail::max)
    }

    /// Returns whether more rows are wanted.
    pub fn run(
        &self,
        task: Task,
        snapshot: &Snapshot,
        rules: &Rules,
        emit: Emit<'_>,
    ) -> Result<bool> {
        let mut emit = |columns: Vec<ArrayRef>, rows| {
            table::batch(self.schema.clone(), columns, rows).map(&mut *emit)
        };
        let skeletons = match task {
            Task::Slice(slice) => return slice.read(snapshot, rules, &self.names(), &mut emit),
            Task::Trees(skeletons) => skeletons,
        };
        let mut trees = load::flesh_out(snapshot, rules, skeletons, self.detail())?;
        if self.table.shortcut != Shortcut::EverySpan {
            trees.retain(|tree| tree.turns[0].form != Form::Denial);
        }
        let rows_of = |tree| (self.table.rows)(tree).into_iter().map(move |at| (tree, at));
        // Few enough that a column of whole prompts fits Arrow's 2 GiB.
        let at_once = if self.detail() == Detail::Whole { 128 } else { 8192 };
        for rows in Vec::from_iter(trees.iter().flat_map(rows_of)).chunks(at_once) {
            if !emit(self.columns().map(|column| column.read(rows)).collect(), rows.len())? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn columns(&self) -> impl Iterator<Item = &'static Column<Tree>> {
        self.positions.iter().map(|at| &self.table.columns[*at])
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.columns().map(|column| column.name).collect()
    }
}
