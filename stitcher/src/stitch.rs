//! The whole stitcher as one function, from records to trees.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use swarm_model::time::Nanos;
use swarm_model::{Span, SpanId, TraceId};

use crate::claims::{self, Known, LinkedSpan};
use crate::link::{self, Window};
use crate::naming::{self, Others};
use crate::{
    Basis, CallFacts, CallKind, CallName, Description, Group, Merged, ReadBody, Roots, Rules, Turn,
    TurnFacts, TurnId, TurnParts, TurnSpan, describe, describe_discovered, group, merge,
};

/// Stitches numbered records, in any order, all in memory. Gives the turns of each tree, the root
/// first, for [`Tree::new`](crate::Tree::new) and [`conclude`](crate::conclude). The trees are in
/// order of start, and plumbing is among them.
///
/// This states what the right result is. It is not made to be fast on a large history.
pub fn stitch(records: &[(u64, Span)], rules: &Rules) -> Vec<Vec<TurnParts>> {
    let by_number = HashMap::from_iter(records.iter().map(|(number, span)| (*number, span)));
    let read = |span: &Merged<'_>| {
        let copies = span.records().map(|number| by_number[&number].clone());
        Span::merge(copies.collect()).unwrap_or_default()
    };
    let spans = records.iter().filter(|(_, span)| !span.head.is_only_logged());
    let heads = Vec::from_iter(spans.map(|(number, span)| (*number, span.head.borrowed())));
    let spans = merge(heads.iter().collect());
    let Ok(mut groups) = group(&spans, rules, |_| Ok::<_, Infallible>(&read));
    let Ok(_) = naming::name(&mut groups, std::iter::empty(), &NoOthers);

    let turns = groups.iter().map(|group| describe(group, rules, &read)).collect();
    let positions = groups.iter().map(|group| group.id).zip(0..).collect();
    let mut team = Team { groups: &groups, turns, positions };
    team.resolve_claims();
    team.infer_links(rules, &read);
    team.into_trees()
}

struct NoOthers;

impl Others for NoOthers {
    type Error = Infallible;

    fn wanting(&self, _: SpanId) -> Result<Vec<(TurnFacts, u64)>, Infallible> {
        Ok(Vec::new())
    }

    fn holding(&self, _: TurnId) -> Result<Option<TurnFacts>, Infallible> {
        Ok(None)
    }
}

struct Team<'t, 's, 'a> {
    groups: &'t [Group<'s, 'a>],
    /// One for each group.
    turns: Vec<Description>,
    positions: HashMap<TurnId, usize>,
}

