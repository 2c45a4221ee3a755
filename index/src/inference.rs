//! Infers the links of each period that a change may have affected.

use std::collections::BTreeMap;
use std::mem::take;

use foldhash::HashMap;
use swarm_stitcher::link::{self, Decision, Inferred, Twin, Window};
use swarm_stitcher::{Basis, CallFacts, CallKind, Part, TurnId};

use crate::Result;
use crate::key::{Key, Mark};
use crate::row::{Place, Row, StoredTurn};
use crate::shelves::ALWAYS;
use crate::spans::{self, Bodies};
use crate::update::{TURNS_AT_ONCE, Update};

impl Update<'_> {
    pub(crate) fn infer_links(&mut self) -> Result<()> {
        for number in take(&mut self.stale.windows) {
            self.infer_window(&Window::numbered(number))?;
        }
        for turn_id in take(&mut self.stale.inferred) {
            let calls = self.rows.calls(Key::CallsTo(turn_id), ALWAYS)?;
            let cause = link::inferred_cause(&calls);
            let must_change = |StoredTurn { facts, .. }: &StoredTurn| {
                facts.is_left_to_inference()
                    && facts.basis != Some(Basis::Repeat)
                    && facts.cause() != cause
            };
            if let Some(stored) = self.rows.turn_if(turn_id, must_change)? {
                self.set_cause(stored, cause)?;
            }
        }
        Ok(())
    }

    fn infer_window(&mut self, window: &Window) -> Result<()> {
        let sketches = self.rows.sketches(&window.turns)?;
        let sketches = Vec::from_iter(sketches.iter().flat_map(Row::sketches));
        let has_candidate =
            sketches.iter().any(|it| it.is_candidate() && window.period.contains(&it.start_time()));
        let continued = |row: &Row| window.continues(&row.turn()?.facts).then(|| row.clone());
        let (long, starts) = (Key::Marked(Mark::LongTranscript), window.earlier_turns.clone());
        let earlier = self.rows.pick(long, starts, usize::MAX, continued)?;
        if !has_candidate
            && earlier.is_empty()
            && !self.rows.has(Key::Marked(Mark::Inferable), window.turns.clone())?
        {
            return Ok(());
        }
        let mut rows = self.rows.starting(window.turns.clone(), |row| match row {
            Row::Turn(it) => !it.facts.is_plumbing(),
            Row::Call(it) => it.is_left_to_inference() || it.is_discovered(),
            _ => false,
        })?;
        rows.extend(earlier);
        if rows.iter().filter_map(Row::turn).any(|it| it.facts.may_have_twin()) {
            self.restore_marks(rows.iter_mut().filter_map(Row::turn_mut))?;
        }
        let (turns, calls) =
            (|| rows.iter().filter_map(Row::turn), || rows.iter().filter_map(Row::call));
        let Inferred { decisions, twins } =
            link::infer(window, turns().map(|it| &it.facts), calls(), &sketches, self.rules);
        self.apply_decisions(
            decisions,
            calls().filter(|it| window.period.contains(&it.call.start_time)),
        )?;
        let own = turns().filter(|it| window.period.contains(&it.facts.turn.start_time));
        self.apply_twins(&twins, own)
    }

    /// Reads the marks of the model calls again, for the turns that were stored without them.
    fn restore_marks<'t>(&self, turns: impl Iterator<Item = &'t mut StoredTurn>) -> Result<()> {
        let unmarked = Vec::from_iter(turns.filter(|it| !it.facts.may_have_twin()));
        let model_calls = |stored: &StoredTurn| {
            Vec::from_iter(stored.members().into_iter().filter(|it| it.part == Part::ModelCall))
        };
        let members = unmarked.iter().map(|stored| model_calls(stored)).collect();
        for (stored, calls) in unmarked.into_iter().zip(spans::turn_spans(self.snapshot, members)?)
        {
            stored.facts.restore_marks(calls.iter().map(|call| call.head.borrowed()));
        }
        Ok(())
    }

    /// `calls` are those of the period, as they were before.
    fn apply_decisions<'c>(
        &mut self,
        decisions: Vec<Decision>,
        calls: impl Iterator<Item = &'c CallFacts>,
    ) -> Result<()> {
        let mut undecided = HashMap::from_iter(calls.map(|facts| (facts.id(), facts)));
        let mut discovered = BTreeMap::<_, Vec<_>>::new();
        for decision in decisions {
            let kind = decision.discovery.map(CallKind::Discovered);
            match undecided.get(&decision.call).filter(|it| kind.is_none_or(|kind| kind == it.kind))
            {
                Some(&facts) => {
                    undecided.remove(&decision.call);
                    self.apply(decision, facts)?;
                }
                None => discovered.entry(decision.call.0).or_default().push(decision),
            }
        }
        for facts in undecided.into_values().filter(|facts| facts.is_discovered()) {
            self.stale.inferred.extend(facts.inferred_turn);
            self.rows.remove(Place::of_call(facts));
            self.touch(facts.call.from_turn_id)?;
        }
        Vec::from_iter(discovered).chunks(TURNS_AT_ONCE).try_for_each(|it| self.add_discovered(it))
    }

    fn apply(&mut self, decision: Decision, facts: &CallFacts) -> Result<()> {
        if decision.is_applied_to(facts) {
            return Ok(());
        }
        self.stale.inferred.extend(facts.inferred_turn.into_iter().chain(decision.to_turn_id));
        let mut facts = facts.clone();
        decision.apply_to(&mut facts);
        self.revise_call(facts)
    }

    /// Describes the tool calls of some turns that have turned out to be handoffs.
    fn add_discovered(&mut self, by_sender: &[(TurnId, Vec<Decision>)]) -> Result<()> {
        let mut senders = Vec::new();
        for (turn_id, decisions) in by_sender {
            senders.extend(self.rows.turn(*turn_id)?.map(|stored| (stored, decisions)));
        }
        let members = senders.iter().map(|(stored, _)| stored.members()).collect();
        let spans = spans::turn_spans(self.snapshot, members)?;
        let expected = senders.iter().flat_map(|(stored, _)| stored.records());
        let bodies = Bodies::expecting(self.snapshot, expected)?;
        for ((StoredTurn { facts, .. }, decisions), spans) in senders.iter().zip(spans) {
            let wanted =
                Vec::from_iter(decisions.iter().filter_map(|it| Some((it.call, it.discovery?))));
            let calls = spans::with_group(facts, &spans, |group| {
                swarm_stitcher::describe_discovered(group, facts, &wanted, &|it| {
                    bodies.stitchable(it, self.rules)
                })
            });
            let mut calls = HashMap::from_iter(calls.into_iter().flatten().map(|it| (it.id(), it)));
            for decision in *decisions {
                let Some(mut call) = calls.remove(&decision.call) else { continue };
                call.keep_only_excerpts();
                self.stale.inferred.extend(decision.to_turn_id);
                decision.clone().apply_to(&mut call);
                self.revise_call(call)?;
            }
        }
        bodies.check()
    }

    fn apply_twins<'t>(
        &mut self,
        twins: &HashMap<TurnId, Twin>,
        turns: impl Iterator<Item = &'t StoredTurn>,
    ) -> Result<()> {
        for StoredTurn { facts, .. } in turns {
            let twin = twins.get(&facts.turn.turn_id).copied();
            let (original, cause) = (twin.and_then(Twin::original), facts.cause_with(twin));
            let is_as_before = facts.repeat_of == original && cause == facts.cause();
            // It is read again, since the decisions may have touched it.
            if !is_as_before && let Some(mut stored) = self.rows.turn(facts.turn.turn_id)? {
                stored.facts.repeat_of = original;
                self.stale.inferred.insert(stored.id());
                self.revise(stored.clone());
                self.set_cause(stored, cause)?;
            }
        }
        Ok(())
    }
}
