//! A call that passes work to another bot, and the turn that it caused.

use bitcode::{Decode, Encode};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use swarm_model::time::Nanos;
use swarm_model::{SpanId, named_enum};

use crate::{Text, Turn, TurnId, TurnStatus};

named_enum! {
    /// How the receiving turn is known, strongest first.
    #[derive(Encode, Decode)]
    Link {
        Context = "context",
        Token = "token",
        Content = "content",
        Timing = "timing",
        Ambiguous = "ambiguous",
        None = "none",
    }
}

named_enum! {
    /// What the sender saw.
    #[derive(Encode, Decode)]
    Outcome {
        Answered = "answered",
        Failed = "failed",
        TimedOut = "timed_out",
        /// It did not wait.
        Sent = "sent",
        Unknown = "unknown",
    }
}

/// The sender's side of a handoff.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct Call {
    pub call_span_id: SpanId,
    pub from_turn_id: TurnId,
    pub from_bot: String,
    pub to_bot: Option<String>,
    pub tool_name: Option<String>,
    pub tool_call_id: Option<String>,
    pub start_time: Nanos,
    /// Unknown while the sender is still waiting.
    pub end_time: Option<Nanos>,
    pub time_estimated: bool,
    pub message: Option<Text>,
    /// The answer, or the error.
    pub reply: Option<Text>,
    pub outcome: Outcome,
    /// Until the sender's turn has ended, the call's text may be yet to come.
    pub from_turn_ended: bool,
    pub link: Link,
    pub evidence: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handoff {
    #[serde(flatten)]
    pub call: Call,
    pub to_turn_id: Option<TurnId>,
}

impl Call {
    pub fn duration(&self) -> Option<Nanos> {
        Some(self.end_time.filter(|_| !self.time_estimated)? - self.start_time)
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.outcome, Outcome::Failed | Outcome::TimedOut)
    }

    /// Whether `bot` can be the receiver that the call names.
    pub fn may_go_to(&self, bot: &str) -> bool {
        self.to_bot.as_ref().is_none_or(|name| bot_key(name) == bot_key(bot))
    }

    /// The call that a turn implies, where no known handoff tool made it.
    fn implied(from: &Turn, call_span_id: SpanId, to: &Turn) -> Self {
        Self {
            call_span_id,
            from_turn_id: from.turn_id,
            from_bot: from.bot.clone(),
            to_bot: None,
            tool_name: None,
            tool_call_id: None,
            start_time: to.start_time,
            end_time: to.is_complete().then_some(to.end_time),
            time_estimated: to.time_estimated,
            message: to.message.clone(),
            reply: to.reply.clone(),
            outcome: match to.status {
                TurnStatus::Ok => Outcome::Answered,
                TurnStatus::Error => Outcome::Failed,
                TurnStatus::Incomplete => Outcome::Unknown,
            },
            from_turn_ended: from.is_complete(),
            link: Link::None,
            evidence: String::new(),
        }
    }
}

/// One name for the ways in which senders and resources spell a bot.
pub(crate) fn bot_key(name: &str) -> String {
    let name = name.trim().trim_start_matches('@').to_lowercase();
    name.strip_prefix("hermes-").unwrap_or(&name).to_owned()
}

/// Pairs the calls of one tree with the turns that they caused, oldest first.
pub fn handoffs(turns: &[Turn], calls: Vec<Call>) -> Vec<Handoff> {
    let turn_by_id = HashMap::from_iter(turns.iter().map(|turn| (turn.turn_id, turn)));
    let key = |call: &Call| (call.from_turn_id, call.call_span_id);
    let mut calls = HashMap::from_iter(calls.into_iter().map(|call| (key(&call), (call, false))));
    let mut handoffs = Vec::new();
    for to in turns {
        let Some((cause, link)) = to.cause.and_then(|cause| Some((cause, cause.link?))) else {
            continue;
        };
        let mut call = match calls.get_mut(&(cause.turn_id, cause.span_id)) {
            Some((call, is_linked)) => {
                *is_linked = true;
                call.clone()
            }
            None => match turn_by_id.get(&cause.turn_id) {
                Some(from) => Call::implied(from, cause.span_id, to),
                None => continue,
            },
        };
        call.link = link;
        call.to_bot = Some(to.bot.clone());
        match link {
            Link::Context => call.evidence = "the turn's span names this call as its cause".into(),
            Link::Token => call.evidence = "the turn's session id names this call".into(),
            _ if call.evidence.is_empty() => {
                call.evidence = "the call names this bot, whose turn came next in the trace".into()
            }
            _ => {}
        }
        handoffs.push(Handoff { call, to_turn_id: Some(to.turn_id) });
    }
    let unlinked = calls.into_values().filter(|(_, is_linked)| !is_linked);
    handoffs.extend(unlinked.map(|(mut call, _)| {
        if call.link < Link::Ambiguous {
            // Its turn was also inferred for another call, so that neither has it.
            call.link = Link::Ambiguous;
            call.evidence.push_str("; another call fits that turn as well");
        }
        Handoff { call, to_turn_id: None }
    }));
    handoffs
        .sort_by_key(|handoff| (handoff.call.start_time, key(&handoff.call), handoff.to_turn_id));
    handoffs
}
