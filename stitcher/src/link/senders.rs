//! The calls that inference works on: those of known tools, and any others that said something.

use std::borrow::Cow;
use std::ops::Range;

use foldhash::HashMap;
use swarm_model::time::Nanos;

use crate::claims::is_unique;
use crate::sketch::{Candidate, Phrase, Said};
use crate::{Call, CallFacts, CallId, CallKind, Link, Sketch};

/// A call that may have caused a turn, as a `Receiver` is a turn that may have been caused.
pub(super) struct Sender<'a> {
    pub id: CallId,
    pub call: Cow<'a, Call>,
    pub said: Option<&'a Said>,
    /// Present where the tool is not known to pass work on.
    pub candidate: Option<&'a Candidate>,
    /// For such a tool, the reply that its own turn went on to give, unless it passed that on.
    pub turns_reply: Option<Phrase>,
    pub is_stand_in: bool,
    /// Whether its span waited for other receivers too, and so may have ended long after its own.
    pub is_one_of_several: bool,
    /// Whether it is a copy of a call that another verified bot had already sent.
    pub is_copy: bool,
}

impl<'a> Sender<'a> {
    /// Those that start in a period, in order of start.
    pub fn all(
        starts: &Range<Nanos>,
        calls: impl Iterator<Item = &'a CallFacts>,
        sketches: &[&'a Sketch],
    ) -> Vec<Self> {
        let said = sketches.iter().filter_map(|sketch| match sketch {
            Sketch::Said(said) if starts.contains(&said.start_time) => Some(said),
            _ => None,
        });
        let (unknown, known): (Vec<_>, Vec<_>) = said.partition(|said| said.candidate.is_some());
        let said_by = HashMap::from_iter(known.into_iter().map(|said| (said.call_id(), said)));
        let calls =
            calls.filter(|it| it.is_left_to_inference() && starts.contains(&it.call.start_time));
        let calls = Vec::from_iter(calls);
        let originals = first_arrivals(&calls);
        let of_known = calls.iter().map(|&facts| {
            let mut originals =
                fingerprints(facts).filter_map(|fingerprint| originals.get(&fingerprint));
            Self {
                id: facts.id(),
                call: Cow::Borrowed(&facts.call),
                said: said_by.get(&facts.id()).copied(),
                candidate: None,
                turns_reply: None,
                is_stand_in: facts.kind == CallKind::StandIn,
                is_one_of_several: facts.is_one_of_several,
                is_copy: originals.any(|first| first.call.from_bot != facts.call.from_bot),
            }
        });
        let replies = HashMap::from_iter(sketches.iter().filter_map(|sketch| match sketch {
            Sketch::Heard(heard) => Some((heard.turn_id, heard.reply?)),
            Sketch::Said(_) => None,
        }));
        let of_unknown = unknown
            .into_iter()
            .filter_map(|said| Self::of_candidate(said, replies.get(&said.from_turn_id).copied()));
        let mut senders = Vec::from_iter(of_known.chain(of_unknown));
        senders.sort_by_key(|sender| (sender.call.start_time, sender.id));
        senders
    }

    fn of_candidate(said: &'a Said, turns_reply: Option<Phrase>) -> Option<Self> {
        let candidate = said.candidate.as_ref()?;
        let call = Call {
            call_span_id: said.call_span_id,
            from_turn_id: said.from_turn_id,
            from_bot: candidate.from_bot.clone(),
            to_bot: None,
            tool_name: Some(candidate.tool_name.clone()),
            tool_call_id: None,
            start_time: said.start_time,
            end_time: candidate.duration.map(|duration| said.start_time + duration),
            time_estimated: false,
            message: None,
            reply: None,
            outcome: candidate.outcome,
            from_turn_ended: true,
            link: Link::None,
            evidence: String::new(),
        };
        Some(Self {
            id: said.call_id(),
            call: Cow::Owned(call),
            said: Some(said),
            candidate: Some(candidate),
            turns_reply: turns_reply.filter(|reply| !said.phrases.contains(reply)),
            is_stand_in: false,
            is_one_of_several: false,
            is_copy: false,
        })
    }

    pub fn is_of_known_tool(&self) -> bool {
        self.candidate.is_none() && !self.is_stand_in
    }

    /// The sender, and the receiver that the call names.
    pub fn bots(&self) -> (&str, Option<&str>) {
        (&self.call.from_bot, self.call.to_bot.as_deref())
    }
}

/// Something that two calls with one message would not share by chance.
#[derive(PartialEq, Eq, Hash)]
enum Fingerprint<'a> {
    Span(u64),
    Start(Nanos),
    CallId(&'a str),
}

/// The fingerprints of a verified call, each with the digest of its message.
fn fingerprints(facts: &CallFacts) -> impl Iterator<Item = (u64, Fingerprint<'_>)> {
    let call = &facts.call;
    let call_id = call.tool_call_id.as_deref().filter(|id| is_unique(id)).map(Fingerprint::CallId);
    let fingerprints =
        [Fingerprint::Span(call.call_span_id.0), Fingerprint::Start(call.start_time)].into_iter();
    let digest = facts.arrival.and(call.message.as_ref()).map(|message| message.digest);
    fingerprints.chain(call_id).filter_map(move |fingerprint| Some((digest?, fingerprint)))
}

fn first_arrivals<'a>(calls: &[&'a CallFacts]) -> HashMap<(u64, Fingerprint<'a>), &'a CallFacts> {
    let mut firsts = HashMap::default();
    for &facts in calls {
        for fingerprint in fingerprints(facts) {
            let first: &mut &CallFacts = firsts.entry(fingerprint).or_insert(facts);
            if facts.arrival < first.arrival {
                *first = facts;
            }
        }
    }
    firsts
}
