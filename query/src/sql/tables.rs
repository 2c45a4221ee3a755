//! The tables and their columns.

use std::borrow::Cow;
use std::sync::LazyLock;

use swarm_model::time::{LATEST, as_millis};
use swarm_model::{Body, Head};
use swarm_stitcher::findings::{BotHealth, Finding};
use swarm_stitcher::{Call, Denial, Placed, Text, Tree, Turn};

use super::column::Cell::{self, Bool, Float, Int, Time};
use super::column::{Column, Row, column, maybe, shown, text};
use super::table::{ListTable, Shortcut, Table, TreeTable};
use crate::Detail::{Heads, Request, Summary, Texts, Totals, Whole};
use crate::problems::{self, ProblemFilter, Signature, Triage};
use crate::sessions::{self, SessionFilter};
use crate::{Activity, Route, bots, compare, denials};

pub(super) fn all() -> impl Iterator<Item = &'static dyn Table> {
    OF_TREES
        .iter()
        .map(|table| table as &dyn Table)
        .chain([&*logs::LOGS as &dyn Table])
        .chain(LISTS.iter().map(Box::as_ref))
}

#[rustfmt::skip]
pub(super) static OF_TREES: LazyLock<[TreeTable; 6]> = LazyLock::new(|| [
    TreeTable {
        name: "spans", row: "one span, its copies merged", detail: Heads, shortcut: Shortcut::EverySpan, has_plumbing: true,
        rows: |tree| (0..tree.spans.len()).collect(), columns: spans(),
    },
    TreeTable {
        name: "tree_spans", row: "a span in its stitched place. Traces with no agent, model call or tool are here, but not in `turns` or `trees`", detail: Heads, shortcut: Shortcut::None, has_plumbing: true,
        rows: |tree| (0..tree.spans.len()).collect(), columns: tree_spans(),
    },
    TreeTable {
        name: "llm_calls", row: "one physical model call, counted once", detail: Heads, shortcut: Shortcut::ModelCalls, has_plumbing: false,
        rows: |tree| (0..tree.spans.len()).filter(|at| tree.spans[*at].is_model_call).collect(), columns: llm_calls(),
    },
    TreeTable {
        name: "turns", row: "one bot working on one incoming message", detail: Totals, shortcut: Shortcut::None, has_plumbing: false,
        rows: |tree| (0..tree.turns.len()).collect(), columns: turns(),
    },
    TreeTable {
        name: "handoffs", row: "a call that passes work on, with the turn that it caused", detail: Summary, shortcut: Shortcut::Passages, has_plumbing: false,
        rows: |tree| (0..tree.handoffs.len()).collect(), columns: handoffs(),
    },
    TreeTable {
        name: "trees", row: "a turn that no handoff caused, with everything below it", detail: Summary, shortcut: Shortcut::TreeRows, has_plumbing: false,
        rows: |_| vec![0], columns: trees(),
    },
]);

#[rustfmt::skip]
static LISTS: LazyLock<[Box<dyn Table>; 10]> = LazyLock::new(|| [
    Box::new(ListTable {
        name: "findings", row: "something wrong that a fixed rule shows", columns: findings(),
        list: |source, since| crate::findings::since(&source.view.lock(), since, source.now),
    }),
    Box::new(ListTable {
        name: "problems", row: "the findings or errors that have one cause", columns: insights::problems(),
        list: |source, _| {
            let everything = ProblemFilter { all: true, ..ProblemFilter::default() };
            problems::list(&source.view.lock(), &Triage::read(source.reader.folder())?, &everything, source.now)
        },
    }),
    Box::new(ListTable {
        name: "sessions", row: "one bot's part in a conversation", columns: insights::sessions(),
        list: |source, _| sessions::list(&source.view.lock(), &SessionFilter::default()),
    }),
    Box::new(ListTable {
        name: "bots", row: "a bot, and how it is now", columns: insights::bots(),
        list: |source, _| crate::roster(&source.view.lock(), source.now),
    }),
    Box::new(ListTable {
        name: "bot_changes", row: "a change of a bot's model or system prompt", columns: insights::bot_changes(),
        list: |source, _| bots::changes(&source.view.lock(), None),
    }),
    Box::new(ListTable {
        name: "comparisons", row: "one measure, before and after: of the team's latest week, or of a bot's latest change", columns: insights::comparisons(),
        list: |source, _| Ok(insights::compared(compare::usual(&source.view.lock(), source.now)?)),
    }),
    Box::new(ListTable {
        name: "routes", row: "a way of passing work: a sender, a tool and a receiver", columns: routes(),
        list: |source, _| crate::routes::during(&source.view.lock(), 0..i64::MAX),
    }),
    Box::new(ListTable {
        name: "activity", row: "a turn that is known to be open now", columns: activity(),
        list: |source, _| crate::activity::open_work(&source.view.lock()),
    }),
    Box::new(ListTable {
        name: "health", row: "a bot that sends heartbeats", columns: health(),
        list: |source, _| crate::health::of_team(&source.view.lock(), source.now),
    }),
    Box::new(ListTable {
        name: "denials", row: "a request that a bot's policy refused", columns: denial_columns(),
        list: |source, since| denials::between(&source.view.lock(), since..LATEST, None),
    }),
]);

