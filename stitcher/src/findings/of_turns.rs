//! The rules on what happened within a turn, and on how a request ended.

use foldhash::{HashMap, HashSet};
use swarm_model::text::one_line;
use swarm_model::time::{self, Nanos};
use swarm_model::{Bill, Head, Kind, Status};

use super::{ANSWER_GRACE, FindingFacts, OPEN_LIMIT, QUOTE_WIDTH, Rule, Subject, quote};
use crate::tree::Assembly;
use crate::{Fault, Summary, Turn, TurnStatus};

const REPEATED_CALLS: usize = 4;
const STORM_FAILURES: usize = 5;

/// Watches the tool calls of one turn for those that get nowhere.
#[derive(Default)]
pub(crate) struct ToolRepeats<'h> {
    /// By the tool, and the digest of the arguments and the result.
    runs: HashMap<(Option<&'h str>, u64), Run<'h>>,
}

#[derive(Default)]
struct Run<'h> {
    calls: Vec<&'h Head<&'h str>>,
    /// How many distinct calls the turn had made by the last of these.
    distinct_calls: usize,
}

impl<'h> ToolRepeats<'h> {
    /// The calls come in order of start.
    pub fn add(&mut self, call: &'h Head<&'h str>, digest: u64, has_failed: bool) {
        let key = (call.tool_name, digest);
        let distinct_calls = self.runs.len() + usize::from(!self.runs.contains_key(&key));
        let run = self.runs.entry(key).or_default();
        // It is no waste to check again after something new was done, as tests are run after each edit.
        let follows_progress = distinct_calls > run.distinct_calls && !has_failed;
        if follows_progress && run.calls.len() < REPEATED_CALLS {
            run.calls.clear();
        }
        run.calls.push(call);
        run.distinct_calls = distinct_calls;
    }

    pub fn findings(&self, bot: &str) -> impl Iterator<Item = FindingFacts> {
        self.runs.values().filter_map(move |run| repeated_tool_call(bot, &run.calls))
    }
}

/// `calls` are those of one tool with the same arguments and the same result, in order.
fn repeated_tool_call(bot: &str, calls: &[&Head<&str>]) -> Option<FindingFacts> {
    let (first, repeats) = calls.split_first().filter(|_| calls.len() >= REPEATED_CALLS)?;
    let took = repeats.iter().filter_map(|call| call.duration()).fold(0, Nanos::saturating_add);
    let detail = format!(
        "{} was called {} times with the same arguments and result; the repeats took {}",
        first.tool_name?,
        calls.len(),
        time::duration(took)
    );
    let subject = (bot, first.span_id, first.start());
    let finding = FindingFacts::new(Rule::RepeatedToolCall, subject, &detail);
    Some(finding.lasting_until(repeats.last()?.end()).about(None, first.tool_name))
}

/// `faults` are those of one turn, in order, each with its span.
pub(crate) fn retry_storm<'f>(
    bot: &str,
    faults: impl Iterator<Item = (&'f Head<&'f str>, &'f Fault)>,
) -> Option<FindingFacts> {
    let failures =
        faults.filter(|(head, _)| head.kind == Kind::Llm && head.status == Status::Error);
    let mut failures = Vec::from_iter(failures);
    // A wrapper fails with the call inside it.
    let wrappers = HashSet::from_iter(failures.iter().filter_map(|(head, _)| head.parent_span_id));
    failures.retain(|(head, _)| !wrappers.contains(&head.span_id));
    let ((first, _), (last, fault)) = failures.first().zip(failures.last())?;
    (failures.len() >= STORM_FAILURES).then(|| {
        let took = time::duration(last.end() - first.start());
        let detail =
            format!("{} model calls failed in {took}: {}", failures.len(), words(Some(fault)));
        FindingFacts::new(Rule::RetryStorm, (bot, first.span_id, first.start()), &detail)
            .lasting_until(last.end())
            .resting_on(Some(&fault.excerpt))
    })
}

pub(super) fn request_failed(assembly: &Assembly<'_>, summary: &Summary) -> Option<FindingFacts> {
    if !summary.status.is_failure() {
        return None;
    }
    let (root, last) = (&assembly.turns[0], assembly.last_to_answer());
    let failed = if last.turn.status.is_failure() { last } else { root };
    let fault = failed.error();
    let (what, error) = match summary.status {
        TurnStatus::Interrupted => ("was interrupted".to_owned(), Some("interrupted")),
        _ => (format!("failed: {}", words(fault)), fault.map(|it| it.excerpt.as_str())),
    };
    let detail = format!("{} {what}", quote(summary.message.as_ref()));
    let mut bill = Bill::default();
    assembly.turns.iter().for_each(|it| bill.add(&it.facts.bill));
    let finding = FindingFacts::new(Rule::RequestFailed, subject(&failed.turn), &detail);
    let finding = finding.lasting_until(root.turn.end_time.max(last.turn.end_time));
    let finding = finding.resting_on(error).wasting(&(summary.totals, bill));
    // A root that names its cause is no request, unless that cause never arrives.
    Some(if root.turn.names_cause { finding.due_after(ANSWER_GRACE) } else { finding })
}

pub(super) fn open_too_long(assembly: &Assembly<'_>) -> impl Iterator<Item = FindingFacts> {
    let stuck = assembly.turns.iter().filter(|it| it.facts.expects_end && !it.turn.is_complete());
    stuck.map(|it| {
        let (limit, message) = (time::duration(OPEN_LIMIT), quote(it.turn.message.as_ref()));
        let detail = format!("the turn has not ended after {limit}: {message}");
        FindingFacts::new(Rule::OpenTooLong, subject(&it.turn), &detail).due_after(OPEN_LIMIT)
    })
}

fn subject(turn: &Turn) -> Subject<'_> {
    (&turn.bot, turn.turn_id, turn.start_time)
}

fn words(fault: Option<&Fault>) -> String {
    let words = fault.map(|fault| fault.excerpt.as_str()).filter(|words| !words.is_empty());
    one_line(words.unwrap_or("no error was recorded"), QUOTE_WIDTH)
}
