//! Gives each turn an id that no other turn has.
//!
//! A turn wants the id of its span, but span ids are unique only within a trace, and a bot can send
//! any id that it has seen. A turn that cannot have the id it wants takes a spare one.

use foldhash::HashSet;
use itertools::Itertools;
use swarm_model::{SpanId, TraceId};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Form, Group, TurnFacts, TurnId};

/// A turn that wants an id.
#[derive(Clone, Copy, Debug)]
pub struct Contender<'a> {
    verified_bot: Option<&'a str>,
    first_record: u64,
    /// Whether the id is that of its own span. Otherwise it only borrows the id of a missing parent.
    is_owner: bool,
}

impl<'a> Contender<'a> {
    pub fn of_turn(facts: &'a TurnFacts, first_record: u64) -> Self {
        let verified_bot = facts.turn.verified.then_some(facts.turn.bot.as_str());
        Self { verified_bot, first_record, is_owner: facts.turn.form != Form::Awaited }
    }

    fn of_group(group: &Group<'_, 'a>) -> Self {
        let records = group.members.iter().flat_map(|member| member.span.records());
        Self {
            verified_bot: group.first.head.sender,
            first_record: records.min().unwrap_or_default(),
            is_owner: group.form != Form::Awaited,
        }
    }
}

/// The position of the contender that keeps the id, if any does.
///
/// The verified bot that used it first has it to itself, so that no other bot can take it away.
/// Among that bot's turns, or among unverified ones, the order of arrival plays no part.
fn keeper(contenders: &[Contender<'_>]) -> Option<usize> {
    let verified = contenders.iter().filter(|it| it.verified_bot.is_some());
    let bot = verified.min_by_key(|it| it.first_record).and_then(|it| it.verified_bot);
    let entitled = Vec::from_iter(contenders.iter().positions(|it| it.verified_bot == bot));
    match entitled[..] {
        [only] => Some(only),
        _ => entitled.into_iter().filter(|at| contenders[*at].is_owner).exactly_one().ok(),
    }
}

/// The turns that are not among the groups being named.
pub trait Others {
    type Error;

    /// Those that want an id, each with the number of its first record.
    fn wanting(&self, id: SpanId) -> Result<Vec<(TurnFacts, u64)>, Self::Error>;

    /// The one that has an id.
    fn holding(&self, id: TurnId) -> Result<Option<TurnFacts>, Self::Error>;
}

/// Names the groups. `released` are ids that turns which are gone had wanted.
///
/// Returns the other turns whose ids must change too. If there are any, the groups must be made
/// and named again together with those.
pub fn name<O: Others>(
    groups: &mut [Group<'_, '_>],
    released: impl Iterator<Item = SpanId>,
    others: &O,
) -> Result<Vec<TurnFacts>, O::Error> {
    let mut wanted = groups.iter().enumerate().map(|(at, it)| (it.id, at)).into_group_map();
    for id in released {
        wanted.entry(id).or_default();
    }
    let (mut displaced, mut losers) = (Vec::new(), Vec::new());
    for (id, positions) in &wanted {
        let outsiders = others.wanting(*id)?;
        displaced.extend(others.holding(*id)?.filter(|holder| holder.contested_id.is_some()));
        if outsiders.is_empty() && positions.len() <= 1 {
            continue;
        }
        let inside = positions.iter().map(|at| Contender::of_group(&groups[*at]));
        let outside = outsiders.iter().map(|(facts, first)| Contender::of_turn(facts, *first));
        let keeper = keeper(&Vec::from_iter(inside.chain(outside)));
        let numbered = positions.iter().enumerate();
        losers.extend(numbered.filter(|(number, _)| keeper != Some(*number)).map(|(_, at)| *at));
        for (number, (facts, _)) in (positions.len()..).zip(outsiders) {
            if facts.contested_id.is_none() != (keeper == Some(number)) {
                displaced.push(facts);
            }
        }
    }

    let mut taken = HashSet::from_iter(wanted.into_keys());
    for loser in losers.into_iter().sorted_unstable() {
        let group = &mut groups[loser];
        for spare in spare_ids(group.first.head.trace_id, group.id, group.bot()) {
            if others.holding(spare)?.is_none() && taken.insert(spare) {
                (group.contested_id, group.id) = (Some(group.id), spare);
                break;
            }
        }
    }
    let ids = Vec::from_iter(groups.iter().map(|group| group.id));
    for (turn, cause) in groups.iter_mut().filter_map(|group| group.cause.as_mut()) {
        cause.turn_id = ids[*turn];
    }
    Ok(displaced)
}

/// The id that a turn has, or had, while the one that it wants is contested.
pub fn spare_id(facts: &TurnFacts) -> Option<TurnId> {
    spare_ids(facts.turn.trace_id, facts.natural_id(), &facts.turn.bot).next()
}

fn spare_ids(trace: TraceId, wanted: SpanId, bot: &str) -> impl Iterator<Item = TurnId> + use<> {
    let identity = [&trace.to_bytes()[..], &wanted.to_bytes(), bot.as_bytes()].concat();
    (0..).map(move |attempt| SpanId(xxh3_64_with_seed(&identity, attempt)))
}