fn placed<'a>((tree, at): Row<'a, Tree>) -> &'a Placed {
    &tree.spans[at]
}

fn head<'a>(row: Row<'a, Tree>) -> &'a Head {
    &placed(row).span.head
}

fn body<'a>(row: Row<'a, Tree>) -> &'a Body {
    &placed(row).span.body
}

fn turn<'a>((tree, at): Row<'a, Tree>) -> &'a Turn {
    &tree.turns[at]
}

fn call<'a>((tree, at): Row<'a, Tree>) -> &'a Call {
    &tree.handoffs[at].call
}

fn item<'a, T>((list, at): Row<'a, Vec<T>>) -> &'a T {
    &list[at]
}

fn json<'a>(value: &impl serde::Serialize) -> Option<Cow<'a, str>> {
    serde_json::to_string(value).ok().map(Cow::from)
}

fn said(said: &Option<Text>) -> Option<Cow<'_, str>> {
    text(&said.as_ref()?.text)
}

fn tree_id() -> Column<Tree> {
    column(
        "tree_id",
        "The id of the tree's root turn.",
        Cell::Text(|(tree, _)| shown(tree.summary.tree_id)),
    )
}

/// The token columns, of whatever `$usage` gives for a row.
macro_rules! tokens {
    (|$row:ident| $usage:expr) => {
        [
            column(
                "input_tokens",
                "Prompt tokens, cached ones included.",
                Int(|$row| $usage.input_tokens),
            ),
            column(
                "output_tokens",
                "Answer tokens, reasoning included.",
                Int(|$row| $usage.output_tokens),
            ),
            column(
                "cache_read_tokens",
                "Prompt tokens read from a cache.",
                Int(|$row| $usage.cache_read_tokens),
            ),
            column(
                "cache_write_tokens",
                "Prompt tokens written to a cache.",
                Int(|$row| $usage.cache_write_tokens),
            ),
            column(
                "reasoning_tokens",
                "Answer tokens that were spent on reasoning.",
                Int(|$row| $usage.reasoning_tokens),
            ),
        ]
    };
}

/// The columns of a `Totals`.
macro_rules! totals {
    (|$row:ident| $totals:expr) => {
        tokens!(|$row| $totals.usage).into_iter().chain([
            column(
                "cost_usd",
                "The cost of the calls whose price is known.",
                Float(|$row| $totals.cost_usd),
            ),
            column("llm_calls", "Model calls.", Int(|$row| Some($totals.llm_calls))),
            column(
                "calls_without_usage",
                "Served calls whose tokens the totals lack.",
                Int(|$row| Some($totals.calls_without_usage)),
            ),
            column(
                "calls_without_cost",
                "Served calls whose cost the total lacks.",
                Int(|$row| Some($totals.calls_without_cost)),
            ),
            column("spans", "Spans.", Int(|$row| Some($totals.spans))),
            column("errors", "Spans that have a `verdict`.", Int(|$row| Some($totals.errors))),
        ])
    };
}

// It comes after the macros, so that it can use them.
mod insights;
pub(super) mod logs;

