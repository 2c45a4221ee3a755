//! The rule on bots that wait on each other.
//!
//! It is no fault for a bot to ask a question of the bot that waits for it. It is one when that
//! question is not taken up, since then neither can go on.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use foldhash::HashSet;
use itertools::Itertools;
use swarm_model::bot;
use swarm_model::time::{self, Nanos, SECOND};

use super::{Finding, Rule};
use crate::{Handoff, Tree, TurnId};

/// How long a free bot may take to begin a turn, and to tell of it.
const UPTAKE_LIMIT: Nanos = 30 * SECOND;

/// A handoff whose sender is waiting now. Bots are known by their [`bot::key`].
struct Wait<'t> {
    tree_id: TurnId,
    handoff: &'t Handoff,
    sender: String,
    receiver: String,
}

/// One finding for each ring of waiting bots, at the oldest of its calls that no turn has taken up.
pub fn mutual_waits(open_trees: &[Tree], now: Nanos) -> Vec<Finding> {
    let mut waits = Vec::from_iter(open_trees.iter().flat_map(waits_in));
    waits.sort_by_key(|wait| (wait.handoff.call.start_time, wait.handoff.call.call_span_id));
    let ignored = waits.iter().filter(|Wait { handoff, .. }| {
        handoff.to_turn_id.is_none() && now - handoff.call.start_time > UPTAKE_LIMIT
    });
    let rings = ignored.filter_map(|wait| ring_from(wait, &waits));
    let rings =
        rings.unique_by(|ring| BTreeSet::from_iter(ring.iter().map(|it| it.sender.clone())));
    rings.map(|ring| finding(&ring, now)).collect()
}

fn waits_in(tree: &Tree) -> impl Iterator<Item = Wait<'_>> {
    let running = tree.turns.iter().filter(|turn| !turn.is_complete());
    let running = HashSet::from_iter(running.map(|turn| turn.turn_id));
    tree.handoffs.iter().filter_map(move |handoff| {
        let call = &handoff.call;
        let sender = bot::key(&call.from_bot);
        let receiver = bot::keys_of_target(call.to_bot.as_deref()?).next()?;
        let is_waiting = call.end_time.is_none() && running.contains(&call.from_turn_id);
        let tree_id = tree.summary.tree_id;
        (is_waiting && sender != receiver).then_some(Wait { tree_id, handoff, sender, receiver })
    })
}

/// The shortest chain of waits that begins with `first` and leads back to its sender.
fn ring_from<'w, 't>(first: &'w Wait<'t>, waits: &'w [Wait<'t>]) -> Option<Vec<&'w Wait<'t>>> {
    let mut chains_to = BTreeMap::from([(&first.receiver, vec![first])]);
    let mut reached = VecDeque::from([&first.receiver]);
    while let Some(bot) = reached.pop_front() {
        for wait in waits.iter().filter(|wait| wait.sender == *bot) {
            if !chains_to.contains_key(&wait.receiver) {
                chains_to.insert(&wait.receiver, [&chains_to[bot][..], &[wait]].concat());
                reached.push_back(&wait.receiver);
            }
        }
    }
    chains_to.remove(&first.sender)
}

fn finding(ring: &[&Wait<'_>], now: Nanos) -> Finding {
    let (call, receiver) = (&ring[0].handoff.call, &ring[1].handoff.call.from_bot);
    let bots = ring.iter().map(|wait| &wait.handoff.call.from_bot).chain([&call.from_bot]);
    let detail = format!(
        "each waits for the next: {}; {receiver} has not taken up its message in {}",
        bots.format(" → "),
        time::duration(now - call.start_time)
    );
    let subject = (call.from_bot.as_str(), call.call_span_id, call.start_time);
    Finding {
        tree_id: Some(ring[0].tree_id),
        target: Some(receiver.clone()),
        tool_name: call.tool_name.clone(),
        ..Finding::new(Rule::MutualWait, subject, &detail)
    }
}
