//! Work that a schedule starts, and no person or bot.

use crate::{Span, producers, text};

/// On a turn's own span, the name of the routine that the turn is a run of.
pub(crate) const ATTRIBUTE: &str = "swarm.routine";
const NAME_WIDTH: usize = 100;

/// How a producer's own scheduler shows in spans that have no [`ATTRIBUTE`].
pub(crate) struct Scheduler {
    /// The routine of which a session is one run. It is named as well as the prompt allows.
    pub of_session: fn(session_id: &str, prompt: Option<&str>) -> Option<Routine>,
    /// The routine that a tool call's result tells of.
    pub in_result: fn(call: &Span, result: &str) -> Option<Routine>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Routine {
    pub id: String,
    pub name: String,
}

impl Routine {
    pub(crate) fn new(id: &str, name: &str) -> Option<Self> {
        Some(Self { id: id.to_owned(), name: tidy_name(name)? })
    }

    pub fn of_session(session_id: &str, prompt: Option<&str>) -> Option<Self> {
        schedulers().find_map(|scheduler| (scheduler.of_session)(session_id, prompt))
    }

    pub fn in_result(call: &Span, result: &str) -> Option<Self> {
        schedulers().find_map(|scheduler| (scheduler.in_result)(call, result))
    }
}

/// The name that a turn's own span gives its routine.
pub fn name_on(span: &Span) -> Option<String> {
    tidy_name(span.body.attributes.get(ATTRIBUTE)?.as_str()?)
}

/// One short line, so that a name is the same wherever it came from. Nothing, if it is blank.
pub fn tidy_name(name: &str) -> Option<String> {
    Some(text::one_line(name.trim(), NAME_WIDTH)).filter(|name| !name.is_empty())
}

fn schedulers() -> impl Iterator<Item = &'static Scheduler> {
    producers::ALL.iter().filter_map(|producer| producer.scheduler.as_ref())
}