#[rustfmt::skip]
fn spans() -> Vec<Column<Tree>> {
    let heads = [
        column("trace_id", "As sent. An unmodified Hermes has one for a whole session.", Cell::Text(|row| shown(head(row).trace_id))),
        column("span_id", "As sent.", Cell::Text(|row| shown(head(row).span_id))),
        column("parent_span_id", "As sent. That span may never arrive.", Cell::Text(|row| shown(head(row).parent_span_id?))),
        column("bot", "The token's owner, else `agent.name`, else the span's agent, else `service.name`.", Cell::Text(|row| text(&head(row).bot))),
        column("name", "As sent.", Cell::Text(|row| text(&head(row).name))),
        column("kind", "`llm`, `tool`, `agent`, `chain`, `retriever`, `embedding` or `other`.", Cell::Text(|row| text(head(row).kind.name()))),
        column("start_time", "In UTC.", Time(|row| head(row).start_time)),
        column("end_time", "NULL while the span is open.", Time(|row| head(row).end_time)),
        column("duration_ms", "NULL unless both times were really measured, and the end is not before the start.", Float(|row| head(row).duration().map(as_millis))),
        column("time_estimated", "Whether the times were made up, as for most ATIF.", Bool(|row| head(row).time_estimated)),
        column("status", "`ok`, `error` or `unset`.", Cell::Text(|row| text(head(row).status.name()))),
        column("session_id", "The conversation.", Cell::Text(|row| maybe(&head(row).session_id))),
        column("model", "The model that answered, else the one asked for.", Cell::Text(|row| maybe(&head(row).model))),
        column("provider", "As the producer names it.", Cell::Text(|row| maybe(&head(row).provider))),
    ];
    let rest = [
        column("tool_name", "Of a tool span.", Cell::Text(|row| maybe(&head(row).tool_name))),
        column("tool_call_id", "The model's id for the call.", Cell::Text(|row| maybe(&head(row).tool_call_id))),
        column("source", "`otlp`, `atof`, `atif`, `transcript` or `log`: the format of the most trusted copy.", Cell::Text(|row| text(head(row).source.name()))),
        column("sender", "The owner of the ingest token. NULL means that `bot` is unverified.", Cell::Text(|row| maybe(&head(row).sender))),
        column("purpose", "Why a model was called: `conversation`, `title`, `compression`, `approval`, `review` or `auxiliary`.", Cell::Text(|row| text(head(row).purpose.name()))),
        column("response_id", "The provider's id for a model's reply.", Cell::Text(|row| maybe(&head(row).response_id))),
        column("verdict", "`failed`, `blocked`, `timed out`, `cut` or `interrupted`, by the status or by a tool's result.", Cell::Text(|row| text(placed(row).verdict?.name()))).concluded(),
    ];
    let bodies = [
        column("input", "A tool's arguments, or messages as GenAI JSON.", Cell::Text(|row| shown(placed(row).input()?.to_text()))),
        column("output", "A tool's result, or messages as GenAI JSON.", Cell::Text(|row| shown(placed(row).output()?.to_text()))),
        column("lacks_text", "Whether the sender cut the input or the output short, or left it out.", Bool(|row| placed(row).span.lacks_text())),
        column("error", "The words that the verdict rests on.", Cell::Text(|row| maybe(&placed(row).error))),
        column("attributes", "A JSON object: `attributes->>'gen_ai.request.model'`.", Cell::Text(|row| json(&body(row).attributes))),
        column("resource", "A JSON object.", Cell::Text(|row| json(&body(row).resource))),
        column("scope", "The instrumentation scope, as a JSON object.", Cell::Text(|row| json(&body(row).scope))),
        column("events", "A JSON array of `name`, `time` in nanoseconds and `attributes`.", Cell::Text(|row| json(&body(row).events))),
        column("links", "A JSON array of `trace_id`, `span_id` and `attributes`.", Cell::Text(|row| json(&body(row).links))),
    ];
    let bodies = bodies.map(|column| column.needing(Whole));
    heads.into_iter().chain(tokens!(|row| head(row).usage)).chain(rest).chain(bodies).collect()
}

