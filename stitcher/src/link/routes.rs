//! Judges each tool that is not known to pass work on, by all its calls in the window.
//!
//! One call cannot always show the difference between a handoff and a log line with the same words.
//! But nearly every call of a real handoff tool is followed by a turn that fits, and few others are.

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use swarm_model::time::{Nanos, SECOND};

use super::Decision;
use super::candidates::Receiver;
use super::fit::{Fit, START_MARGIN};
use super::senders::Sender;
use crate::rules::Stance;
use crate::sketch::conversation;
use crate::{Discovery, Link, Outcome, Rules, Turn};

/// The share of a tool's calls that must be followed by a turn that fits.
const MIN_SHARE: f64 = 0.6;
/// With this share and this many links, a call that reached nobody is a handoff too.
const SURE_SHARE: f64 = 0.75;
const SURE_LINKS: usize = 3;
/// People ask several bots the same thing. So until a tool has that many fits, a call that only
/// repeats its own turn's message fits no turn that began later than this.
const ECHO_DELAY: Nanos = 10 * SECOND;
/// What a fit costs for resting on its tool's other calls, so that a known tool's call wins.
const UNKNOWN_TOOL_PRICE: Nanos = START_MARGIN + 2 * SECOND;
/// What it costs if none of those fitted, so that the better of two tools wins.
const MISS_PRICE: Nanos = 60 * SECOND;

/// A bot, its tool, and the program that the tool ran.
type Key<'a> = (&'a str, &'a str, u16);

#[derive(Default)]
struct Route<'a> {
    calls: usize,
    /// How many of the last of them only filed something that no turn took up.
    unheard: usize,
    /// How many of them some turn fits, and in how many of those the call waited for it.
    fitted: usize,
    waited: usize,
    turns: HashSet<usize>,
    /// The bots that heard more of its words than they could by chance.
    receivers: HashSet<&'a str>,
}

impl Route<'_> {
    fn share(&self) -> f64 {
        // A worker that has stopped does not disprove the queue that it used to read.
        let has_stopped = self.fitted >= SURE_LINKS && !self.waits();
        let calls = self.calls - if has_stopped { self.unheard } else { 0 };
        self.fitted.min(self.turns.len()) as f64 / calls as f64
    }

    fn waits(&self) -> bool {
        2 * self.waited > self.fitted
    }
}

pub(super) struct Routes<'r, 'a> {
    senders: &'r [Sender<'a>],
    routes: HashMap<Key<'a>, Route<'a>>,
    rules: &'r Rules,
}

impl<'r, 'a> Routes<'r, 'a> {
    /// Drops the fits that their routes do not bear out, and prices the others.
    pub fn judge(
        senders: &'r [Sender<'a>],
        receivers: &[Receiver<'a>],
        fits: &mut [Vec<(usize, Fit)>],
        rules: &'r Rules,
    ) -> Self {
        let bot = |turn: usize| receivers[turn].facts.turn.bot.as_str();
        let mut routes = HashMap::<_, Route<'_>>::default();
        for (sender, fits) in senders.iter().zip(&mut *fits) {
            let Some(key) = key(sender) else { continue };
            fits.retain(|(turn, fit)| {
                fit.is_self_evident() || may_pass_work(sender, &receivers[*turn].facts.turn, fit)
            });
            let route = routes.entry(key).or_default();
            let convincing = || fits.iter().filter(|(_, fit)| fit.is_convincing);
            let is_receipt = sender.candidate.is_some_and(|call| !call.has_long_result);
            route.calls += 1;
            route.unheard = if convincing().next().is_some() {
                0
            } else {
                route.unheard + usize::from(is_receipt)
            };
            route.fitted += usize::from(convincing().next().is_some());
            route.waited += usize::from(convincing().any(|(_, fit)| fit.waited));
            route.turns.extend(convincing().map(|(turn, _)| *turn));
            let telling =
                convincing().filter(|(_, fit)| fit.is_distinctive || fit.is_self_evident());
            route.receivers.extend(telling.map(|(turn, _)| bot(*turn)));
        }
        for (sender, fits) in senders.iter().zip(fits) {
            let Some(key @ (from, tool, _)) = key(sender) else { continue };
            let route = &routes[&key];
            // A call that would have waited did not cause a turn that ran after it.
            let gave_up = sender.call.outcome != Outcome::Answered;
            fits.retain_mut(|(turn, fit)| {
                let is_pinned = rules.stance_on(from, tool, bot(*turn)) == Some(Stance::Pinned);
                if fit.is_self_evident() {
                    return true;
                }
                let share = if is_pinned { 1.0 } else { route.share() };
                fit.cost += UNKNOWN_TOOL_PRICE + ((1.0 - share) * MISS_PRICE as f64) as Nanos;
                let is_echo = sender.candidate.is_some_and(|call| call.is_echo) && !fit.waited;
                let may_be_chance = is_echo && fit.lag > ECHO_DELAY && route.fitted < SURE_LINKS;
                let is_borne_out =
                    share >= MIN_SHARE && route.receivers.contains(bot(*turn)) && !may_be_chance;
                (is_pinned || is_borne_out) && (fit.waited || gave_up || !route.waits())
            });
        }
        Self { senders, routes, rules }
    }

    /// The decisions, one for each sender, that are about handoffs.
    pub fn keep_handoffs(
        &self,
        decisions: Vec<Decision>,
    ) -> impl Iterator<Item = (&'r Sender<'a>, Decision)> {
        let linked = self.senders.iter().zip(&decisions).filter(|(_, it)| it.to_turn_id.is_some());
        let links = linked.filter_map(|(sender, _)| key(sender)).counts();
        self.senders.iter().zip(decisions).filter_map(move |(sender, mut decision)| {
            let Some(key @ (from, tool, _)) = key(sender) else { return Some((sender, decision)) };
            let route = &self.routes[&key];
            let links = links.get(&key).copied().unwrap_or(0);
            let is_sure = route.share() >= SURE_SHARE && links >= SURE_LINKS
                || self.rules.pins_tool(from, tool);
            let is_handoff = match decision.link {
                Link::None => is_sure,
                Link::Ambiguous => is_sure || links > 0 || route.calls == route.fitted,
                _ => true,
            };
            decision.discovery.get_or_insert(Discovery { phrase: 0, waited: route.waits() });
            if decision.to_turn_id.is_some()
                && (route.calls > 1 || decision.discovery.is_some_and(|it| !it.waited))
            {
                let (fitted, calls) = (route.fitted, route.calls);
                decision.evidence +=
                    &format!("; a turn fits {fitted} of this tool's {calls} calls nearby");
            }
            is_handoff.then_some((sender, decision))
        })
    }
}

fn key<'a>(sender: &Sender<'a>) -> Option<Key<'a>> {
    sender.candidate.map(|it| (it.from_bot.as_str(), it.tool_name.as_str(), it.program))
}

/// Whether a call whose reply does not prove it can have passed work to a turn.
fn may_pass_work(sender: &Sender<'_>, turn: &Turn, fit: &Fit) -> bool {
    sender.candidate.is_some_and(|call| {
        // Two turns that were asked one question, of which the first looked it up.
        let is_same_question =
            call.is_echo && (turn.bot == call.from_bot || call.has_long_result && !fit.waited);
        // Whoever talks with a bot sees what its tools say, and may take it up in their next message.
        let is_next_message =
            !fit.waited && call.conversation.is_some_and(|it| Some(it) == conversation(turn));
        !call.only_keeps_text && !is_same_question && !is_next_message
    })
}
