//! The index keeps excerpts. Whole texts are found by describing their turns again.

use foldhash::HashMap;
use swarm_model::Span;
use swarm_stitcher::{Call, Group, Member, Merged, Rules, Text};
use swarm_store::Snapshot;

use crate::members::{TURNS_AT_ONCE, loader};
use crate::{Result, StoredTurn};

pub fn has_excerpt((stored, calls): &(StoredTurn, Vec<Call>)) -> bool {
    let of_calls = calls.iter().flat_map(|call| [&call.message, &call.reply]);
    let texts = [&stored.turn.message, &stored.turn.reply].into_iter().chain(of_calls);
    texts.flatten().any(Text::may_be_cut)
}

/// `members` are the spans of each turn that has an excerpt. Bodies that they lack are read.
pub fn restore_texts(
    snapshot: &Snapshot,
    rules: &Rules,
    turns: &mut [(StoredTurn, Vec<Call>)],
    members: &[Vec<Member>],
) -> Result<()> {
    let cut = turns.iter_mut().zip(members).filter(|(turn, _)| has_excerpt(turn));
    for turns in Vec::from_iter(cut).chunks_mut(TURNS_AT_ONCE) {
        let mut in_hand = HashMap::default();
        let spans = Vec::from_iter(turns.iter().map(|((stored, _), members)| {
            Vec::from_iter(stored.members().into_iter().zip(*members).map(|(listed, member)| {
                let (first_record, other_records) =
                    (listed.records[0], listed.records[1..].to_vec());
                if !member.span.body.attributes.is_empty() {
                    in_hand.insert(first_record, &member.span);
                }
                let span =
                    Merged { head: member.span.head.borrowed(), first_record, other_records };
                (span, listed.is_model_call)
            }))
        }));
        let load = |wanted: &[&Merged<'_>]| -> Result<Vec<Span>> {
            let held = |span: &&Merged<'_>| in_hand.get(&span.first_record).copied();
            let lacking =
                Vec::from_iter(wanted.iter().filter(|span| held(span).is_none()).copied());
            let mut read = loader(snapshot)(&lacking)?.into_iter();
            Ok(wanted
                .iter()
                .filter_map(|span| held(span).cloned().or_else(|| read.next()))
                .collect())
        };
        let regrouped = turns.iter_mut().zip(&spans).filter_map(|((turn, _), spans)| {
            let members = spans.iter().map(|(span, counts)| (span, *counts)).collect();
            Some((Group::of(&turn.0.turn, members)?, turn))
        });
        let (groups, turns): (Vec<_>, Vec<_>) = regrouped.unzip();
        let described = swarm_stitcher::describe(&Vec::from_iter(&groups), rules, load)?;
        for ((stored, calls), (turn, whole_calls)) in turns.into_iter().zip(described) {
            (stored.turn.message, stored.turn.reply) = (turn.message, turn.reply);
            let mut whole_calls =
                HashMap::from_iter(whole_calls.into_iter().map(|call| (call.call_span_id, call)));
            for call in calls {
                if let Some(whole) = whole_calls.remove(&call.call_span_id) {
                    (call.message, call.reply) = (whole.message, whole.reply);
                }
            }
        }
    }
    Ok(())
}
