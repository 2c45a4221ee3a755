//! The spans that mean something by their name alone: Hermes's, and our own.

use std::ops::Deref;

use bitcode::{Decode, Encode};
use sha2::{Digest, Sha256};

use crate::{Head, Kind, SpanId, text};

const MARKER_PREFIX: &str = "handoff ";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// One bot working on one message. Hermes 0.19 has none.
    Turn,
    /// The parent of a conversation's turns. It seldom ends, so it seldom arrives.
    Session,
    /// Holds the attempts of one model call, or the duplicates.
    Wrapper,
    /// A token-free second copy of a model or tool call, which Hermes keeps for its own metrics.
    Duplicate,
    /// Carries a [`HandoffToken`] in its name.
    Marker,
    /// A request that a bot's policy refused.
    Denial,
}

impl Role {
    pub fn of(span_name: &str) -> Option<Self> {
        Some(match span_name.strip_prefix("invoke_agent ").unwrap_or(span_name) {
            "hermes.turn" => Self::Turn,
            "hermes.session" => Self::Session,
            "hermes.logical_llm_call" | "hermes.task_run" => Self::Wrapper,
            "hermes.model_call" | "hermes.tool_call" | "execute_tool hermes.tool_call" => {
                Self::Duplicate
            }
            "swarm.denial" => Self::Denial,
            name if name.starts_with("hermes-session-") => Self::Session,
            name if name.starts_with("handoff ho.") => Self::Marker,
            _ => return None,
        })
    }

    /// Relay's projections disagree on these, so the name decides.
    pub(crate) fn kind(self) -> Kind {
        match self {
            Self::Turn => Kind::Agent,
            Self::Session | Self::Wrapper => Kind::Chain,
            Self::Duplicate | Self::Marker | Self::Denial => Kind::Other,
        }
    }
}

impl<S: Deref<Target = str>> Head<S> {
    pub fn role(&self) -> Option<Role> {
        // In the `gen_ai` projection, only its lack of a model marks a duplicate model call.
        let is_nameless = &*self.name == "chat unknown" && self.provider.is_none();
        if is_nameless && !self.usage.is_known() {
            return Some(Role::Duplicate);
        }
        Role::of(&self.name)
    }
}

/// The session id in a marker span's name.
pub(crate) fn marked_session(span_name: &str) -> Option<&str> {
    span_name.strip_prefix(MARKER_PREFIX)
}

/// Identifies a message. Hermes names a session `api-<digest>` after its first message.
pub fn digest(message: &str) -> u64 {
    let hash = Sha256::new().chain_update("\n").chain_update(message.trim()).finalize();
    hash.first_chunk().copied().map_or(0, u64::from_be_bytes)
}

/// The [`digest`] of the message that opened a session.
pub fn opening_digest(session_id: &str) -> Option<u64> {
    Some(session_id.strip_prefix("api-")?.parse::<SpanId>().ok()?.0)
}

/// The call that caused a turn, as our Hermes plugin writes it into the turn's session id:
/// `ho.<bot>.<turn span id, or 0>.<tool call id in hex>.<nonce>`.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct HandoffToken {
    pub from_bot: String,
    pub from_turn: Option<SpanId>,
    pub tool_call_id: String,
}

impl HandoffToken {
    pub fn parse(session_id: &str) -> Option<Self> {
        let mut fields = session_id.strip_prefix("ho.")?.rsplitn(4, '.').skip(1);
        let tool_call_id = String::from_utf8(hex::decode(fields.next()?).ok()?).ok()?;
        let from_turn = fields.next()?.parse().ok();
        Some(Self { from_bot: fields.next()?.to_owned(), from_turn, tool_call_id })
    }

    /// The session id up to its nonce.
    pub fn prefix(&self) -> String {
        let turn = self.from_turn.map_or("0".into(), |turn| text::hex(&turn.to_bytes()));
        ["ho.", &self.from_bot, ".", &turn, ".", &text::hex(self.tool_call_id.as_bytes()), "."]
            .concat()
    }
}
