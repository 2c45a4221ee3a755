//! Takes a bot's heartbeat.

use axum::extract::{Request, State};
use axum::response::Response;
use swarm_model::time;

use super::Port;
use super::http::Encoding;
use crate::{Receipt, Refusal};

/// Enough for some hundreds of routines. Only the latest is kept, so this bounds a bot's file.
const MAX_BYTES: usize = 64 << 10;

pub(super) async fn receive(State(port): State<Port>, request: Request) -> Response {
    let heard = port.receive(request, |shared, body, sender| {
        if body.len() > MAX_BYTES {
            return Err(Refusal::Malformed("a heartbeat may be at most 64 KiB".into()));
        }
        let heartbeat = serde_json::from_slice(&body)
            .map_err(|cause| Refusal::Malformed(format!("this is no heartbeat: {cause}")))?;
        shared.intake.hear(heartbeat, sender, time::now()).map(|()| Receipt::default())
    });
    port.answer(Encoding::Json, heard.await)
}
