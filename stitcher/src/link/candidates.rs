//! Finds the turns that are worth comparing with a call, however many share its text or its time.

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use swarm_model::time::Nanos;
use swarm_model::{bot, handoff};

use super::MAX_SKEW;
use super::clocks::Pace;
use super::fit::Fit;
use super::likeness::{Likeness, Overlap};
use super::senders::Sender;
use crate::sketch::{Finder, Heard, Phrase};
use crate::{Sketch, TurnFacts};

/// How many turns on each side of a call's end are compared with it.
const NEAR_END: usize = 16;
/// How many turns from a call's start on are compared with it, where it may not have waited.
const NEAR_START: usize = 256;

/// A turn whose cause is left to inference.
pub(super) struct Receiver<'a> {
    pub facts: &'a TurnFacts,
    pub heard: Option<&'a Heard>,
}

impl<'a> Receiver<'a> {
    pub fn all(turns: impl Iterator<Item = &'a TurnFacts>, sketches: &[&'a Sketch]) -> Vec<Self> {
        let heard = HashMap::from_iter(sketches.iter().filter_map(|sketch| match sketch {
            Sketch::Heard(heard) => Some((heard.turn_id, heard)),
            Sketch::Said(_) => None,
        }));
        turns.map(|facts| Self { facts, heard: heard.get(&facts.turn.turn_id).copied() }).collect()
    }

    /// The digest of its message, which its session id may give where no text was recorded.
    pub fn digest(&self) -> Option<u64> {
        let turn = &self.facts.turn;
        let of_session = || handoff::message_digest_of_session(turn.session_id.as_ref()?);
        turn.message.as_ref().map(|message| message.digest).or_else(of_session)
    }
}

/// A call and a turn, and how their texts compare.
pub(super) struct Pair<'p, 'a> {
    pub sender: &'p Sender<'p>,
    pub turn: &'a TurnFacts,
    pub times: TurnTimes,
    pub message: Overlap,
    pub reply: Likeness,
    /// Whether several turns with the call's message end so close to it that a wrong clock could mix
    /// them up.
    pub is_common: bool,
}

/// What some turns have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Topic {
    Any,
    Digest(u64),
    Phrase(Phrase),
    Reply(u32),
}

/// A receiver, with its times at hand: most turns are ruled out by those alone.
#[derive(Clone, Copy)]
pub(super) struct TurnTimes {
    /// Its position among the receivers.
    pub position: usize,
    pub start: Nanos,
    pub end: Nanos,
}

/// Some turns, in two orders of time.
#[derive(Default)]
struct Timeline {
    by_start: Vec<TurnTimes>,
    by_end: Vec<TurnTimes>,
}

impl Timeline {
    /// The turns that end as near to an instant as clocks may differ.
    fn ending_about(&self, instant: Nanos) -> &[TurnTimes] {
        let turns = &self.by_end[self.by_end.partition_point(|it| it.end < instant - MAX_SKEW)..];
        &turns[..turns.partition_point(|it| it.end <= instant + MAX_SKEW)]
    }

    /// The turns that end, or start, close to a call. `ahead` is how far the sender's clock is ahead
    /// of theirs.
    fn near(&self, sender: &Sender<'_>, ahead: Nanos) -> [&[TurnTimes]; 2] {
        fn around(turns: &[TurnTimes], middle: usize, after: usize) -> &[TurnTimes] {
            &turns[middle.saturating_sub(NEAR_END)..turns.len().min(middle + after)]
        }
        let (Self { by_start, by_end }, start) = (self, sender.call.start_time);
        let end = sender.call.awaited_end().filter(|_| !sender.is_one_of_several);
        let ending = end
            .map(|end| around(by_end, by_end.partition_point(|it| it.end < end - ahead), NEAR_END));
        let may_not_wait = end.is_none() || sender.candidate.is_some();
        let starting = may_not_wait.then(|| {
            around(by_start, by_start.partition_point(|it| it.start < start - ahead), NEAR_START)
        });
        [ending, starting].map(Option::unwrap_or_default)
    }
}

/// A bot that has turns among the receivers, by its position in [`Candidates::bots`]. With none,
/// every bot is meant.
type Audience = Option<usize>;

