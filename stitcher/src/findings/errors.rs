//! The spans that went wrong and that no finding tells of, such as a tool call that was tried again.

use bitcode::{Decode, Encode};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use swarm_model::{Kind, named_enum};

use super::FindingFacts;
use crate::Fault;
use crate::tree::Assembly;

named_enum! {
    /// The kind of span that went wrong. Its name stands in for a rule's.
    #[derive(Encode, Decode)]
    Site {
        Tool = "tool_error",
        Model = "model_error",
        Other = "other_error",
    }
}

impl From<Kind> for Site {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Tool => Self::Tool,
            Kind::Llm => Self::Model,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct SpanError {
    pub bot: String,
    pub fault: Fault,
}

/// The errors of a tree, without those that one of its findings points at or quotes.
pub(crate) fn errors_beside(assembly: &Assembly<'_>, findings: &[FindingFacts]) -> Vec<SpanError> {
    let findings = || findings.iter().map(|it| &it.finding);
    let told_spans = HashSet::from_iter(findings().map(|it| it.span_id));
    // A finding on a handoff is the sender's, and may quote the receiver's error.
    let told_words = HashSet::from_iter(findings().flat_map(|it| {
        [&it.bot].into_iter().chain(&it.target).filter_map(|bot| Some((bot, it.error.as_ref()?)))
    }));
    let mut errors = Vec::new();
    for turn in &assembly.turns {
        let (bot, faults) = (&turn.turn.bot, &turn.facts.faults);
        let of_calls = faults.iter().filter(|it| it.site != Site::Other);
        let mut passed_up = HashSet::from_iter(of_calls.map(|it| &it.excerpt));
        let untold = faults.iter().filter(|fault| {
            // An exception is recorded again by each span that it passes through.
            let is_echo = fault.site == Site::Other && !passed_up.insert(&fault.excerpt);
            !is_echo
                && !told_spans.contains(&fault.span_id)
                && !told_words.contains(&(bot, &fault.excerpt))
        });
        errors.extend(untold.map(|fault| SpanError { bot: bot.clone(), fault: fault.clone() }));
    }
    errors
}
