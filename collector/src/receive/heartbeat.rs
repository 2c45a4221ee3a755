//! Takes a bot's heartbeat.

use std::io;

use axum::extract::{Request, State};
use axum::response::Response;
use swarm_model::heartbeat::Heartbeat;
use swarm_model::{bot, time};

use super::Port;
use super::http::Encoding;
use crate::{Receipt, Refusal, Tokens};

/// Enough for some hundreds of routines. Only the latest is kept, so this bounds a bot's file.
const MAX_BYTES: usize = 64 << 10;

pub(super) async fn receive(State(port): State<Port>, request: Request) -> Response {
    let heard = port.receive(request, |shared, body, sender| {
        if body.len() > MAX_BYTES {
            return Err(Refusal::Malformed("a heartbeat may be at most 64 KiB".into()));
        }
        let heartbeat: Heartbeat = serde_json::from_slice(&body)
            .map_err(|cause| Refusal::Malformed(format!("this is no heartbeat: {cause}")))?;
        // Or anyone could say that a verified bot is well, or that it was stopped on purpose.
        if sender.is_none() && has_token(&shared.tokens, &heartbeat.bot)? {
            return Err(Refusal::Unauthenticated);
        }
        shared.intake.hear(heartbeat, sender, time::now()).map(|()| Receipt::default())
    });
    port.answer(Encoding::Json, heard.await)
}

fn has_token(tokens: &Tokens, name: &str) -> Result<bool, Refusal> {
    let owners = tokens.bots().map_err(|error| Refusal::Heartbeat(io::Error::other(error)))?;
    Ok(owners.iter().any(|owner| bot::is_same(name, owner)))
}
