//! Whether a tree may still change shape.

use serde::{Deserialize, Serialize};
use swarm_model::time::Nanos;
use swarm_stitcher::link::{MAX_DELAY, MAX_SKEW};
use swarm_stitcher::{Form, Handoff, Link, Outcome, Tree, Turn};

/// How long a tree must have been unchanged. The default waits for nothing.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Patience {
    /// The wait for a tree that is complete.
    pub quiet: Nanos,
    /// The wait for a tree that is not, which is then sent as it is.
    pub hold: Nanos,
}

/// Whether nothing is known to be missing. `running` are the store's incomplete turns, and the tree
/// has its spans' heads.
pub(crate) fn is_complete(tree: &Tree, running: &[Turn]) -> bool {
    tree.turns.iter().all(Turn::is_complete)
        && !tree.spans.iter().any(|placed| placed.follows_gap || placed.span.head.is_open())
        && !tree.handoffs.iter().any(awaits_receiver)
        && !names_a_caller(tree)
        && !running.iter().any(|turn| may_have_called(turn, &tree.turns[0]))
}

fn awaits_receiver(Handoff { call, .. }: &Handoff) -> bool {
    call.link == Link::None && call.outcome != Outcome::Failed
}

fn names_a_caller(tree: &Tree) -> bool {
    let root = &tree.turns[0];
    // A Hermes turn's parent is its session, which seldom arrives.
    let has_parent = tree.spans.first().is_some_and(|top| top.span.head.parent_span_id.is_some());
    root.names_cause || root.form == Form::Span && has_parent
}

/// A call's span is sent only when it ends, so any turn that was under way may yet prove to be the
/// caller.
fn may_have_called(running: &Turn, root: &Turn) -> bool {
    let reach = running.start_time - MAX_SKEW..=running.end_time + MAX_DELAY + MAX_SKEW;
    reach.contains(&root.start_time)
}
