//! Reads trees for export, without holding every prompt of a long conversation at once.

use std::borrow::Cow;

use swarm_model::time::Nanos;
use swarm_query::{Detail, Reader, View};
use swarm_stitcher::{Placed, Tree, TurnId};

use crate::Result;

/// Each prompt repeats the conversation so far, so a longer tree can be far larger than it is stored.
const MAX_CALLS_READ_AT_ONCE: i64 = 32;

/// A tree with its denials and findings, and the way to its spans' bodies.
pub(crate) struct OpenTree<'r> {
    pub tree: Tree,
    /// Where to read each body, unless the tree has them all.
    bodies: Option<&'r Reader>,
}

/// An id that is no root's gives nothing.
pub(crate) fn open<'r>(
    reader: &'r Reader,
    view: &View,
    roots: &[TurnId],
    now: Nanos,
) -> Result<Vec<OpenTree<'r>>> {
    if roots.is_empty() {
        return Ok(Vec::new());
    }
    let outlines = reader.outlines(roots, now)?;
    let short = outlines.iter().filter(|it| it.summary.totals.llm_calls <= MAX_CALLS_READ_AT_ONCE);
    let short = Vec::from_iter(short.map(|tree| tree.summary.tree_id));
    let mut wholes = swarm_query::load(view, &short, Detail::Whole)?.into_iter().peekable();
    let open =
        |outline: Tree| match wholes.next_if(|it| it.summary.tree_id == outline.summary.tree_id) {
            Some(whole) => {
                let Tree { denials, findings, .. } = outline;
                OpenTree { tree: Tree { denials, findings, ..whole }, bodies: None }
            }
            None => OpenTree { tree: outline, bodies: Some(reader) },
        };
    Ok(outlines.into_iter().map(open).collect())
}

impl OpenTree<'_> {
    /// One of its spans, with its body.
    pub fn whole<'s>(&self, span: &'s Placed) -> Result<Cow<'s, Placed>> {
        let Some(reader) = self.bodies else { return Ok(Cow::Borrowed(span)) };
        let read = reader.step(span.turn_id, Some(span.span.head.span_id))?.span;
        Ok(read.map_or(Cow::Borrowed(span), Cow::Owned))
    }
}
