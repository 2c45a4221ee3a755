//! Splits the reading of a table into tasks. A task carries what it needs from the index, so it can
//! run on any thread, or on any machine that has its segments.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use swarm_index::View;
use swarm_model::time::Nanos;
use swarm_stitcher::{Rules, Tree, TreeFacts, TurnId};
use swarm_store::{Snapshot, SoughtValues};

use super::attributes;
use super::column::Column;
use super::scan::{Scan, Slice};
use super::selection::Selection;
use super::table::{self, Shortcut, TreeTable};
use crate::load::{self, Skeleton};
use crate::{Detail, Result, TreeBodies};

/// A batch is sized by the one before it, to hold about this much.
pub(super) const BATCH_BYTES: usize = 4 << 20;
const MAX_BATCH_ROWS: usize = 8192;
/// How many rows come first, before anything is known about their size or how many are wanted.
const FIRST_ROWS: usize = 16;
/// Enough for a usual list of the newest.
const FIRST_TREES: usize = 32;

/// Takes a batch, which may be [compact](table::compact_batch), and says whether more are wanted.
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
    attribute_values: Option<SoughtValues>,
    now: Nanos,
}

enum Way {
    Scan(Scan),
    Trees(Vec<TurnId>),
    /// The trees that began in each of these periods, newest first.
    Pages(Vec<Range<Nanos>>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    Slice(Slice),
    Trees { skeletons: Vec<Skeleton>, attribute_values: Option<SoughtValues>, now: Nanos },
    TreeRows { trees: Vec<TreeFacts>, now: Nanos },
}

impl Work {
    pub fn new(
        projection: Projection,
        view: &View,
        selection: &Selection,
        now: Nanos,
    ) -> Result<Self> {
        let (shortcut, period) = (projection.table.shortcut, &selection.period);
        // A task has a fixed cost, which only the index's own rows are quick enough to feel.
        let shelves = if projection.detail() == Detail::Summary { 4 } else { 1 };
        let way = match shortcut {
            Shortcut::TreeRows if !selection.is_narrow() => {
                Way::Pages(view.pages_of_trees(period.clone(), shelves)?)
            }
            Shortcut::Passages
                if !selection.is_narrow() && projection.detail() == Detail::Summary =>
            {
                Way::Pages(
                    view.pages_of_trees(view.starts_of_trees_active(period.clone())?, shelves)?,
                )
            }
            Shortcut::EverySpan | Shortcut::ModelCalls
                if !selection.is_narrow() && projection.can_be_scanned(selection) =>
            {
                Way::Scan(Scan::new(view, selection, shortcut, &projection.names())?)
            }
            _ => Way::Trees(selection.roots(view, projection.table.has_plumbing)?),
        };
        Ok(Self { projection, way, attribute_values: selection.attribute_values.clone(), now })
    }

    /// Whether the rows come in falling order of `start_time`, within a task and from one to the next.
    pub fn is_newest_first(&self) -> bool {
        matches!(self.way, Way::Pages(_)) && self.projection.table.shortcut == Shortcut::TreeRows
    }

    pub fn tasks(&self) -> usize {
        match &self.way {
            Way::Scan(scan) => scan.slices(),
            Way::Trees(roots) => roots.len().div_ceil(self.projection.detail().trees_at_once()),
            Way::Pages(pages) => pages.len(),
        }
    }

