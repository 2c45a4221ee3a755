//! Plays many scenes at once, in time order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::time::SystemTime;

use opentelemetry_proto::tonic::trace::v1::Span;
use rand::prelude::*;

use crate::batcher::Batcher;
use crate::scene::Scene;
use crate::script::{BotIndex, Cast, Conversation, Session};
use crate::shape::Subject;
use crate::timeline::{MS, Timeline};
use crate::{Export, Shape, Team, Truth};

/// Past this many sessions the idle ones are forgotten, as after a gateway's restart.
const MAX_SESSIONS: usize = 100_000;

/// A team at work: yields its export requests in the order it sends them.
pub struct Simulation {
    team: Team,
    cast: Cast,
    conversations: Box<dyn Iterator<Item = Conversation> + Send>,
    rng: StdRng,
    agenda: BinaryHeap<Reverse<(u64, Event)>>,
    scenes: HashMap<usize, Scene>,
    requests_started: usize,
    sessions: HashMap<(BotIndex, Session), Trace>,
    batchers: Vec<Batcher>,
    truth: Truth,
}

/// At the same instant, these happen in the order listed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    PersonArrives,
    TurnStarts { scene: usize, turn: usize },
    SpanOpens { scene: usize, turn: usize, step: usize },
    SpanEnds { scene: usize, turn: usize, step: usize },
    SceneEnds { scene: usize },
    BatchMayBeDue { bot: BotIndex },
}

/// Hermes has one trace for each session.
struct Trace {
    id: u128,
    busy_until: u64,
}

impl Simulation {
    pub(crate) fn new(
        team: Team,
        cast: Cast,
        conversations: impl Iterator<Item = Conversation> + Send + 'static,
    ) -> Self {
        let start = team.start.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let arrival = || Reverse((start.as_nanos() as u64, Event::PersonArrives));
        Self {
            conversations: Box::new(conversations),
            rng: StdRng::seed_from_u64(team.seed),
            agenda: std::iter::repeat_with(arrival).take(team.concurrency).collect(),
            scenes: HashMap::new(),
            requests_started: 0,
            sessions: HashMap::new(),
            batchers: (0..cast.bots.len()).map(|bot| Batcher::new(&team, &cast, bot)).collect(),
            truth: Truth::default(),
            team,
            cast,
        }
    }

    /// The truth about the requests that have ended since the last call, each of them whole.
    ///
    /// Call it once after the last export, or along the way to keep memory flat.
    pub fn take_truth(&mut self) -> Truth {
        std::mem::take(&mut self.truth)
    }

    /// Ends below [`Team::requests`] only if the text ran out.
    pub fn requests_started(&self) -> usize {
        self.requests_started
    }

    fn handle(&mut self, now: u64, event: Event) -> Option<Export> {
        match event {
            Event::PersonArrives => {
                let conversation = self.conversations.next()?;
                self.start_scene(now, conversation);
            }
            Event::TurnStarts { scene, turn } => self.start_turn(now, scene, turn),
            Event::SpanOpens { scene, turn, step } => {
                return self.send(now, scene, turn, step, |subject| subject.open_span());
            }
            Event::SpanEnds { scene, turn, step } => {
                return self.send(now, scene, turn, step, |subject| subject.span());
            }
            Event::SceneEnds { scene } => {
                self.truth.add(&self.scenes.remove(&scene)?, &self.team, &self.cast);
            }
            Event::BatchMayBeDue { bot } if self.batchers[bot].due_ns() == Some(now) => {
                return self.batchers[bot].flush();
            }
            Event::BatchMayBeDue { .. } => {}
        }
        None
    }

    fn start_scene(&mut self, now: u64, conversation: Conversation) {
        let timeline = Timeline::new(&self.team, &self.cast, &mut self.rng, now);
        let (played, answered) = timeline.play(conversation);
        let scene = self.requests_started;
        self.requests_started += 1;

        let starts = played.turns.iter().enumerate();
        let starts = starts.map(|(turn, it)| (it.time.start, Event::TurnStarts { scene, turn }));
        let end = played.turns.iter().map(|turn| turn.time.end).max().unwrap_or(now);
        let ends = [(end, Event::SceneEnds { scene }), (answered, Event::PersonArrives)];
        self.agenda.extend(starts.chain(ends).map(Reverse));
        self.scenes.insert(scene, played);
    }

    /// Hermes does not trace a turn that starts while its session is busy with another.
    fn start_turn(&mut self, now: u64, scene: usize, turn: usize) {
        let Some(it) = self.scenes.get_mut(&scene).map(|it| &mut it.turns[turn]) else { return };
        let mut id = self.rng.random();
        if self.team.shape.is_from_relay() {
            if self.sessions.len() > MAX_SESSIONS {
                self.sessions.retain(|_, trace| trace.busy_until > now);
            }
            let uuid = uuid::Builder::from_unix_timestamp_millis(now / MS, &self.rng.random());
            let new = Trace { id: uuid.into_uuid().as_u128(), busy_until: now };
            let trace = self.sessions.entry((it.bot, it.session.clone())).or_insert(new);
            if trace.busy_until > now && it.session != Session::BotChat {
                return;
            }
            trace.busy_until = it.time.end;
            id = trace.id;
        }
        it.trace_id = Some(id);
        for (step, it) in it.steps.iter().enumerate().filter(|(_, step)| !step.is_lost) {
            if self.team.shape == Shape::Plugin && self.team.batching.open_copies {
                self.agenda.push(Reverse((it.time.start, Event::SpanOpens { scene, turn, step })));
            }
            self.agenda.push(Reverse((it.time.end, Event::SpanEnds { scene, turn, step })));
        }
    }

    fn send(
        &mut self,
        now: u64,
        scene: usize,
        turn: usize,
        step: usize,
        write: fn(&Subject) -> Span,
    ) -> Option<Export> {
        let turn = &self.scenes.get(&scene)?.turns[turn];
        let (team, cast, step) = (&self.team, &self.cast, &turn.steps[step]);
        let span = write(&Subject { team, cast, turn, step, trace_id: turn.trace_id? });

        let batcher = &mut self.batchers[turn.bot];
        let was_due = batcher.due_ns();
        let full = batcher.push(span, now);
        if let Some(due) = batcher.due_ns().filter(|&due| Some(due) != was_due) {
            self.agenda.push(Reverse((due, Event::BatchMayBeDue { bot: turn.bot })));
        }
        full
    }
}

impl Iterator for Simulation {
    type Item = Export;

    fn next(&mut self) -> Option<Export> {
        while let Some(Reverse((now, event))) = self.agenda.pop() {
            if let Some(export) = self.handle(now, event) {
                return Some(export);
            }
        }
        None
    }
}
