//! ATOF over HTTP: one event or several in a request, or one request that stays open.

use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::{Query, Request, State};
use axum::response::Response;
use bytes::BytesMut;
use foldhash::HashMap;
use futures::StreamExt;
use http::header::CONTENT_ENCODING;
use parking_lot::Mutex;
use serde::Deserialize;
use swarm_formats::Atof;
use swarm_model::Source;

use super::admission::Share;
use super::http::Encoding;
use super::{Port, Shared};
use crate::{MAX_REQUEST_BYTES, Receipt, Refusal};

/// The longest event in a request that stays open.
const MAX_LINE_BYTES: usize = MAX_REQUEST_BYTES / 4;

/// Each sender's open scopes.
pub(super) type Streams = Mutex<HashMap<Option<String>, Arc<Mutex<Atof>>>>;

/// Events name no bot, so a sender with no token may name one in the URL.
#[derive(Deserialize)]
pub(super) struct Naming {
    bot: Option<String>,
}

pub(super) async fn receive(
    State(port): State<Port>,
    Query(Naming { bot }): Query<Naming>,
    request: Request,
) -> Response {
    let may_stay_open = request.body().size_hint().exact().is_none()
        && !request.headers().contains_key(CONTENT_ENCODING);
    let stored = if may_stay_open {
        follow(&port, request, bot).await
    } else {
        port.receive(request, move |shared, events, sender| {
            store(shared, &events, sender, bot.as_deref())
        })
        .await
    };
    port.answer(Encoding::Json, stored)
}

/// Stores each line as it comes.
async fn follow(port: &Port, request: Request, bot: Option<String>) -> Result<Receipt, Refusal> {
    let (head, body) = request.into_parts();
    let (_, body) = port.identify(&head.headers, body)?;
    let (mut chunks, mut unread) = (body.into_data_stream(), BytesMut::new());
    let mut receipt = Receipt::default();
    loop {
        let chunk = chunks.next().await.transpose().map_err(|_| Refusal::Interrupted)?;
        let whole_lines = match &chunk {
            Some(chunk) => memchr::memrchr(b'\n', chunk).map_or(0, |last| unread.len() + last + 1),
            None => unread.len(),
        };
        unread.extend(chunk.clone());
        let (events, bot) = (unread.split_to(whole_lines), bot.clone());
        if unread.len() > MAX_LINE_BYTES {
            return Err(Refusal::Malformed(format!(
                "a streamed event may be at most {} MiB",
                MAX_LINE_BYTES >> 20
            )));
        }
        if !events.trim_ascii().is_empty() {
            // Each time, since the token may be revoked while the request is open.
            let (sender, mut share) = (port.sender(&head.headers)?, Share::default());
            port.shared.admission.make_room(&mut share, events.len(), false).await?;
            match port
                .work(share, move |shared| {
                    store(shared, &events, sender.as_deref(), bot.as_deref())
                })
                .await
            {
                Ok(stored) => receipt.rejected += stored.rejected,
                // One bad line must not end the stream.
                Err(bad @ Refusal::Malformed(_)) => {
                    port.count(&bad);
                    receipt = Receipt {
                        rejected: receipt.rejected + 1,
                        message: bad.to_string(),
                        ..receipt
                    };
                }
                Err(refusal) => return Err(refusal),
            }
        }
        if chunk.is_none() {
            return Ok(receipt);
        }
    }
}

fn store(
    shared: &Shared,
    events: &[u8],
    sender: Option<&str>,
    bot: Option<&str>,
) -> Result<Receipt, Refusal> {
    let stream = shared.atof_streams.lock().entry(sender.map(str::to_owned)).or_default().clone();
    let decoded = stream.lock().decode(events, sender.or(bot))?;
    shared.store_decoded(decoded, sender, Source::Atof)
}
