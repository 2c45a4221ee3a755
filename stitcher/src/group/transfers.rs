//! Control that passes between sibling agents, as in the OpenAI Agents SDK and LangGraph.
//!
//! There, the next agent is not a child of the call. Only the tool's name says where control went.

use foldhash::HashMap;

use super::Group;
use crate::{Cause, Link};

const TOOL_PREFIXES: [&str; 2] = ["transfer_to_", "handoff to "];

/// Hangs each agent of one trace under the latest transfer to it, unless a tool call caused it.
pub(super) fn follow(groups: &mut [Group<'_, '_>]) {
    let mut transfers = HashMap::<_, Vec<_>>::default();
    for (turn, group) in groups.iter().enumerate().filter(|_| groups.len() > 1) {
        for (span, _) in &group.members {
            let tool = span.head.tool_name.unwrap_or_default();
            if let Some(target) = TOOL_PREFIXES.iter().find_map(|prefix| tool.strip_prefix(prefix))
            {
                transfers.entry((span.head.service, key(target))).or_default().push((
                    span.head.start(),
                    span.head.span_id,
                    turn,
                ));
            }
        }
    }
    if transfers.is_empty() {
        return;
    }
    let mut by_start = Vec::from_iter(0..groups.len());
    by_start.sort_by_key(|turn| (groups[*turn].first.head.start(), groups[*turn].id));
    for turn in by_start {
        let head = &groups[turn].first.head;
        let Some(calls) = transfers.get_mut(&(head.service, key(head.bot))) else { continue };
        let made =
            calls.extract_if(.., |(start, _, from)| *start <= head.start() && *from != turn).max();
        let is_below_call =
            |span_id| groups[turn].cause.is_some_and(|(_, cause)| cause.span_id == span_id);
        if let Some((_, span_id, from)) = made.filter(|(_, span_id, _)| !is_below_call(*span_id)) {
            groups[turn].cause = Some((
                from,
                Cause { turn_id: groups[from].id, span_id, link: Some(Link::Content) },
            ));
        }
    }
}

/// Frameworks make a tool's name from an agent's in this way.
fn key(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "_")
}