    pub fn task(&self, number: usize, view: &Mutex<View>) -> Result<Task> {
        let (detail, now) = (self.projection.detail(), self.now);
        let roots: Vec<_> = match &self.way {
            Way::Scan(scan) => return Ok(Task::Slice(scan.slice(number))),
            Way::Trees(roots) => {
                roots.chunks(detail.trees_at_once()).nth(number).unwrap_or_default().to_vec()
            }
            Way::Pages(pages) if detail == Detail::Summary => {
                let packed = view.lock().packed_trees(pages[number].clone())?;
                return Ok(Task::TreeRows { trees: packed.unpack().try_collect()?, now });
            }
            Way::Pages(pages) => view
                .lock()
                .trees(pages[number].clone(), |it| Some(it.summary.tree_id))
                .try_collect()?,
        };
        let skeletons = Skeleton::read_all(&view.lock(), &roots)?;
        Ok(Task::Trees { skeletons, attribute_values: self.attribute_values.clone(), now })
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

    /// Whether the store's own columns hold all of these.
    fn can_be_scanned(&self, selection: &Selection) -> bool {
        self.columns().all(|column| match column.name {
            attributes::COLUMN => selection.attribute_keys.is_some(),
            _ => column.detail <= Detail::Heads && !column.is_concluded,
        })
    }

    /// Returns whether more rows are wanted.
    pub fn run(
        &self,
        task: Task,
        snapshot: &Snapshot,
        rules: &Rules,
        emit: Emit<'_>,
    ) -> Result<bool> {
        match task {
            Task::Slice(slice) => {
                let mut emit = |columns: Vec<ArrayRef>, rows| {
                    table::compact_batch(&self.schema, columns, rows).map(&mut *emit)
                };
                slice.read(snapshot, rules, &self.names(), &mut emit)
            }
            Task::TreeRows { trees, now } => {
                let mut trees =
                    Vec::from_iter(trees.into_iter().map(|it| Tree::of_facts(it, &rules.prices)));
                trees.iter_mut().for_each(|tree| tree.summary.count_until(now));
                self.emit_rows(trees, snapshot, emit)
            }
            Task::Trees { mut skeletons, attribute_values, now } => {
                if let Some(values) = attribute_values {
                    Skeleton::keep_holding(&mut skeletons, snapshot, &values)?;
                }
                let (mut rest, mut count) = (skeletons.into_iter(), FIRST_TREES);
                // Texts take long to read, and a query for the newest rows wants few of them.
                if self.table.shortcut != Shortcut::TreeRows {
                    count = usize::MAX;
                }
                // Bodies are read later, a batch of rows at a time.
                let detail =
                    if self.detail() == Detail::Whole { Detail::Heads } else { self.detail() };
                while rest.len() > 0 {
                    let mut trees = load::flesh_out(
                        snapshot,
                        rules,
                        rest.by_ref().take(count).collect(),
                        detail,
                    )?;
                    trees.retain(|tree| self.table.has_plumbing || !tree.is_plumbing());
                    trees.iter_mut().for_each(|tree| tree.summary.count_until(now));
                    if !self.emit_rows(trees, snapshot, emit)? {
                        return Ok(false);
                    }
                    count = count.saturating_mul(2);
                }
                Ok(true)
            }
        }
    }

    fn emit_rows(&self, mut trees: Vec<Tree>, snapshot: &Snapshot, emit: Emit<'_>) -> Result<bool> {
        let bodies = (self.detail() == Detail::Whole)
            .then(|| TreeBodies::of(snapshot, &trees))
            .transpose()?;
        let rows_of =
            |(number, tree)| (self.table.rows)(tree).into_iter().map(move |at| (number, at));
        let all_rows = Vec::from_iter(trees.iter().enumerate().flat_map(rows_of));
        let (mut rest, mut count) =
            (&all_rows[..], if bodies.is_some() { FIRST_ROWS } else { MAX_BATCH_ROWS });
        while let Some(rows) =
            rest.split_off(..count.min(rest.len())).filter(|rows| !rows.is_empty())
        {
            if let Some(bodies) = &bodies {
                for rows in rows.chunk_by(|left, right| left.0 == right.0) {
                    bodies.fill(&mut trees[rows[0].0], rows.iter().map(|(_, at)| *at))?;
                }
            }
            let placed = Vec::from_iter(rows.iter().map(|(tree, at)| (&trees[*tree], *at)));
            let columns = self.columns().map(|column| column.read(&placed)).collect();
            let batch = table::batch(self.schema.clone(), columns, rows.len())?;
            if bodies.is_some() {
                rows.iter().for_each(|(tree, at)| trees[*tree].spans[*at].drop_body());
                // Prompts grow along a session, so a batch is never many times the last.
                let fitting = BATCH_BYTES * rows.len() / batch.get_array_memory_size().max(1);
                count = fitting.clamp(1, 256.min(2 * count));
            }
            if !emit(batch) {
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
