//! Picks the spans that are physical model calls, so that each call's tokens count once.

use swarm_model::time::{MILLISECOND, Nanos, SECOND};
use swarm_model::{Head, Kind, Role, Status, Usage};

use super::Part;
use super::folding::Turns;
use super::forest::Forest;
use super::fragments::Drafts;
use crate::call_mark::recorder;

/// How many of the model calls that start after one are compared with it.
const NEIGHBOURS: usize = 8;
/// A span this short made no call. It may record one that has just ended.
const INSTANT: Nanos = 5 * MILLISECOND;

/// Which spans are a second record of a model call or a tool call.
pub(super) fn repeats(forest: &Forest<'_, '_>) -> Vec<bool> {
    let mut repeats = vec![false; forest.len()];
    let mut holds_call = repeats.clone();
    for &span in &forest.top_down {
        let Some(above) = forest.work_above[span] else { continue };
        let (head, outer) = (forest.head(span), forest.head(above));
        match (outer.kind, head.kind) {
            // An MCP client and its server each have a span for the tool.
            (Kind::Tool, Kind::Tool) => repeats[span] = head.tool_name == outer.tool_name,
            (Kind::Llm, Kind::Llm) => {
                // A gateway or a model server sees the call that its client has recorded.
                let is_served = head.service != outer.service && outer.usage.is_known();
                repeats[span] = repeats[above] || is_served;
                holds_call[above] |= !repeats[span] && may_replace(head, outer);
            }
            _ => {}
        }
    }
    let is_lowest =
        |at: &usize| forest.head(*at).kind == Kind::Llm && !repeats[*at] && !holds_call[*at];
    let calls = forest.by_start((0..forest.len()).filter(is_lowest));
    for (position, &first) in calls.iter().enumerate() {
        for &second in calls.iter().skip(position + 1).take(NEIGHBOURS) {
            if !repeats[first]
                && !repeats[second]
                && is_one_call(forest.head(first), forest.head(second))
            {
                let worth =
                    |at: usize| (forest.head(at).usage.is_known(), forest.work_above[at].is_some());
                repeats[if worth(second) > worth(first) { first } else { second }] = true;
            }
        }
    }
    repeats
}

/// Whether what a span counts may stand in for what a span above it counts. Any sender can name any
/// parent, so a verified bot's tokens give way only to its own.
fn may_replace(inner: &Head<&str>, outer: &Head<&str>) -> bool {
    outer.sender.is_none() || outer.sender == inner.sender
}

/// Whether two instrumentors recorded one call. `first` starts no later than `second`.
fn is_one_call(first: &Head<&str>, second: &Head<&str>) -> bool {
    let is_instant = second.end() - second.start() < INSTANT && first.name != second.name;
    let is_report = is_instant && second.start() <= first.end() + SECOND;
    let is_comparable =
        first.sender == second.sender && !first.time_estimated && !second.time_estimated;
    if !is_comparable || !(second.start() < first.end() || is_report) {
        return false;
    }
    if let Some((id, other_id)) = first.response_id.zip(second.response_id) {
        let lacks_usage = !first.usage.is_known() || !second.usage.is_known();
        // Instrumentors add up the output tokens of a stream differently.
        let is_same_prompt = first.usage.input_tokens == second.usage.input_tokens;
        return id == other_id && (is_same_prompt || lacks_usage);
    }
    let is_same_model = first
        .model
        .zip(second.model)
        .is_none_or(|(one, other)| is_spelling_of(one, other) || is_spelling_of(other, one));
    let is_inside = second.end() <= first.end() || second.start() == first.start();
    // A failed call has no tokens to go by, nor a reply that could name another version.
    let is_one_failure = [first.status, second.status] == [Status::Error; 2]
        && first.model == second.model
        && is_inside;
    (first.usage.is_known() || is_one_failure)
        && counts(first.usage) == counts(second.usage)
        && is_same_model
        && first.service == second.service
        && recorder(first) != recorder(second)
        && (is_inside || is_report)
}

/// Whether a name may be a model's with a provider, a version or a tag. `openai/gpt-4o-2024-08-06`
/// is a spelling of `gpt-4o`, but `gpt-4o-mini` is another size, and `gpt-4o` is not `gpt-4`.
fn is_spelling_of(name: &str, model: &str) -> bool {
    const SIZES: [&str; 7] = ["-air", "-flash", "-lite", "-mini", "-nano", "-pro", "-turbo"];
    let Some((_, ending)) = name.split_once(model) else { return false };
    let is_size = |size: &&str| {
        ending.strip_prefix(size).is_some_and(|rest| !rest.starts_with(char::is_alphabetic))
    };
    ending.is_empty() || ending.starts_with(['-', '@', ':']) && !SIZES.iter().any(is_size)
}

