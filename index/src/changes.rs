//! Writes turns and calls, and notes what each change makes stale.

use swarm_model::time::{HOUR, Nanos};
use swarm_stitcher::claims::{self, THREAD_REACH};
use swarm_stitcher::link::Window;
use swarm_stitcher::{Basis, CallFacts, CallKind, Cause, Description, Group, TurnId};

use crate::Result;
use crate::key::Key;
use crate::row::{Family, Place, Row, Sketches, StoredTurn};
use crate::shelves::ALWAYS;
use crate::update::Update;

impl Update<'_> {
    pub(crate) fn insert(&mut self, group: &Group<'_, '_>, described: Description) -> Result<()> {
        let Description { turn, calls, sketches, denials } = described;
        let stored = StoredTurn::new(turn, &sketches, denials, group, self.next_revision());
        // A turn that is written again has lost its cause, which a call may still give it.
        self.stale.inferred.extend(stored.facts.is_left_to_inference().then_some(stored.id()));
        self.turn_changed(&stored, 1)?;
        if !sketches.is_empty() {
            let (turn_id, turn_start) = (stored.id(), stored.facts.turn.start_time);
            self.rows.put(Row::Sketches(Sketches { turn_id, turn_start, list: sketches }.into()));
        }
        self.rows.put(stored);
        for mut call in calls {
            call.keep_only_excerpts();
            self.call_changed(&call);
            self.rows.put(call);
        }
        Ok(())
    }

    pub(crate) fn delete(&mut self, stored: &StoredTurn) -> Result<()> {
        for call in self.rows.calls(Key::CallsOf(stored.id()), ALWAYS)? {
            self.stale.inferred.extend(call.inferred_turn);
            self.call_changed(&call);
            self.rows.remove(Place::of_call(&call));
        }
        self.rows.remove(stored.place());
        self.rows.remove(stored.place_among(Family::Sketches));
        if stored.is_root() {
            self.rows.remove(stored.place_among(Family::Trees));
        }
        self.stale.moved.extend(self.rows.turn_ids(Key::CausedBy(stored.id()), ALWAYS)?);
        self.turn_changed(stored, -1)
    }

    pub(crate) fn set_cause(
        &mut self,
        mut stored: StoredTurn,
        cause: Option<(Cause, Basis)>,
    ) -> Result<()> {
        let old = stored.facts.cause();
        if old == cause {
            return Ok(());
        }
        self.stale.moved.push(stored.id());
        stored.facts.set_cause(cause);
        self.revise(stored);
        old.into_iter().chain(cause).try_for_each(|(cause, _)| self.cause_changed(cause))
    }

    /// Writes a turn that was changed in place, which changes its tree.
    pub(crate) fn revise(&mut self, mut stored: StoredTurn) {
        if stored.revision <= self.saved_revision {
            stored.revision = self.next_revision();
        }
        self.stale.trees.insert(stored.tree_id);
        self.rows.put(stored);
    }

    /// Writes a call whose link has changed.
    pub(crate) fn revise_call(&mut self, call: CallFacts) -> Result<()> {
        let sender = call.call.from_turn_id;
        if call.kind == CallKind::StandIn
            && let Some(mut stand_in) = self.rows.turn(sender)?
        {
            stand_in.facts.is_replaced = call.inferred_turn.is_some();
            self.revise(stand_in);
        }
        self.rows.put(call);
        self.touch(sender)
    }

    /// Marks a turn as changed, unless it is already.
    pub(crate) fn touch(&mut self, turn_id: TurnId) -> Result<()> {
        let saved = self.saved_revision;
        if let Some(stored) = self.rows.turn_if(turn_id, |it| it.revision <= saved)? {
            self.revise(stored);
        }
        Ok(())
    }

    pub(crate) fn instant_changed(&mut self, instant: Nanos) {
        self.stale.windows.extend(Window::holding(instant));
    }

    /// Notes that a turn was written, with a gain of 1, or deleted, with a gain of -1.
    fn turn_changed(&mut self, stored: &StoredTurn, gain: i64) -> Result<()> {
        let (facts, turn, stale) = (&stored.facts, &stored.facts.turn, &mut self.stale);
        stale.trees.insert(stored.tree_id);
        stale.moved.extend(turn.cause.map(|_| turn.turn_id));
        if let Some(instance) = facts.instance {
            stale.instances.insert((Key::bot(&turn.bot), instance));
            stale
                .lost_work
                .extend((gain < 0).then_some(turn.start_time - HOUR..turn.start_time + 1));
        }
        if !facts.is_plumbing() {
            *self.turns_gained.entry(turn.bot.clone()).or_default() += gain;
            stale.claims.extend((facts.claim.is_some() || facts.is_open).then_some(turn.turn_id));
            if let Some(thread) = facts.thread() {
                let followers = turn.start_time..turn.start_time + THREAD_REACH + 1;
                stale.threads.entry(thread).or_default().push(followers);
            }
            stale.windows.extend(stored.windows());
        }
        turn.cause.map_or(Ok(()), |cause| self.cause_changed(cause))
    }

    fn call_changed(&mut self, call: &CallFacts) {
        self.instant_changed(call.call.start_time);
        self.stale.senders.insert(call.call.from_turn_id);
        for name in call.names().into_iter().flatten() {
            self.stale.call_names.entry(name).or_default().push(claims::claimants_start(call));
        }
    }

    /// Notes that a turn gained or lost this cause.
    fn cause_changed(&mut self, cause: Cause) -> Result<()> {
        self.stale.senders.extend(claims::claims_call(cause).then_some(cause.turn_id));
        self.touch(cause.turn_id)
    }
}
