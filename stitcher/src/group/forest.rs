//! The parents among the spans of one trace.

use swarm_model::{Head, Kind, Role};

use crate::Merged;

/// Spans are known by their position in `spans`, which is in order of span id.
pub(super) struct Forest<'s, 'a> {
    pub spans: &'s [Merged<'a>],
    /// Has no cycle.
    pub parents: Vec<Option<usize>>,
    /// Every span, after its parent.
    pub top_down: Vec<usize>,
    /// For each span, the nearest one above it that is an agent, a model call or a tool.
    pub work_above: Vec<Option<usize>>,
}

impl<'s, 'a> Forest<'s, 'a> {
    pub fn new(spans: &'s [Merged<'a>]) -> Self {
        let mut parents = Vec::from_iter((0..spans.len()).map(|at| parent(spans, at)));
        let top_down = order(&mut parents);
        let mut work_above = vec![None; spans.len()];
        for &span in &top_down {
            let is_work = |at: usize| !matches!(spans[at].head.kind, Kind::Chain | Kind::Other);
            work_above[span] = parents[span]
                .and_then(|parent| if is_work(parent) { Some(parent) } else { work_above[parent] });
        }
        Self { spans, parents, top_down, work_above }
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn head(&self, span: usize) -> &'s Head<&'a str> {
        &self.spans[span].head
    }

    pub fn is_session(&self, span: usize) -> bool {
        self.head(span).role == Some(Role::Session)
    }

    /// The parent, unless that is a session, which belongs to no one turn.
    pub fn working_parent(&self, span: usize) -> Option<usize> {
        self.parents[span].filter(|parent| !self.is_session(*parent))
    }

    /// Whether the span may stand for a turn of its own.
    pub fn opens_turn(&self, span: usize) -> bool {
        let head = self.head(span);
        let enters_service = |parent: usize| self.head(parent).service != head.service;
        head.kind == Kind::Agent
            || self.working_parent(span).is_some_and(enters_service)
            || head.parent_span_id.is_none() && head.turn_key.is_none()
    }

    /// Sorts spans by start. A tool that starts with a model call comes after it.
    pub fn by_start(&self, spans: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut spans = Vec::from_iter(spans);
        let key = |at: &usize| (self.head(*at).start(), self.head(*at).kind == Kind::Tool, *at);
        spans.sort_unstable_by_key(key);
        spans
    }
}

fn parent(spans: &[Merged<'_>], child: usize) -> Option<usize> {
    let head = &spans[child].head;
    let id = head.parent_span_id?;
    let first = spans.partition_point(|span| span.head.span_id < id);
    let mut with_id = (first..spans.len()).take_while(|at| spans[*at].head.span_id == id);
    let own = with_id.clone().find(|at| spans[*at].head.sender == head.sender);
    // A producer that traces whole sessions passes no context between bots, so another bot's span
    // with that id is an impostor.
    let is_in_session =
        matches!(head.role, Some(Role::Turn | Role::Session | Role::Bookkeeping | Role::Marker))
            || head.turn_key.is_some()
            || id == head.trace_id.tail() && head.kind == Kind::Llm;
    own.or_else(|| with_id.find(|at| !is_in_session || spans[*at].head.service == head.service))
}

/// Lists each node after its parent, and cuts each cycle at its first node.
pub(super) fn order(parents: &mut [Option<usize>]) -> Vec<usize> {
    let mut reached_from = vec![None; parents.len()];
    for start in 0..parents.len() {
        let mut next = Some(start);
        while let Some(span) = next.filter(|span| reached_from[*span].is_none()) {
            reached_from[span] = Some(start);
            next = parents[span];
        }
        if let Some(entry) = next.filter(|span| reached_from[*span] == Some(start)) {
            let cycle =
                std::iter::successors(Some(entry), |span| parents[*span].filter(|p| *p != entry));
            let first = cycle.min().unwrap_or(entry);
            parents[first] = None;
        }
    }

    let mut top_down = Vec::with_capacity(parents.len());
    let mut is_listed = vec![false; parents.len()];
    for start in 0..parents.len() {
        let listed = top_down.len();
        let upwards = std::iter::successors(Some(start), |span| parents[*span]);
        top_down.extend(upwards.take_while(|span| !std::mem::replace(&mut is_listed[*span], true)));
        top_down[listed..].reverse();
    }
    top_down
}