fn counts(usage: Usage) -> [i64; 2] {
    [usage.input_tokens.unwrap_or(0), usage.output_tokens.unwrap_or(0)]
}

/// What the spans below one span have counted.
#[derive(Clone, Copy, Default)]
struct Below {
    usage: Usage,
    /// Whether some of that can be a step of its own work. What a tool does inside is not, nor is
    /// an embedding beside the calls of a chat.
    has_step_usage: bool,
    /// Whether some of those steps are of the same turn and service.
    has_own_usage: bool,
    has_model_call: bool,
}

/// Agents and wrappers repeat the usage of what is below them, so the lowest usage counts.
pub(super) fn parts(
    forest: &Forest<'_, '_>,
    drafts: &Drafts,
    turns: &Turns,
    repeats: &[bool],
) -> Vec<Part> {
    let mut parents = drafts.parents.clone();
    let top_down = super::forest::order(&mut parents);
    let owner = |span: usize| (turns.homes[span], forest.head(span).service);
    let is_metered = metered(forest, turns, repeats);
    let mut below = vec![Below::default(); forest.len()];
    let mut counted = vec![false; forest.len()];
    for &span in top_down.iter().rev() {
        let (head, held) = (forest.head(span), below[span]);
        // An agent's total leaves its subagents out, unless it is exactly what they used.
        let is_sum = counts(held.usage) == counts(head.usage);
        let is_hidden = match head.kind {
            _ if turns.list[turns.homes[span]].top == span => held.has_own_usage || is_sum,
            Kind::Llm => held.has_step_usage || held.usage.is_known() && is_sum,
            _ => held.usage.is_known(),
        };
        counted[span] = is_metered[span] && !is_hidden;
        let parent = parents[span].filter(|parent| may_replace(head, forest.head(*parent)));
        let Some(parent) = parent else { continue };
        let above = &mut below[parent];
        above.usage = above.usage.plus(held.usage);
        if counted[span] {
            above.usage = above.usage.plus(head.usage);
        }
        let is_step = counted[span]
            && (head.kind != Kind::Embedding || forest.head(parent).kind == Kind::Embedding);
        let holds_steps = head.kind != Kind::Tool;
        above.has_step_usage |= is_step || held.has_step_usage && holds_steps;
        above.has_own_usage |=
            (is_step || held.has_own_usage && holds_steps) && owner(parent) == owner(span);
        above.has_model_call |= held.has_model_call || head.kind == Kind::Llm && !repeats[span];
    }

    // A call with no usage is still a call, unless a span above it has its tokens. Those of a span
    // that succeeded are not those of a failed attempt below it.
    let mut covers = vec![None; forest.len()];
    let has_failed = |span: usize| forest.head(span).status == Status::Error;
    for &span in &top_down {
        let parent = parents[span].filter(|parent| owner(*parent) == owner(span));
        covers[span] =
            parent.and_then(|parent| counted[parent].then_some(parent).or(covers[parent]));
        let is_covered = covers[span].is_some_and(|cover| has_failed(cover) || !has_failed(span));
        let is_lowest = !below[span].has_model_call && !below[span].usage.is_known();
        counted[span] |=
            forest.head(span).kind == Kind::Llm && !repeats[span] && is_lowest && !is_covered;
    }
    let part = |span: usize| match (counted[span], repeats[span], turns.is_wrapper[span]) {
        (true, ..) => Part::ModelCall,
        (_, true, _) => Part::Repeat,
        (.., true) => Part::Wrapper,
        _ => Part::Plain,
    };
    (0..forest.len()).map(part).collect()
}

/// Which spans have usage that no model call of their turn states too.
fn metered(forest: &Forest<'_, '_>, turns: &Turns, repeats: &[bool]) -> Vec<bool> {
    let has_usage = |span: usize| forest.head(span).usage.is_known() && !repeats[span];
    let mut has_calls = vec![false; turns.list.len()];
    for span in (0..forest.len()).filter(|at| has_usage(*at) && forest.head(*at).kind == Kind::Llm)
    {
        has_calls[turns.homes[span]] = true;
    }
    let is_metered = |span: usize| match forest.head(span).role {
        Some(Role::UsageReport) => has_usage(span) && !has_calls[turns.homes[span]],
        Some(Role::Turn | Role::Session | Role::Bookkeeping) => false,
        _ => has_usage(span),
    };
    (0..forest.len()).map(is_metered).collect()
}