#[rustfmt::skip]
fn tree_spans() -> Vec<Column<Tree>> {
    let place = [
        tree_id(),
        column("turn_id", "The turn that the span is part of.", Cell::Text(|row| shown(placed(row).turn_id))),
        column("tree_parent_id", "The span above it, across bots and over gaps.", Cell::Text(|row| shown(head((row.0, placed(row).parent?)).span_id))),
        column("position", "Orders the spans of a tree depth first, from 0.", Int(|(_, at)| Some(at as i64))),
        column("depth", "How many spans are above it.", Int(|row| Some(placed(row).depth as i64))),
        column("follows_gap", "Whether its own parent is missing.", Bool(|row| placed(row).follows_gap)),
    ];
    place.into_iter().chain(spans()).collect()
}

#[rustfmt::skip]
fn llm_calls() -> Vec<Column<Tree>> {
    let kept = ["tree_id", "turn_id", "span_id", "start_time", "duration_ms", "status", "provider", "purpose", "response_id", "verdict"];
    let shared = tree_spans().into_iter().filter(|column| kept.contains(&column.name) || column.name.ends_with("_tokens"));
    shared.chain([
        column("model", "The model that answered, else the one asked for, else that of its agent.", Cell::Text(|row| maybe(&placed(row).model_called))),
        column("cost_usd", "NULL for an unknown model or unknown usage.", Float(|row| placed(row).cost_usd)),
        column("bot", "The bot whose turn it was.", Cell::Text(|row| text(&turn((row.0, placed(row).turn)).bot))),
    ]).collect()
}

#[rustfmt::skip]
fn turns() -> Vec<Column<Tree>> {
    let own = [
        column("turn_id", "The id of its own span, or of its first if it has none.", Cell::Text(|row| shown(turn(row).turn_id))),
        tree_id(),
        column("parent_turn_id", "The turn above it.", Cell::Text(|row| shown(turn(row).cause.filter(|_| row.1 > 0)?.turn_id))),
        column("trace_id", "As sent.", Cell::Text(|row| shown(turn(row).trace_id))),
        column("bot", "The bot that did the work.", Cell::Text(|row| text(&turn(row).bot))),
        column("verified", "Whether an ingest token vouches for `bot`.", Bool(|row| turn(row).verified)),
        column("session_id", "The conversation.", Cell::Text(|row| maybe(&turn(row).session_id))),
        column("start_time", "In UTC.", Time(|row| Some(turn(row).start_time))),
        column("end_time", "NULL until the turn is known to have ended.", Time(|row| turn(row).is_complete().then_some(turn(row).end_time))),
        column("duration_ms", "NULL unless both times were really measured.", Float(|row| turn(row).duration().map(as_millis))),
        column("message", "What the bot was asked, trimmed.", Cell::Text(|row| said(&turn(row).message))).needing(Texts),
        column("reply", "What it answered, trimmed.", Cell::Text(|row| said(&turn(row).reply))).needing(Texts),
        column("status", "`ok`, `error`, `interrupted` or `incomplete`.", Cell::Text(|row| text(turn(row).status.name()))),
        column("purpose", "`conversation`, or the work that the bot did for itself, such as `review`.", Cell::Text(|row| text(turn(row).purpose.name()))),
        column("lacks_text", "Whether the sender cut the message or the reply short, or left the prompt out.", Bool(|row| turn(row).lacks_text)),
    ];
    own.into_iter().chain(totals!(|row| turn(row).totals)).collect()
}