impl Team<'_, '_, '_> {
    fn facts(&self) -> impl Iterator<Item = &TurnFacts> {
        self.turns.iter().map(|it| &it.turn)
    }

    fn calls(&self) -> impl Iterator<Item = &CallFacts> {
        self.turns.iter().flat_map(|it| &it.calls)
    }

    fn resolve_claims(&mut self) {
        for position in 0..self.turns.len() {
            let facts = &self.turns[position].turn;
            let (Ok(cause), Ok(status)) =
                (claims::resolve(facts, self), claims::status_of_open(facts, self));
            let Ok(routine) = claims::routine(facts, self);
            let facts = &mut self.turns[position].turn;
            facts.turn.routine = routine;
            if facts.basis.is_none() {
                facts.set_cause(cause.map(|cause| (cause, Basis::Claim)));
            }
            if facts.is_open {
                facts.turn.status = status;
            }
        }
        let causes =
            self.facts().filter_map(|it| it.turn.cause).filter(|it| claims::claims_call(*it));
        let claimed = HashSet::from_iter(causes.map(|cause| (cause.turn_id, cause.span_id)));
        for facts in self.turns.iter_mut().flat_map(|it| &mut it.calls) {
            facts.is_claimed =
                claimed.contains(&(facts.call.from_turn_id, facts.call.call_span_id));
        }
    }

    fn infer_links(&mut self, rules: &Rules, read_body: ReadBody<'_>) {
        let sketches = Vec::from_iter(self.turns.iter().flat_map(|it| &it.sketches));
        let starts = self.facts().map(|it| it.turn.start_time);
        let starts = starts.chain(self.calls().map(|it| it.call.start_time));
        let starts = starts.chain(sketches.iter().map(|it| it.start_time()));
        let windows =
            BTreeSet::from_iter(starts.flat_map(Window::holding)).into_iter().map(Window::numbered);
        let inferred =
            windows.map(|it| link::infer(&it, self.facts(), self.calls(), &sketches, rules));
        let (decisions, twins): (Vec<_>, Vec<_>) =
            inferred.map(|it| (it.decisions, it.twins)).unzip();

        for decision in decisions.into_iter().flatten() {
            let position = self.positions[&decision.call.0];
            let Description { turn, calls, .. } = &mut self.turns[position];
            if let Some(discovery) = decision.discovery {
                let discovered = [(decision.call, discovery)];
                calls.extend(describe_discovered(
                    &self.groups[position],
                    turn,
                    &discovered,
                    read_body,
                ));
            }
            let Some(call) = calls.iter_mut().find(|it| it.id() == decision.call) else { continue };
            turn.is_replaced |= call.kind == CallKind::StandIn && decision.to_turn_id.is_some();
            decision.apply_to(call);
        }
        let linked = self.calls().filter_map(|call| Some((call.inferred_turn?, call.clone())));
        for (turn_id, calls) in linked.into_group_map() {
            self.turns[self.positions[&turn_id]].turn.set_cause(link::inferred_cause(&calls));
        }
        for (turn_id, twin) in twins.into_iter().flatten() {
            let facts = &mut self.turns[self.positions[&turn_id]].turn;
            facts.repeat_of = twin.original();
            facts.set_cause(facts.cause_with(Some(twin)));
        }
    }

    fn into_trees(self) -> Vec<Vec<TurnParts>> {
        let above = |id| {
            Ok::<_, Infallible>(
                self.turns[self.positions[&id]].turn.turn.cause.map(|it| it.turn_id),
            )
        };
        let mut roots = Roots::default();
        let tree_ids =
            Vec::from_iter(self.groups.iter().flat_map(|group| roots.of(group.id, above)));
        let parts = self.turns.into_iter().zip(self.groups).map(|(described, group)| {
            let spans = group.members.iter().map(|member| TurnSpan {
                head: member.span.head.owned(),
                part: member.part,
                records: member.span.records().collect(),
            });
            TurnParts { facts: described.turn, calls: described.calls, spans: spans.collect() }
        });
        let order = |part: &TurnParts| (part.facts.turn.start_time, part.facts.turn.turn_id);
        let trees = tree_ids.into_iter().zip(parts).into_group_map().into_iter().map(
            |(root, mut parts)| {
                parts.sort_by_key(|part| (part.facts.turn.turn_id != root, order(part)));
                parts
            },
        );
        trees.sorted_by_key(|parts| order(&parts[0])).collect()
    }
}

impl Known for Team<'_, '_, '_> {
    type Error = Infallible;

    fn calls_named(
        &self,
        name: CallName,
        starts: Range<Nanos>,
        limit: usize,
    ) -> Result<Vec<CallFacts>, Infallible> {
        let named = self.calls().filter(|it| it.names().contains(&Some(name)));
        Ok(named.filter(|it| starts.contains(&it.call.start_time)).take(limit).cloned().collect())
    }

    fn turns_in_thread(&self, thread: u64, starts: Range<Nanos>) -> Result<Vec<Turn>, Infallible> {
        let turns = self.facts().filter(|it| it.thread() == Some(thread)).map(|it| &it.turn);
        Ok(turns.filter(|turn| starts.contains(&turn.start_time)).cloned().collect())
    }

    fn span(&self, trace: TraceId, span: SpanId) -> Result<Option<LinkedSpan>, Infallible> {
        let found = self.groups.iter().zip(self.facts()).filter_map(|(group, facts)| {
            let mut heads = group.members.iter().map(|member| &member.span.head);
            let head = heads.find(|head| (head.trace_id, head.span_id) == (trace, span))?;
            Some(LinkedSpan { turn: facts.clone(), head: head.owned() })
        });
        Ok(found.min_by_key(|it| (it.turn.turn.start_time, it.turn.turn.turn_id)))
    }

    fn has_other_instance(
        &self,
        bot: &str,
        instance: u64,
        starts: Range<Nanos>,
    ) -> Result<bool, Infallible> {
        let mut turns =
            self.facts().filter(|it| it.turn.bot == bot && starts.contains(&it.turn.start_time));
        Ok(turns.any(|it| it.instance.is_some_and(|other| other != instance)))
    }
}
