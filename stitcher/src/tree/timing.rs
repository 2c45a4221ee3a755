//! Where a tree's time and money went.

use serde::Serialize;
use swarm_model::Kind;
use swarm_model::time::Nanos;

use super::{Line, Tree};
use crate::Totals;

/// The chain of work, across bots, that decided when the root turn ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CriticalPath {
    pub model: Nanos,
    pub tool: Nanos,
    /// Starting a bot, carrying a handoff, and the gaps between steps.
    pub waiting: Nanos,
    /// For how long other turns went on after the root had ended. That is no part of the path.
    pub afterwards: Nanos,
    /// The positions of its lines, in order.
    pub lines: Vec<usize>,
}

impl Tree {
    /// When a line began and ended, if that was really measured. One that is running ends now.
    pub fn interval(&self, line: &Line) -> Option<(Nanos, Nanos)> {
        let (start, end) = match self.span_of(line) {
            Some(placed) => {
                let head = &placed.span.head;
                (!head.time_estimated).then(|| (head.start(), head.end()))
            }
            None => {
                let turn = &self.turns[line.turn];
                (!turn.time_estimated).then_some((turn.start_time, turn.end_time))
            }
        }?;
        let so_far = self.summary.duration().filter(|_| self.is_running(line));
        Some((start, so_far.map_or(end, |so_far| end.max(self.summary.start_time + so_far))))
    }

    pub fn is_running(&self, line: &Line) -> bool {
        self.summary.is_open
            && !self.turns[line.turn].is_complete()
            && self.span_of(line).is_none_or(|placed| placed.span.head.is_open())
    }

    /// Works back from the root's end, each time into the child that ended last.
    pub fn critical_path(&self) -> CriticalPath {
        let (mut children, handoffs) = (self.timed_children(), self.handoffs_by_call());
        let mut path = CriticalPath::default();
        let root = self.interval(&self.lines[0]).map(|(start, end)| Timed { line: 0, start, end });
        path.afterwards = root.map_or(0, |root| (self.summary.end_time - root.end).max(0));
        let mut stack = Vec::from_iter(root);
        while let Some(Timed { line, start, end }) = stack.pop() {
            let (mut own, mut reached) = (0, end);
            children[line].sort_by_key(|child| std::cmp::Reverse(child.end));
            for child in &children[line] {
                let inside =
                    Timed { start: child.start.max(start), end: child.end.min(reached), ..*child };
                if inside.start < inside.end {
                    own += reached - inside.end;
                    reached = inside.start;
                    stack.push(inside);
                }
            }
            let span = self.span_of(&self.lines[line]);
            let share = match span
                .map(|placed| (placed.span.head.kind, (placed.turn_id, placed.span.head.span_id)))
            {
                Some((Kind::Llm | Kind::Embedding, _)) => &mut path.model,
                Some((Kind::Tool | Kind::Retriever, call)) if !handoffs.contains_key(&call) => {
                    &mut path.tool
                }
                _ => &mut path.waiting,
            };
            *share += own + reached - start;
            path.lines.push(line);
        }
        path.lines.sort_unstable();
        path
    }

    /// What each bot used, in order of first appearance.
    pub fn totals_by_bot(&self) -> Vec<(&str, Totals)> {
        let of_bot = |bot: &str| {
            self.turns.iter().filter(|turn| turn.bot == bot).map(|turn| turn.totals).sum()
        };
        self.summary.bots.iter().map(|bot| (bot.as_str(), of_bot(bot))).collect()
    }

    fn timed_children(&self) -> Vec<Vec<Timed>> {
        let mut children = vec![Vec::new(); self.lines.len()];
        let mut ancestors = Vec::<usize>::new();
        for (position, line) in self.lines.iter().enumerate() {
            ancestors.truncate(line.depth);
            if let Some((parent, (start, end))) = ancestors.last().zip(self.interval(line)) {
                children[*parent].push(Timed { line: position, start, end });
            }
            ancestors.push(position);
        }
        children
    }
}

#[derive(Clone, Copy)]
struct Timed {
    line: usize,
    start: Nanos,
    end: Nanos,
}
