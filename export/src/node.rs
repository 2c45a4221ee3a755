//! The spans to export: a tree as a person sees it, with one span for each turn.

use swarm_model::messages::Payload;
use swarm_model::time::Nanos;
use swarm_model::{Kind, Usage};
use swarm_stitcher::findings::Finding;
use swarm_stitcher::{Denial, Placed, Text, Tree, Turn, TurnStatus};

#[derive(Clone, Copy)]
pub(crate) struct Node<'t> {
    pub tree: &'t Tree,
    pub turn: &'t Turn,
    /// The stored span. A turn that has no span of its own is exported as a made-up span, called a
    /// stand-in, which has none.
    pub placed: Option<&'t Placed>,
    pub is_turn: bool,
    /// Whether it goes as a model call, with its tokens. At first that is what the tree says, but
    /// the target may have them already from another record of the call, or lack them.
    pub carries_tokens: bool,
    /// The position of its parent, which comes earlier in the list of nodes.
    pub parent: Option<usize>,
}

/// The tree's nodes, depth first.
pub(crate) fn nodes(tree: &Tree) -> Vec<Node<'_>> {
    let (mut nodes, mut path) = (Vec::new(), Vec::new());
    for line in &tree.lines {
        path.truncate(line.depth);
        let (position, placed) = (nodes.len(), line.span.map(|at| &tree.spans[at]));
        let (turn, parent) = (&tree.turns[line.turn], path.last().copied());
        let carries_tokens = placed.is_some_and(|placed| placed.is_model_call);
        let node = Node { tree, turn, placed, is_turn: line.is_turn, carries_tokens, parent };
        match placed.filter(|_| line.is_turn) {
            // The turn is a lone model or tool call, which the next line exports below this stand-in.
            Some(own) if matches!(own.span.head.kind, Kind::Llm | Kind::Tool) => {
                nodes.push(node.stand_in());
            }
            // The turn's span holds its tokens. Targets count only those of model calls, so it becomes one.
            Some(own) if own.is_model_call => {
                let call = Node { is_turn: false, parent: Some(position), ..node };
                nodes.extend([node.stand_in(), call]);
            }
            _ => nodes.push(node),
        }
        path.push(position);
    }
    nodes
}

impl<'t> Node<'t> {
    pub fn stand_in(self) -> Self {
        Self { placed: None, ..self }
    }

    /// The kind to export. Of several spans that describe one piece of work, only one has its kind.
    pub fn kind(&self) -> Kind {
        let Some(placed) = self.placed else { return Kind::Agent };
        let is_second_record = placed.is_repeat || placed.is_model_call;
        if is_second_record && !self.carries_tokens {
            return Kind::Chain;
        }
        match placed.span.head.kind {
            kind @ (Kind::Embedding | Kind::Retriever) => kind,
            _ if self.carries_tokens => Kind::Llm,
            _ if self.is_turn => Kind::Agent,
            Kind::Agent | Kind::Llm | Kind::Other => Kind::Chain,
            kind => kind,
        }
    }

    pub fn name(&self) -> String {
        let work = self.placed.filter(|_| !self.is_turn);
        work.map_or_else(|| self.turn.bot.clone(), |placed| placed.span.head.label())
    }

    pub fn model_call(&self) -> Option<&'t Placed> {
        self.placed.filter(|_| self.carries_tokens)
    }

    pub fn usage(&self) -> Usage {
        self.model_call().map(|call| call.span.head.usage).unwrap_or_default()
    }

    pub fn times(&self) -> (Nanos, Nanos) {
        match self.placed.map(|placed| &placed.span.head) {
            Some(head) if !self.is_turn => (head.start(), head.end()),
            _ => (self.turn.start_time, self.turn.end_time),
        }
    }

    pub fn is_open(&self) -> bool {
        match self.is_turn {
            true => !self.turn.is_complete(),
            false => self.placed.is_some_and(|placed| placed.span.head.is_open()),
        }
    }

    pub fn input(&self) -> Option<Payload> {
        self.said(self.turn.message.as_ref()).or_else(|| self.placed?.input())
    }

    pub fn output(&self) -> Option<Payload> {
        self.said(self.turn.reply.as_ref()).or_else(|| self.placed?.output())
    }

    fn said(&self, by_turn: Option<&Text>) -> Option<Payload> {
        by_turn.filter(|_| self.is_turn).map(|said| Payload::Text(said.text.clone()))
    }

    /// The requests that were denied during a tool call, or during a turn and in none of its tools.
    pub fn denials(&self) -> impl Iterator<Item = &'t Denial> {
        let own_span = self.placed.filter(|_| !self.is_turn).map(|placed| placed.span.head.span_id);
        let own = (Some(self.turn.turn_id), own_span);
        self.tree.denials.iter().filter(move |denial| (denial.turn_id, denial.tool_span_id) == own)
    }

    /// The findings about this span. The root has all of its tree's.
    pub fn findings(&self) -> impl Iterator<Item = &'t Finding> {
        let own = self.placed.map_or(self.turn.turn_id, |placed| placed.span.head.span_id);
        let is_root = self.parent.is_none();
        self.tree.findings.iter().filter(move |finding| is_root || finding.span_id == own)
    }

    /// What went wrong, if anything did. A tool may report success though its request was denied.
    pub fn error(&self) -> Option<String> {
        let own = self.placed.and_then(|own| own.error.as_deref().or(Some(own.verdict?.name())));
        let own = own.or(match self.turn.status {
            TurnStatus::Error if self.is_turn => Some("failed"),
            TurnStatus::Interrupted if self.is_turn => Some("interrupted"),
            _ => None,
        });
        own.map(str::to_owned).or_else(|| {
            let host = &self.denials().next().filter(|_| !self.is_turn)?.host;
            Some(format!("policy denied a request to {}", host.as_deref().unwrap_or("a host")))
        })
    }
}
