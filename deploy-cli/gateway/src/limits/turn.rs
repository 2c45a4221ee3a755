//! A turn, the request that it is part of, and the headers by which a bot names it.

use std::sync::{Arc, OnceLock};

use http::HeaderMap;
use percent_encoding::percent_decode;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::policy::Refusal;

const SESSION_HEADER: &str = "x-swarm-session";
const TURN_HEADER: &str = "x-swarm-turn";
/// Hermes takes no longer session id.
const MAX_ID_CHARACTERS: usize = 256;

/// Which of its turns a bot says that a call is for.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize, serde::Serialize)]
pub struct Label {
    pub session: String,
    /// Tells apart the turns of one session.
    pub turn: Option<String>,
}

impl Label {
    /// Removes the label from a call, since it is for the gateway alone.
    pub fn take_from(headers: &mut HeaderMap) -> Option<Self> {
        let [session, turn] = [SESSION_HEADER, TURN_HEADER].map(|name| {
            let value = headers.remove(name).filter(|value| !value.is_empty())?;
            Some(Self::id(&Vec::from_iter(percent_decode(value.as_bytes()))))
        });
        Some(Self { session: session?, turn })
    }

    /// A header's value as an id, cut so that a bot cannot fill the gateway's memory with them.
    pub fn id(header_value: &[u8]) -> String {
        String::from_utf8_lossy(header_value).chars().take(MAX_ID_CHARACTERS).collect()
    }
}

/// What all the turns of one request share.
#[derive(Default)]
pub(super) struct Request {
    pub cancelled: CancellationToken,
    pub used: parking_lot::Mutex<Used>,
}

#[derive(Default)]
pub(super) struct Used {
    pub handoffs: u32,
    pub spent: Spent,
}

/// What model calls have used.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize, serde::Serialize)]
pub struct Spent {
    pub tokens: u64,
    pub usd: f64,
}

impl std::ops::AddAssign for Spent {
    fn add_assign(&mut self, more: Self) {
        self.tokens = self.tokens.saturating_add(more.tokens);
        self.usd += more.usd;
    }
}

pub struct Turn {
    pub(super) session: String,
    /// The bot's id for it. That of a handoff's turn is learned from the turn's first call.
    id: OnceLock<String>,
    pub(super) request: Arc<Request>,
    /// How many handoffs lie between the request's first turn and this one.
    pub(super) depth: u32,
    /// Set when this turn, or one above it, has lost its caller, or the request is cancelled.
    pub(super) stopped: CancellationToken,
    pub(super) insistence: parking_lot::Mutex<Insistence>,
}

/// How often a turn's model has asked for handoffs that no later try could be allowed.
#[derive(Default)]
pub(super) struct Insistence {
    /// A reply counts once, however many handoffs it asks for.
    pub refused_replies: u32,
    pub is_latest_reply_refused: bool,
}

impl Turn {
    /// The first turn of a new request.
    pub(super) fn first(label: Label) -> Arc<Self> {
        let request = Arc::<Request>::default();
        Arc::new(Self {
            session: label.session,
            id: label.turn.map(OnceLock::from).unwrap_or_default(),
            depth: 0,
            stopped: request.cancelled.child_token(),
            insistence: Default::default(),
            request,
        })
    }

    /// The turn that a handoff from this one starts.
    pub(super) fn child(&self, session: String) -> Arc<Self> {
        Arc::new(Self {
            session,
            id: OnceLock::new(),
            request: self.request.clone(),
            depth: self.depth + 1,
            stopped: self.stopped.child_token(),
            insistence: Default::default(),
        })
    }

    pub fn own_id(&self) -> Option<&String> {
        self.id.get()
    }

    /// The most exact name that the turn's bot has for it.
    pub(super) fn id(&self) -> &str {
        self.own_id().unwrap_or(&self.session)
    }

    pub(super) fn is_named_by(&self, label: &Label) -> bool {
        self.session == label.session && self.id.get() == label.turn.as_ref()
    }

    /// Whether a call with this label is this turn's. A handoff takes the first turn that is heard
    /// of in its session, so a later one, from a person who resumes the session, is a new request.
    pub(super) fn adopts(&self, label: &Label) -> bool {
        let is_its_handoff = self.depth > 0 && self.session == label.session;
        let is_first = |id: &String| self.id.get_or_init(|| id.clone()) == id;
        self.is_named_by(label) || is_its_handoff && label.turn.as_ref().is_none_or(is_first)
    }

    pub fn until_stopped(&self) -> WaitForCancellationFutureOwned {
        self.stopped.clone().cancelled_owned()
    }

    /// Why a turn that has been stopped may do no more.
    pub fn why_stopped(&self) -> Refusal {
        if self.request.cancelled.is_cancelled() {
            Refusal::by("cancelled", "the operator cancelled this request")
        } else {
            Refusal::by("caller-gone", "the bot that asked for this work is no longer waiting")
        }
    }
}
