//! Finds the turns of a session in which no span and no key marks them.
//!
//! A prompt that ends in a user message starts a turn. One that ends in tool results continues the
//! turn whose prompt it extends.

use std::hash::BuildHasher;

use foldhash::HashMap;
use swarm_model::messages::Part;
use swarm_model::time::Nanos;
use swarm_model::{Head, Span};

/// Of the turns that opened with one message, only this many of the latest can still be running.
const MAX_CONCURRENT: usize = 64;

pub(super) struct Prompt {
    /// Identifies the conversation up to the last user message.
    opening: u64,
    /// The tool calls that were answered after that.
    answered: Vec<String>,
}

impl Prompt {
    pub fn of(span: &Span) -> Option<Self> {
        let input = span.input()?;
        let messages = input.messages();
        let (opening, rest) =
            messages.split_at(messages.iter().rposition(|m| m.role == "user")? + 1);
        let said = opening.iter().filter(|message| message.role != "system").map(|m| m.text());
        let answered =
            rest.iter().flat_map(|message| &message.parts).filter_map(|part| match part {
                Part::ToolCallResponse { id, .. } => Some(id.clone().unwrap_or_default()),
                _ => None,
            });
        let opening = foldhash::quality::FixedState::default().hash_one(Vec::from_iter(said));
        Some(Self { opening, answered: answered.collect() })
    }
}

/// A span, and the number by which the caller knows it.
pub(super) type Numbered<'h> = (usize, &'h Head<&'h str>);

struct Chain<'p> {
    spans: Vec<usize>,
    answered: &'p [String],
    last_call_end: Nanos,
}

/// Splits model calls and tools, each in order of start, into turns.
pub(super) fn turns(calls: &[(Numbered<'_>, &Prompt)], tools: &[Numbered<'_>]) -> Vec<Vec<usize>> {
    let mut unclaimed = HashMap::<_, Vec<_>>::default();
    for tool in tools {
        unclaimed.entry(tool.1.tool_call_id.unwrap_or_default()).or_default().push(*tool);
    }
    let mut chains = Vec::<Chain<'_>>::new();
    let mut by_opening = HashMap::<_, Vec<usize>>::default();
    let mut call_ends = Vec::new();
    for &((call, head), prompt) in calls {
        let used = Vec::from_iter(prompt.answered.iter().filter_map(|id| {
            let with_id = unclaimed.get_mut(id.as_str())?;
            let earlier = with_id.partition_point(|(_, tool)| tool.start() <= head.start());
            Some(with_id.remove(earlier.checked_sub(1)?))
        }));
        let resumed = used.iter().map(|(_, tool)| tool.start()).min().unwrap_or(head.start());
        let alike = by_opening.entry(prompt.opening).or_default();
        let extended = alike.iter().rev().take(MAX_CONCURRENT).copied().filter(|chain| {
            !prompt.answered.is_empty() && prompt.answered.starts_with(chains[*chain].answered)
        });
        let closest = extended.min_by_key(|chain| {
            let Chain { answered, last_call_end, .. } = chains[*chain];
            (std::cmp::Reverse(answered.len()), (resumed - last_call_end).abs())
        });
        let chain = closest.unwrap_or_else(|| {
            alike.push(chains.len());
            chains.push(Chain { spans: Vec::new(), answered: &[], last_call_end: 0 });
            chains.len() - 1
        });
        chains[chain].spans.extend(used.iter().map(|(tool, _)| *tool).chain([call]));
        (chains[chain].answered, chains[chain].last_call_end) = (&prompt.answered, head.end());
        call_ends.push((head.end(), chain));
    }

    // No prompt holds the result of these yet. Each began as its model call ended.
    call_ends.sort_unstable();
    for (tool, head) in unclaimed.into_values().flatten() {
        let after = call_ends.partition_point(|(end, _)| *end < head.start());
        let near = call_ends.iter().skip(after.saturating_sub(1)).take(2);
        if let Some((_, chain)) = near.min_by_key(|(end, _)| (end - head.start()).abs()) {
            chains[*chain].spans.push(tool);
        }
    }
    chains.into_iter().map(|chain| chain.spans).collect()
}
