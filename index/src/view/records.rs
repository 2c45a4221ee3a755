//! What a scan of the stored columns needs from the index to give each span and model call once.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use swarm_model::time::Nanos;
use swarm_stitcher::{Part, TurnId};
use swarm_store::Seq;

use super::View;
use crate::key::Mark;
use crate::row::Family;
use crate::{Result, members};

/// The record that stands for a span, with who made it if it is a model call that counts.
pub type Ruling = (Seq, Option<Arc<CallOwner>>);

#[derive(Serialize, Deserialize)]
pub struct CallOwner {
    pub tree_id: TurnId,
    pub turn_id: TurnId,
    pub bot: String,
    /// The model of those of its calls that name none.
    pub model: Option<String>,
}

impl View {
    /// Says which spans of the turns that were active in a period are model calls, in order of record.
    ///
    /// Usually a turn's model calls are just its `llm` spans. Such turns are left out, unless `all`.
    pub fn model_calls(&self, period: Range<Nanos>, all: bool) -> Result<Vec<Ruling>> {
        let shelves = match all {
            true => self.rows.shelves.active(Family::Turns, &period)?,
            false => self.rows.shelves.active_with(Mark::NeedingRulings, &period)?,
        };
        let mut rulings = Vec::new();
        self.each_turn(shelves, |stored| {
            if (all || stored.needs_rulings()) && stored.was_active(&period) {
                let (bot, model) = (stored.facts.turn.bot.clone(), stored.facts.model.clone());
                let caller = Arc::new(CallOwner {
                    tree_id: stored.tree_id,
                    turn_id: stored.id(),
                    bot,
                    model,
                });
                for record in members::records(&stored.packed_members) {
                    match record.part() {
                        Some(Part::ModelCall) if !stored.is_folded() => {
                            rulings.push((record.seq, Some(caller.clone())))
                        }
                        Some(_) if !all => rulings.push((record.seq, None)),
                        _ => {}
                    }
                }
            }
        })?;
        rulings.sort_unstable_by_key(|(seq, _)| *seq);
        Ok(rulings)
    }

    /// Visits the records of each span that has several, at least if one of them starts in a period.
    /// With them comes whether the span is a [blend](crate::StoredMember::is_blend).
    pub fn each_copied_span(
        &self,
        period: Range<Nanos>,
        mut visit: impl FnMut(&[Seq], bool),
    ) -> Result<()> {
        for turn in self.rows.shelves.members_with_copies(&period)? {
            members::each_copied(&turn, &mut visit);
        }
        Ok(())
    }
}
