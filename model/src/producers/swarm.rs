//! swarm's own attributes: from its importers, its export, its Hermes plugin and its gateway.

use super::{Oddities, Producer};
use crate::dialect::{Draft, Field, REVISION, TIME_ESTIMATED, TRACE_ID_GUESSED, TREE_ID};
use crate::{Kind, Role, routine};

pub(super) const PRODUCER: Producer = Producer {
    keys: &[
        (Field::TimeEstimated, &[TIME_ESTIMATED]),
        (Field::TraceIdGuessed, &[TRACE_ID_GUESSED]),
        (Field::Revision, &[REVISION]),
        (Field::ExportedTree, &[TREE_ID]),
        (Field::Purpose, &["swarm.purpose"]),
        (Field::CallCount, &["swarm.llm.call_count"]),
        (Field::Content, &[routine::ATTRIBUTE]),
    ],
    oddities: Some(Oddities { keys: &[], name_prefixes: &["swarm.denial"], correct }),
    ..Producer::EMPTY
};

fn correct(draft: &mut Draft<'_, '_>) {
    if draft.head.name == "swarm.denial" {
        draft.cast_as(Role::Denial, Kind::Other);
    }
}
