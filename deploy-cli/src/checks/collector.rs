//! Checks of the running collector, its store, and what it has sent.

use bytesize::ByteSize;
use reqwest::StatusCode;
use swarm_model::text::root_cause;

use super::check::{Check, Outcome, expect, problem};
use crate::api::LOCAL;
use crate::error::Result;
use crate::settings::Setup;
use crate::state::random_hex;
use crate::traces;

pub(super) async fn refuses_wrong_token(setup: &Setup) -> Outcome {
    let request = LOCAL.post(format!("http://127.0.0.1:{}/v1/traces", setup.settings.otlp_port));
    let answer = request.bearer_auth(random_hex::<32>()).json(&serde_json::json!({})).send().await;
    let status = answer.map_err(|error| problem(root_cause(&error)))?.status();
    expect(status == StatusCode::UNAUTHORIZED, format!("it answered {status}"))
}

/// The state of the store, of each export and of the webhook.
pub(super) async fn store_and_exports(setup: &Setup) -> Result<Vec<Check>> {
    let status = traces::connect(setup).await?.status().await?;
    let [size, free, damaged] =
        [status.bytes, status.free_bytes, status.damaged_bytes].map(ByteSize);
    let store = format!("the store holds {size}, with {free} free, in {}", setup.store.display());
    let is_sound = expect(!status.is_disk_low, "the disk is too full to take spans")
        .and(expect(damaged.0 == 0, format!("{damaged} of it was set aside as damaged")))
        .and(expect(status.lost_records == 0, format!("{} spans were lost", status.lost_records)));
    let exports = status.exports.into_iter().map(|export| {
        let claim = format!(
            "export to {} (spans sent: {}, trees waiting: {}, set aside: {})",
            export.target, export.spans_sent, export.backlog, export.set_aside
        );
        Check::that(claim, &export.last_error.map(problem).map_or(Ok(()), Err))
    });
    let webhook = status.webhook.map(|webhook| {
        let claim = format!("the webhook takes findings (waiting: {})", webhook.backlog);
        Check::that(claim, &webhook.last_error.map(problem).map_or(Ok(()), Err))
    });
    Ok([Check::that(store, &is_sound)].into_iter().chain(exports).chain(webhook).collect())
}