pub(super) struct Candidates<'c, 'a> {
    receivers: &'c [Receiver<'a>],
    bots: Vec<&'a str>,
    bots_by_key: HashMap<String, Vec<usize>>,
    timelines: HashMap<(Topic, Audience), Timeline>,
    /// For each receiver, the senders' phrases that stand in its message, in order.
    found: Vec<Vec<Phrase>>,
}

impl<'c, 'a> Candidates<'c, 'a> {
    /// `receivers` are in order of start.
    pub fn new(senders: &[Sender<'_>], receivers: &'c [Receiver<'a>]) -> Self {
        let wanted = senders.iter().flat_map(|sender| {
            let is_named = sender.call.to_bot.is_some();
            topics(sender).map(move |topic| (topic, is_named))
        });
        let wanted = HashSet::from_iter(wanted);
        let messages = wanted.iter().filter_map(|(topic, _)| match topic {
            Topic::Phrase(phrase) => Some(*phrase),
            _ => None,
        });
        let finder = Finder::new(messages.chain(senders.iter().filter_map(|it| it.turns_reply)));
        let (mut bots, mut bot_numbers) = (Vec::new(), HashMap::default());
        let mut timelines = HashMap::<_, Timeline>::default();
        let mut found = Vec::new();
        for (position, receiver) in receivers.iter().enumerate() {
            let turn = &receiver.facts.turn;
            let times = TurnTimes { position, start: turn.start_time, end: turn.end_time };
            let bot = *bot_numbers.entry(turn.bot.as_str()).or_insert_with(|| {
                bots.push(turn.bot.as_str());
                bots.len() - 1
            });
            let phrases = receiver.heard.map(|it| finder.find_in(&it.words)).unwrap_or_default();
            let reply =
                receiver.heard.and_then(|heard| heard.reply).map(|it| Topic::Reply(it.hash));
            let topics = phrases.iter().copied().map(Topic::Phrase);
            for topic in
                topics.chain(receiver.digest().map(Topic::Digest)).chain(reply).chain([Topic::Any])
            {
                let is_wanted = |it: &Audience| {
                    topic == Topic::Any && it.is_some() || wanted.contains(&(topic, it.is_some()))
                };
                for audience in [Some(bot), None].into_iter().filter(is_wanted) {
                    let timeline = timelines.entry((topic, audience)).or_default();
                    timeline.by_start.push(times);
                    timeline.by_end.push(times);
                }
            }
            found.push(phrases);
        }
        for timeline in timelines.values_mut() {
            timeline.by_end.sort_unstable_by_key(|it| (it.end, it.position));
        }
        let mut bots_by_key = HashMap::<_, Vec<_>>::default();
        for (number, name) in bots.iter().enumerate() {
            bots_by_key.entry(bot::key(name)).or_default().push(number);
        }
        Self { receivers, bots, bots_by_key, timelines, found }
    }

    /// The turns that fit a call, each by its position. `pace` is that of its handoffs to a bot.
    pub fn fits(&self, sender: &Sender<'_>, pace: impl Fn(&str) -> Pace) -> Vec<(usize, Fit)> {
        let (mut fits, mut possible) = (Vec::new(), Vec::with_capacity(2 * NEAR_END));
        for audience in self.audiences(sender) {
            let common_pace = audience.map(|bot| pace(self.bots[bot]));
            let ahead = common_pace.and_then(|pace| pace.ahead).unwrap_or(0);
            let topics = topics(sender).chain(audience.map(|_| Topic::Any));
            let timelines = topics.filter_map(|topic| self.timelines.get(&(topic, audience)));
            for near in timelines.flat_map(|it| it.near(sender, ahead)) {
                for &turn in near {
                    let pace = common_pace.unwrap_or_else(|| pace(self.bot_at(turn.position)));
                    if Fit::is_possible(sender, turn, pace) {
                        possible.push((turn, pace));
                    }
                }
            }
            if possible.is_empty() {
                continue;
            }
            possible.sort_unstable_by_key(|(turn, _)| turn.position);
            possible.dedup_by_key(|(turn, _)| turn.position);
            let alike = Vec::from_iter(self.alike_ending_with(sender, audience).take(NEAR_END));
            fits.reserve(possible.len());
            fits.extend(possible.drain(..).filter_map(|(turn, pace)| {
                Some((turn.position, Fit::of(&self.pair(sender, turn, &alike)?, pace)?))
            }));
        }
        fits
    }

    /// The one turn with the call's message that ends about when the call does, if there is one.
    pub fn only_one_ending_with<'p>(&self, sender: &'p Sender<'p>) -> Option<Pair<'p, 'a>> {
        let [audience] = self.audiences(sender)[..] else { return None };
        self.pair(sender, self.alike_ending_with(sender, audience).exactly_one().ok()?, &[])
    }

    /// The bot that the call names. Otherwise its text chooses, and without that any other bot fits.
    fn audiences(&self, sender: &Sender<'_>) -> Vec<Audience> {
        match &sender.call.to_bot {
            _ if sender.is_copy => Vec::new(),
            Some(target) => {
                let keys = bot::keys_of_target(target).unique();
                keys.filter_map(|key| self.bots_by_key.get(&key))
                    .flatten()
                    .copied()
                    .map(Some)
                    .collect()
            }
            None if sender.said.is_some() => vec![None],
            None => {
                let others = self.bots.iter().positions(|bot| *bot != sender.call.from_bot);
                others.map(Some).collect()
            }
        }
    }

    pub fn bot_at(&self, position: usize) -> &str {
        &self.receivers[position].facts.turn.bot
    }

    fn alike_ending_with(
        &self,
        sender: &Sender<'_>,
        audience: Audience,
    ) -> impl Iterator<Item = TurnTimes> {
        // The digest, if there is one, and the longest phrase stand for the message.
        let topics = topics(sender).filter(|topic| !matches!(topic, Topic::Reply(_)));
        let topics = topics.take(if sender.call.message.is_some() { 2 } else { 1 });
        let timelines = Vec::from_iter(topics.filter_map(|it| self.timelines.get(&(it, audience))));
        let end = sender.call.end_time;
        let ending = timelines.into_iter().flat_map(move |it| end.map(|end| it.ending_about(end)));
        ending.flatten().copied().unique_by(|it| it.position)
    }

    /// `alike` are some of the turns that heard the call's message and end about when it does.
    fn pair<'p>(
        &self,
        sender: &'p Sender<'p>,
        times: TurnTimes,
        alike: &[TurnTimes],
    ) -> Option<Pair<'p, 'a>> {
        let position = times.position;
        let receiver = &self.receivers[position];
        let turn = receiver.facts;
        // Its audience has settled the name of a bot that is not verified.
        let is_other_bot = turn.turn.verified && !sender.call.may_go_to(&turn.turn);
        if is_other_bot || turn.turn.turn_id == sender.call.from_turn_id {
            return None;
        }
        let message = Overlap::of(sender, receiver, &self.found[position]);
        if message.likeness == Likeness::Different && sender.is_of_known_tool() {
            return None;
        }
        let began_after_call = sender.call.end_time.is_some_and(|end| end < times.start);
        if began_after_call
            && message.came_with_senders_reply(sender, receiver, &self.found[position])
        {
            return None;
        }
        // A later turn that was only told of the call, as part of a history, is no lookalike.
        let only_quotes = |other: &&TurnTimes| {
            let words = |it: &Receiver<'_>| it.heard.map_or(0, |heard| heard.words.len());
            message.likeness == Likeness::Same
                && words(&self.receivers[other.position]) > 2 * words(receiver)
        };
        let is_common = alike.iter().filter(|other| !only_quotes(other)).nth(1).is_some();
        let reply = Likeness::of_replies(sender, receiver);
        Some(Pair { sender, turn, times, message, reply, is_common })
    }
}

/// What a turn that the call caused would have in common with it.
fn topics(sender: &Sender<'_>) -> impl Iterator<Item = Topic> {
    let digest = sender.call.message.as_ref().map(|message| Topic::Digest(message.digest));
    let phrases = sender.said.into_iter().flat_map(|said| said.phrases.iter().chain(&said.opening));
    let replies = sender.said.filter(|_| sender.call.to_bot.is_none()).into_iter();
    let replies = replies.flat_map(|said| said.replies.iter().copied().map(Topic::Reply));
    digest.into_iter().chain(phrases.copied().map(Topic::Phrase)).chain(replies)
}
