//! Sorts spans into turns.

mod forest;
mod prompts;
mod trace;
mod transfers;

use foldhash::HashMap;
use swarm_model::hermes::Role;
use swarm_model::{Head, SpanId};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::prompts::Prompt;
use self::trace::Trace;
use crate::{Cause, Form, Load, Merged, Turn, TurnId};

/// The spans of one turn.
pub struct Group<'s, 'a> {
    pub id: TurnId,
    pub form: Form,
    /// The turn's own span, or its first if it has none.
    pub first: &'s Merged<'a>,
    /// In order of start, each with whether it is a model call that counts.
    pub members: Vec<(&'s Merged<'a>, bool)>,
    /// The cause that parent ids give, with the position of its turn among the groups.
    pub cause: Option<(usize, Cause)>,
}

impl<'s, 'a> Group<'s, 'a> {
    /// The group that a turn was described from, given its spans in order of start.
    pub fn of(turn: &Turn, members: Vec<(&'s Merged<'a>, bool)>) -> Option<Self> {
        let own = turn.own_span(&Vec::from_iter(members.iter().map(|(span, _)| span.head.clone())));
        let first = members.get(own.unwrap_or(0))?.0;
        Some(Self { id: turn.turn_id, form: turn.form, first, members, cause: None })
    }

    /// The spans that did the turn's work. A session outlasts it.
    pub(crate) fn heads(&self) -> impl DoubleEndedIterator<Item = &'s Head<&'a str>> + Clone {
        let heads = self.members.iter().map(|(span, _)| &span.head);
        heads.filter(|head| head.role() != Some(Role::Session))
    }

    /// Ids for when another turn has [`id`](Self::id) too: span ids are unique only in a trace.
    pub fn spare_ids(&self) -> impl Iterator<Item = TurnId> + use<> {
        let Head { trace_id, span_id, sender, .. } = self.first.head;
        let identity = format!("{trace_id}{span_id}{sender:?}");
        (0..).map(move |attempt| SpanId(xxh3_64_with_seed(identity.as_bytes(), attempt)))
    }
}

/// Groups spans that are in order of trace id, then span id, as [`merge`](crate::merge) gives them.
pub fn group<'s, 'a, E>(
    spans: &'s [Merged<'a>],
    mut load: impl Load<E>,
) -> Result<Vec<Group<'s, 'a>>, E> {
    /// How many prompts are in memory at once.
    const PROMPTS_AT_ONCE: usize = 96;

    let traces = spans.chunk_by(|left, right| left.head.trace_id == right.head.trace_id);
    let traces = Vec::from_iter(traces.map(Trace::new));
    let unplaced = traces.iter().enumerate().flat_map(|(position, trace)| {
        trace.unplaced_calls().map(move |(call, span)| (position, call, span))
    });
    let mut prompts = Vec::from_iter(traces.iter().map(|_| HashMap::default()));
    for calls in Vec::from_iter(unplaced).chunks(PROMPTS_AT_ONCE) {
        let loaded = load(&Vec::from_iter(calls.iter().map(|(.., span)| *span)))?;
        for ((trace, call, _), span) in calls.iter().zip(loaded) {
            prompts[*trace].extend(Prompt::of(&span).map(|prompt| (*call, prompt)));
        }
    }

    let mut groups = Vec::new();
    for (trace, prompts) in traces.into_iter().zip(prompts) {
        let earlier = groups.len();
        groups.extend(trace.finish(&prompts).into_iter().map(|mut group| {
            group.cause = group.cause.map(|(turn, cause)| (earlier + turn, cause));
            group
        }));
    }
    Ok(groups)
}
