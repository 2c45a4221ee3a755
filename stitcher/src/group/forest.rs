//! The parents among the spans of one trace.

use swarm_model::Kind;
use swarm_model::hermes::Role;

use crate::Merged;

/// Spans are known by their position in `spans`, which is in order of span id.
pub(super) struct Forest<'s, 'a> {
    pub spans: &'s [Merged<'a>],
    pub roles: Vec<Option<Role>>,
    /// Has no cycle.
    pub parents: Vec<Option<usize>>,
    /// Every span, after its parent.
    pub top_down: Vec<usize>,
}

impl<'s, 'a> Forest<'s, 'a> {
    pub fn new(spans: &'s [Merged<'a>]) -> Self {
        let roles = Vec::from_iter(spans.iter().map(|span| span.head.role()));
        let mut parents = Vec::from_iter((0..spans.len()).map(|at| parent(spans, at, roles[at])));
        let top_down = order(&mut parents);
        Self { spans, roles, parents, top_down }
    }

    pub fn is_session(&self, span: usize) -> bool {
        self.roles[span] == Some(Role::Session)
    }

    /// The parent, unless that is a session, which belongs to no one turn.
    pub fn working_parent(&self, span: usize) -> Option<usize> {
        self.parents[span].filter(|parent| !self.is_session(*parent))
    }

    /// Whether the span stands for a turn of its own.
    pub fn opens_turn(&self, span: usize) -> bool {
        let head = &self.spans[span].head;
        let enters_service = |parent: usize| self.spans[parent].head.service != head.service;
        head.kind == Kind::Agent
            || self.roles[span] == Some(Role::Denial)
            || self.working_parent(span).is_some_and(enters_service)
            || head.parent_span_id.is_none() && head.turn_key.is_none()
    }

    /// Which spans are the physical model calls. Wrappers and agents repeat the usage of what is
    /// below them, so only the lowest usage on each path counts.
    ///
    /// `adopters` gives a span to stand in for a missing parent.
    pub fn model_calls(&self, adopters: &[Option<usize>]) -> Vec<bool> {
        let head = |span: usize| &self.spans[span].head;
        let is_metered = |span: usize| self.roles[span].is_none() && head(span).usage.is_known();
        let is_model = |span: usize| head(span).kind == Kind::Llm;
        // What one bot reports never includes, nor hides, what another does.
        let owner = |span: usize| (head(span).sender, head(span).service);
        let parent = |span: usize| {
            self.parents[span].or(adopters[span]).filter(|parent| owner(*parent) == owner(span))
        };
        let above_any = |is_wanted: &dyn Fn(usize) -> bool| {
            let mut marks = vec![false; self.spans.len()];
            for span in (0..marks.len()).filter(|span| is_wanted(*span)) {
                let mut next = parent(span);
                while let Some(ancestor) = next.filter(|ancestor| !marks[*ancestor]) {
                    marks[ancestor] = true;
                    next = parent(ancestor);
                }
            }
            marks
        };
        let (usage_below, model_below) = (above_any(&is_metered), above_any(&is_model));

        let mut counted = vec![false; self.spans.len()];
        let mut counted_above = counted.clone();
        for &span in &self.top_down {
            counted_above[span] = self.parents[span]
                .and(parent(span))
                .is_some_and(|p| counted[p] || counted_above[p]);
            let is_bare_call = is_model(span) && !model_below[span] && !counted_above[span];
            counted[span] = !usage_below[span] && (is_metered(span) || is_bare_call);
        }
        counted
    }
}

fn parent(spans: &[Merged<'_>], child: usize, role: Option<Role>) -> Option<usize> {
    let head = &spans[child].head;
    let id = head.parent_span_id?;
    let first = spans.partition_point(|span| span.head.span_id < id);
    let mut with_id = (first..spans.len()).take_while(|at| spans[*at].head.span_id == id);
    let own = with_id.clone().find(|at| spans[*at].head.sender == head.sender);
    // Hermes passes no context between bots, so another bot's span with that id is an impostor.
    let is_hermes = role.is_some()
        || head.turn_key.is_some()
        || id == head.trace_id.tail() && head.kind == Kind::Llm;
    own.or_else(|| with_id.find(|at| !is_hermes || spans[*at].head.service == head.service))
}

/// Lists each span after its parent, and cuts each cycle at its first span.
fn order(parents: &mut [Option<usize>]) -> Vec<usize> {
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
