//! Agno, as OpenInference traces it.

use super::{Oddities, Producer};
use crate::dialect::Draft;
use crate::{Body, Status};

/// Only the span of a run has it.
const RUN_ID: &str = "agno.run.id";
const OUTPUT: &str = "output.value";

pub(super) const PRODUCER: Producer = Producer {
    explain_failure,
    oddities: Some(Oddities { keys: &[RUN_ID], name_prefixes: &[], correct }),
    ..Producer::EMPTY
};

fn correct(draft: &mut Draft<'_, '_>) {
    if draft.text(OUTPUT).is_some_and(tells_of_cancellation) {
        draft.head.status = Status::Error;
    }
}

/// A cancelled run returns as usual, with `Run ID was cancelled` for its answer.
fn tells_of_cancellation(output: &str) -> bool {
    let id = output.strip_prefix("Run ").and_then(|rest| rest.strip_suffix(" was cancelled"));
    id.is_some_and(|id| !id.contains(' '))
}

/// The status of a failed run says only that it failed, and the cause is usually its output.
fn explain_failure(body: &Body) -> Option<String> {
    let output = body.attributes.get(RUN_ID).and(body.attributes.get(OUTPUT))?.as_str()?;
    if tells_of_cancellation(output) {
        return Some("the run was cancelled".into());
    }
    body.status_message.starts_with("run status:").then(|| format!("the run's output: {output}"))
}