#[rustfmt::skip]
fn handoffs() -> Vec<Column<Tree>> {
    vec![
        column("call_span_id", "The span of the call.", Cell::Text(|row| shown(call(row).call_span_id))).needing(Totals),
        tree_id(),
        column("from_bot", "The sender.", Cell::Text(|row| text(&call(row).from_bot))),
        column("to_bot", "The receiver; as the call names it, if no turn is linked.", Cell::Text(|row| maybe(&call(row).to_bot))),
        column("from_turn_id", "The turn that made the call.", Cell::Text(|row| shown(call(row).from_turn_id))).needing(Totals),
        column("to_turn_id", "NULL if `link` is `ambiguous` or `none`.", Cell::Text(|(tree, at): Row<'_, Tree>| shown(tree.handoffs[at].to_turn_id?))).needing(Totals),
        column("tool_name", "NULL where only a parent id or span link shows the handoff.", Cell::Text(|row| maybe(&call(row).tool_name))),
        column("start_time", "In UTC.", Time(|row| Some(call(row).start_time))),
        column("end_time", "NULL while the sender waits.", Time(|row| call(row).end_time)).needing(Totals),
        column("duration_ms", "How long the sender waited.", Float(|row| call(row).duration().map(as_millis))),
        column("message", "What was sent, trimmed.", Cell::Text(|row| said(&call(row).message))).needing(Texts),
        column("reply", "The answer or the error that came back, trimmed.", Cell::Text(|row| said(&call(row).reply))).needing(Texts),
        column("link", "`context`, `token`, `content`, `timing`, `ambiguous` or `none`.", Cell::Text(|row| text(call(row).link.name()))),
        column("evidence", "Why, with the candidates that lost.", Cell::Text(|row| text(&call(row).evidence))).needing(Totals),
        column("outcome", "What the sender saw: `answered`, `failed`, `timed_out`, `sent` or `unknown`.", Cell::Text(|row| text(call(row).outcome.name()))),
    ]
}

#[rustfmt::skip]
fn trees() -> Vec<Column<Tree>> {
    let own: [Column<Tree>; 13] = [
        tree_id(),
        column("root_bot", "The bot that was asked first.", Cell::Text(|(tree, _)| text(&tree.summary.root_bot))),
        column("message", "What it was asked.", Cell::Text(|(tree, _): Row<'_, Tree>| said(&tree.summary.message))).needing(Request),
        column("reply", "What it answered.", Cell::Text(|(tree, _): Row<'_, Tree>| said(&tree.summary.reply))).needing(Request),
        column("status", "How the request ended: `ok`, `error`, `interrupted` or `incomplete`.", Cell::Text(|(tree, _)| text(tree.summary.status.name()))),
        column("start_time", "In UTC.", Time(|(tree, _)| Some(tree.summary.start_time))),
        column("end_time", "The latest measured end of a turn, leaving out work that a bot did for itself.", Time(|(tree, _)| Some(tree.summary.end_time))),
        column("duration_ms", "NULL unless the root's times were really measured. It counts up while the request is open.", Float(|(tree, _)| tree.summary.duration_ms)),
        column("bots", "How many bots took part.", Int(|(tree, _)| Some(tree.summary.bots.len() as i64))),
        column("bot_names", "Their names, with commas between.", Cell::Text(|(tree, _)| shown(tree.summary.bots.join(",")))),
        column("turns", "Turns.", Int(|(tree, _)| Some(tree.summary.turns))),
        column("handoffs", "Handoffs, linked or not.", Int(|(tree, _)| Some(tree.summary.handoffs))),
        column("routine", "The name of the routine that it is a run of. NULL unless a schedule started it.", Cell::Text(|(tree, _): Row<'_, Tree>| maybe(&tree.summary.routine))),
    ];
    own.into_iter().chain(totals!(|row| summary(row).totals)).collect()
}

fn summary<'a>((tree, _): Row<'a, Tree>) -> &'a swarm_stitcher::Summary {
    &tree.summary
}

#[rustfmt::skip]
fn findings() -> Vec<Column<Vec<Finding>>> {
    vec![
        column("rule", "Which rule fired.", Cell::Text(|row| text(item(row).rule.name()))),
        column("tree_id", "NULL if it concerns no one tree.", Cell::Text(|row| shown(item(row).tree_id?))),
        column("bot", "The bot that it concerns.", Cell::Text(|row| text(&item(row).bot))),
        column("span_id", "The span or turn that shows it. NULL where heartbeats do.", Cell::Text(|row| shown(item::<Finding>(row).span()?))),
        column("time", "When that began, in UTC.", Time(|row| Some(item(row).time))),
        column("detail", "What happened.", Cell::Text(|row| text(&item(row).detail))),
        column("wasted_tokens", "The tokens that it wasted, where known.", Int(|row| item(row).wasted_tokens)),
        column("wasted_usd", "Their cost.", Float(|row| item(row).wasted_usd)),
        column("problem_id", "The problem that it is part of.", Cell::Text(|row| shown(Signature::from(item::<Finding>(row)).id()))),
    ]
}

#[rustfmt::skip]
fn routes() -> Vec<Column<Vec<Route>>> {
    vec![
        column("from_bot", "The sender.", Cell::Text(|row| text(&item(row).from_bot))),
        column("tool_name", "NULL where only a parent id or span link shows the handoffs.", Cell::Text(|row| maybe(&item(row).tool_name))),
        column("to_bot", "The receiver, where it is known.", Cell::Text(|row| maybe(&item(row).to_bot))),
        column("handoffs", "Handoffs, linked or not.", Int(|row| Some(item(row).handoffs))),
        column("linked", "Those whose receiving turn is known.", Int(|row| Some(item(row).linked))),
        column("inferred", "Those that were linked by `content` or `timing`.", Int(|row| Some(item(row).inferred))),
        column("failed", "Those that failed or timed out.", Int(|row| Some(item(row).failed))),
        column("last_time", "When the latest began, in UTC.", Time(|row| Some(item(row).last_time))),
    ]
}

#[rustfmt::skip]
fn activity() -> Vec<Column<Vec<Activity>>> {
    vec![
        column("bot", "The bot that is working.", Cell::Text(|row| text(&item(row).bot))),
        column("tree_id", "The id of the tree's root turn.", Cell::Text(|row| shown(item(row).tree_id))),
        column("turn_id", "The open turn.", Cell::Text(|row| shown(item(row).turn_id))),
        column("turn_start_time", "When the turn began, in UTC.", Time(|row| Some(item(row).turn_start_time))),
        column("message", "The start of what the bot was asked.", Cell::Text(|row| maybe(&item(row).message))),
        column("span_id", "The latest of its spans to open.", Cell::Text(|row| shown(item(row).span_id))),
        column("kind", "That span's kind.", Cell::Text(|row| text(item(row).kind.name()))),
        column("name", "Its tool, model or name.", Cell::Text(|row| text(&item(row).name))),
        column("since", "When it began, in UTC.", Time(|row| Some(item(row).since))),
        column("waiting_on", "The bot whose answer it waits for.", Cell::Text(|row| maybe(&item(row).waiting_on))),
    ]
}

#[rustfmt::skip]
fn health() -> Vec<Column<Vec<BotHealth>>> {
    vec![
        column("bot", "The token's owner, else as the heartbeat says.", Cell::Text(|row| text(&item(row).bot))),
        column("health", "`starting`, `idle`, `busy`, `stuck`, `down` or `stopped`. NULL while no collector can tell.", Cell::Text(|row| text(item(row).health?.name()))),
        column("traced", "Whether its spans reach the store. NULL if that is not known.", Cell::MaybeBool(|row| item(row).traced)),
        column("last_heartbeat", "By the collector's clock, in UTC.", Time(|row| Some(item(row).last_heartbeat))),
        column("routines", "A JSON array of `name`, and `next_run` in seconds since 1970.", Cell::Text(|row| json(&item(row).routines))),
    ]
}

#[rustfmt::skip]
fn denial_columns() -> Vec<Column<Vec<Denial>>> {
    vec![
        column("bot", "The bot that was refused.", Cell::Text(|row| text(&item(row).bot))),
        column("time", "In UTC.", Time(|row| Some(item(row).time))),
        column("host", "What it tried to reach.", Cell::Text(|row| maybe(&item(row).host))),
        column("port", "On which port.", Int(|row| item(row).port)),
        column("method", "Where the request was inspected.", Cell::Text(|row| maybe(&item(row).method))),
        column("path", "Likewise, without its query.", Cell::Text(|row| maybe(&item(row).path))),
        column("rule", "The rule that refused it.", Cell::Text(|row| maybe(&item(row).rule))),
        column("reason", "Why.", Cell::Text(|row| maybe(&item(row).reason))),
        column("span_id", "The span that records it.", Cell::Text(|row| shown(item(row).span_id))),
        column("tree_id", "The tree that the bot was working on. It is inferred from time, unless a limit refused a labelled call.", Cell::Text(|row| shown(item(row).tree_id?))),
        column("turn_id", "The turn, likewise.", Cell::Text(|row| shown(item(row).turn_id?))),
        column("tool_span_id", "The tool call that was running.", Cell::Text(|row| shown(item(row).tool_span_id?))),
    ]
}
