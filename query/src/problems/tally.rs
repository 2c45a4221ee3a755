//! Goes through the trees' rows once, and sorts their findings and errors by signature.

use std::ops::Range;

use foldhash::HashMap;
use itertools::Itertools;
use swarm_index::View;
use swarm_model::SpanId;
use swarm_model::time::Nanos;
use swarm_stitcher::findings::{Finding, Rule, due_in};
use swarm_stitcher::{Fault, Rules, TreeFacts, TurnId};

use super::{Example, Signature};
use crate::{Result, denials, findings};

const EXAMPLES: usize = 3;

/// Everything of one signature.
#[derive(Default)]
pub(crate) struct Tally {
    pub times: Vec<Nanos>,
    /// The trees that it happened in.
    pub trees: HashMap<TurnId, InTree>,
    /// When it happened outside any, as an outage does, or a denial between two turns.
    times_outside_trees: Vec<Nanos>,
    /// The latest few, each from another tree, newest first.
    pub examples: Vec<Example>,
}

/// One finding's waste can include another's, as along a chain of handoffs that all fail. So a tree
/// counts only the largest.
pub(crate) struct InTree {
    /// When it first happened there.
    pub time: Nanos,
    pub wasted_tokens: Option<i64>,
    pub wasted_usd: Option<f64>,
}

#[derive(Default)]
pub(crate) struct Tallies {
    pub by_signature: HashMap<Signature, Tally>,
    /// The start of every tree that was at work in the period.
    pub tree_starts: Vec<Nanos>,
}

impl Tallies {
    pub fn of(view: &View, period: &Range<Nanos>, now: Nanos) -> Result<Self> {
        Ok(Self::with_picked(view, period, now, |_| None::<()>)?.0)
    }

    /// Also gives what `pick` makes of the trees, which saves the caller a second pass over them.
    pub fn with_picked<T: Send>(
        view: &View,
        period: &Range<Nanos>,
        now: Nanos,
        pick: impl Fn(&TreeFacts) -> Option<T> + Sync,
    ) -> Result<(Self, Vec<T>)> {
        let rules = view.rules();
        let parts = view.map_trees(period.clone(), |trees| {
            let mut part = Self::default();
            trees.iter().for_each(|tree| part.add_tree(tree, rules, period, now));
            (part, Vec::from_iter(trees.into_iter().filter_map(&pick)))
        })?;
        let (mut all, mut picked) = (Self::default(), Vec::new());
        for (part, picked_in_part) in parts {
            all.tree_starts.extend(part.tree_starts);
            for (signature, tally) in part.by_signature {
                all.tally(signature).add_later_trees(tally);
            }
            picked.extend(picked_in_part);
        }
        for denial in denials::with_trees(view, period.clone())? {
            let request = [&denial.method, &denial.host, &denial.path].into_iter().flatten();
            let detail = format!("refused {}", request.format(" "));
            all.tally(&denial).add(denial.time, denial.tree_id, denial.span_id, &detail);
        }
        if period.contains(&now) {
            for finding in findings::of_the_present(view, now)? {
                all.add_finding(&finding);
            }
        }
        Ok((all, picked))
    }

    /// The trees that have a finding of a rule. One may come several times.
    pub fn trees_with(&self, rule: Rule) -> impl Iterator<Item = TurnId> {
        let of_rule = self.by_signature.iter().filter(move |(it, _)| it.rule == rule.name());
        of_rule.flat_map(|(_, tally)| tally.trees.keys().copied())
    }

    fn add_tree(&mut self, tree: &TreeFacts, rules: &Rules, period: &Range<Nanos>, now: Nanos) {
        self.tree_starts.push(tree.summary.start_time);
        for finding in due_in(tree, rules, period.start, now).filter(|it| it.time < period.end) {
            self.add_finding(&finding);
        }
        let is_in_period = |it: &Fault| it.time < period.end && it.end_time >= period.start;
        for error in tree.errors.iter().filter(|it| is_in_period(&it.fault)) {
            let (tally, fault) = (self.tally(error), &error.fault);
            tally.add(fault.time, Some(tree.summary.tree_id), fault.span_id, &fault.excerpt);
        }
    }

    fn tally(&mut self, occurrence: impl Into<Signature>) -> &mut Tally {
        self.by_signature.entry(occurrence.into()).or_default()
    }

    fn add_finding(&mut self, finding: &Finding) {
        let tally = self.tally(finding);
        tally.add(finding.time, finding.tree_id, finding.span_id, &finding.detail);
        if let Some(tree) = finding.tree_id.and_then(|id| tally.trees.get_mut(&id)) {
            tree.wasted_tokens = tree.wasted_tokens.max(finding.wasted_tokens);
            tree.wasted_usd =
                tree.wasted_usd.into_iter().chain(finding.wasted_usd).reduce(f64::max);
        }
    }
}

impl Tally {
    fn add(&mut self, time: Nanos, tree_id: Option<TurnId>, span_id: SpanId, detail: &str) {
        self.times.push(time);
        let in_tree = InTree { time, wasted_tokens: None, wasted_usd: None };
        match tree_id {
            Some(id) => _ = self.trees.entry(id).or_insert(in_tree),
            None => self.times_outside_trees.push(time),
        }
        self.add_example(Example { time, tree_id, span_id, detail: detail.into() });
    }

    fn add_later_trees(&mut self, later: Self) {
        self.times.extend(later.times);
        self.trees.extend(later.trees);
        self.times_outside_trees.extend(later.times_outside_trees);
        later.examples.into_iter().rev().for_each(|example| self.add_example(example));
    }

    /// Keeps each tree's latest occurrence, so that the examples are the same however the trees
    /// were divided among the cores.
    fn add_example(&mut self, example: Example) {
        let is_of_its_tree = |it: &Example| it.tree_id.is_some() && it.tree_id == example.tree_id;
        if self.examples.iter().any(|it| is_of_its_tree(it) && it.time >= example.time) {
            return;
        }
        self.examples.retain(|it| !is_of_its_tree(it));
        let position = self.examples.partition_point(|it| it.time > example.time);
        self.examples.insert(position, example);
        self.examples.truncate(EXAMPLES);
    }

    /// An instant for each time that it came about independently: once in a tree, and outside any,
    /// once in a minute, since denials come in bursts.
    pub fn episodes(&self) -> Vec<Nanos> {
        let minute = |time: &Nanos| time / swarm_model::time::MINUTE;
        let outside = self.times_outside_trees.iter().copied().unique_by(minute);
        self.trees.values().map(|tree| tree.time).chain(outside).collect()
    }
}
