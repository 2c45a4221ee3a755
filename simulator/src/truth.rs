//! What really happened. Ids are lower-case hex; times and text are as the spans record them.

use serde::Serialize;

use crate::scene::{self, Message, Scene};
use crate::script::Cast;
use crate::{Case, NEEDLE, Team};

#[derive(Debug, Default, Serialize)]
pub struct Truth {
    /// The traced turns.
    pub turns: Vec<Turn>,
    /// The calls whose span was sent.
    pub handoffs: Vec<Handoff>,
}

#[derive(Debug, Serialize)]
pub struct Turn {
    /// The id of the turn's own span.
    pub turn_id: String,
    /// The id of the turn that no handoff caused and that led to this one, traced or not.
    pub tree_id: String,
    pub trace_id: String,
    pub bot: String,
    pub start_ns: u64,
    pub end_ns: u64,
    pub message: Option<String>,
    /// Whether the turn's own span was lost. Its children may still have been sent.
    pub is_lost: bool,
    /// All its spans, lost or not.
    pub span_ids: Vec<String>,
    /// How many of them were sent. The tokens are those in these spans.
    pub spans: usize,
    pub input_tokens: usize,
    pub output_tokens: usize,
    pub has_needle: bool,
}

#[derive(Debug, Serialize)]
pub struct Handoff {
    pub call_span_id: String,
    pub tree_id: String,
    pub from_turn_id: String,
    /// `None` if the call caused no turn, or an untraced one.
    pub to_turn_id: Option<String>,
    pub to_bot: String,
    pub start_ns: u64,
    pub end_ns: u64,
    pub message: Option<String>,
    /// The hard case that befell this very handoff.
    pub case: Option<Case>,
}

impl Truth {
    /// Adds a scene that has been played to its end.
    pub(crate) fn add(&mut self, scene: &Scene, team: &Team, cast: &Cast) {
        let witness = Witness { scene, cast, has_text: !team.has(Case::NoText) };
        self.turns.extend(scene.turns.iter().filter_map(|turn| witness.turn(turn)));
        self.handoffs.extend(scene.handoffs.iter().filter_map(|call| witness.handoff(call)));
    }
}

struct Witness<'a> {
    scene: &'a Scene,
    cast: &'a Cast,
    has_text: bool,
}

impl Witness<'_> {
    fn turn(&self, turn: &scene::Turn) -> Option<Turn> {
        let bot = &self.cast.bots[turn.bot];
        let (input_tokens, output_tokens) = turn.tokens();
        let message = turn.messages[turn.history_len].text();
        let mut texts = turn.messages.iter().filter_map(Message::text);
        Some(Turn {
            turn_id: hex_id(turn.id),
            tree_id: hex_id(turn.tree_id),
            trace_id: format!("{:032x}", turn.trace_id?),
            bot: bot.name.clone(),
            start_ns: bot.clock(turn.time.start),
            end_ns: bot.clock(turn.time.end),
            message: message.filter(|_| self.has_text).map(str::to_owned),
            is_lost: turn.steps.last()?.is_lost,
            span_ids: turn.steps.iter().map(|step| hex_id(step.id)).collect(),
            spans: turn.steps.iter().filter(|step| !step.is_lost).count(),
            input_tokens,
            output_tokens,
            has_needle: self.has_text && texts.any(|text| text.contains(NEEDLE)),
        })
    }

    fn handoff(&self, handoff: &scene::Handoff) -> Option<Handoff> {
        let caller = self.traced(handoff.from_turn_id)?;
        let call = caller.steps.iter().find(|it| it.id == handoff.call_span_id && !it.is_lost)?;
        let bot = &self.cast.bots[caller.bot];
        Some(Handoff {
            call_span_id: hex_id(call.id),
            tree_id: hex_id(caller.tree_id),
            from_turn_id: hex_id(caller.id),
            to_turn_id: handoff.to_turn_id.filter(|&id| self.traced(id).is_some()).map(hex_id),
            to_bot: self.cast.bots[handoff.to].name.clone(),
            start_ns: bot.clock(call.time.start),
            end_ns: bot.clock(call.time.end),
            message: self.has_text.then(|| handoff.message.clone()),
            case: handoff.case,
        })
    }

    fn traced(&self, id: u64) -> Option<&scene::Turn> {
        self.scene.turns.iter().find(|turn| turn.id == id && turn.trace_id.is_some())
    }
}

fn hex_id(id: u64) -> String {
    format!("{id:016x}")
}
