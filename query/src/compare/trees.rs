//! Sets two trees side by side, step by step.

use std::time::{Duration, Instant};

use itertools::{EitherOrBoth, Itertools};
use serde::{Deserialize, Serialize};
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};
use swarm_model::text::counted;
use swarm_model::time::{self, Nanos};
use swarm_model::{Kind, SpanId, named_enum};
use swarm_stitcher::{Line, Summary, Tree, TurnId, TurnStatus};

use crate::{Detail, Error, Reader, Result, load};

/// After this long, the rest of two huge trees is aligned only roughly.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alignment {
    pub left: Summary,
    pub right: Summary,
    pub steps: Vec<AlignedStep>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlignedStep {
    #[serde(rename = "match")]
    pub matching: StepMatch,
    pub left: Option<StepFacts>,
    pub right: Option<StepFacts>,
}

named_enum! {
    StepMatch {
        Same = "same",
        /// The same step, with another model or another outcome.
        Changed = "changed",
        OnlyLeft = "only_left",
        OnlyRight = "only_right",
    }
}

/// A turn, a model call or a tool call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepFacts {
    pub turn_id: TurnId,
    /// Absent for a turn.
    pub span_id: Option<SpanId>,
    pub depth: usize,
    pub bot: String,
    pub name: String,
    pub duration: Option<Nanos>,
    pub tokens: Option<i64>,
    /// How it went wrong, if it did.
    pub verdict: Option<String>,
}

impl Reader {
    /// Aligns the trees that hold two ids.
    pub fn align(&self, left: &str, right: &str) -> Result<Alignment> {
        let read = |id: &str| {
            let root = self.tree_id(id)?;
            let tree = load(&self.view()?, &[root], Detail::Heads)?.pop();
            tree.ok_or_else(|| Error::NotFound(root.to_string()))
        };
        let (left, right) = (read(left)?, read(right)?);
        let steps = aligned(&left, &right);
        Ok(Alignment { left: left.summary, right: right.summary, steps })
    }
}

fn aligned(left: &Tree, right: &Tree) -> Vec<AlignedStep> {
    let (old, new, deadline) = (keys(left), keys(right), Instant::now() + PATIENCE);
    let mut steps = Vec::new();
    for run in capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline)) {
        let lefts = left.lines[run.old_range()].iter().map(|line| StepFacts::of(left, line));
        let rights = right.lines[run.new_range()].iter().map(|line| StepFacts::of(right, line));
        if run.tag() == DiffTag::Equal {
            steps.extend(lefts.zip_longest(rights).map(AlignedStep::new));
        } else {
            let unpaired = lefts.map(EitherOrBoth::Left).chain(rights.map(EitherOrBoth::Right));
            steps.extend(unpaired.map(AlignedStep::new));
        }
    }
    steps
}

/// What makes two lines the same step. A model call is the same step with any model.
fn keys(tree: &Tree) -> Vec<(usize, &str, Option<String>)> {
    let key = |line: &Line| {
        let name = tree.span_of(line).map(|placed| match placed.span.head.kind {
            Kind::Llm => String::new(),
            _ => placed.span.head.label(),
        });
        (line.depth, tree.turns[line.turn].bot.as_str(), name)
    };
    tree.lines.iter().map(key).collect()
}

impl AlignedStep {
    fn new(sides: EitherOrBoth<StepFacts>) -> Self {
        let matching = match &sides {
            EitherOrBoth::Left(_) => StepMatch::OnlyLeft,
            EitherOrBoth::Right(_) => StepMatch::OnlyRight,
            EitherOrBoth::Both(a, b) if a.name == b.name && a.verdict == b.verdict => {
                StepMatch::Same
            }
            EitherOrBoth::Both(..) => StepMatch::Changed,
        };
        let (left, right) = sides.left_and_right();
        Self { matching, left, right }
    }
}

impl StepMatch {
    /// As `diff --side-by-side` marks it.
    pub fn sign(self) -> &'static str {
        match self {
            Self::Same => " ",
            Self::Changed => "|",
            Self::OnlyLeft => "<",
            Self::OnlyRight => ">",
        }
    }
}

impl StepFacts {
    fn of(tree: &Tree, line: &Line) -> Self {
        let turn = &tree.turns[line.turn];
        let of_turn = Self {
            turn_id: turn.turn_id,
            span_id: None,
            depth: line.depth,
            bot: turn.bot.clone(),
            name: turn.bot.clone(),
            duration: turn.duration(),
            tokens: None,
            verdict: (turn.status != TurnStatus::Ok).then(|| turn.status.to_string()),
        };
        let Some(placed) = tree.span_of(line) else { return of_turn };
        let head = &placed.span.head;
        Self {
            span_id: Some(head.span_id),
            name: head.label(),
            duration: head.duration(),
            tokens: head.usage.total().filter(|_| placed.is_model_call),
            verdict: placed.verdict.map(|verdict| verdict.to_string()),
            ..of_turn
        }
    }

    /// Its duration and its tokens, in words.
    pub fn figures(&self) -> String {
        let tokens = self.tokens.map(|tokens| counted(tokens, "token"));
        self.duration.map(time::duration).into_iter().chain(tokens).join(", ")
    }
}
