//! A tree as lines of text, for a terminal or a model. All trace text in it is inert.

use std::fmt::{self, Display, Formatter};

use anstyle::{AnsiColor, Style};
use foldhash::HashMap;
use itertools::Itertools;
use swarm_model::text::{count, counted, dollars, inert, one_line};
use swarm_model::time::{self, Nanos};
use swarm_model::{Kind, Purpose, SpanId};
use swarm_stitcher::{
    Denial, Form, Handoff, Line, Link, Outcome, Placed, Text, Totals, Tree, Turn, TurnId,
    TurnStatus,
};

use crate::Match;

const QUOTE_WIDTH: usize = 60;
const NAME_WIDTH: usize = 60;
const DETAIL_WIDTH: usize = 400;
/// Deeper lines keep this indent and say their depth, so that the text grows only with the tree.
const MAX_INDENT: usize = 32;

const BOT: Style = AnsiColor::Cyan.on_default().bold();
const FAINT: Style = Style::new().dimmed();
const BAD: Style = AnsiColor::Red.on_default();
const ODD: Style = AnsiColor::Yellow.on_default();

/// Displays a tree with ANSI styles, which `anstream` removes where they are unwanted. Its steps
/// have their arguments and results if it came from [`Reader::outlines`](crate::Reader::outlines).
pub struct Outline<'t> {
    tree: &'t Tree,
    /// Whether to give each link's evidence, and where the time went.
    explains: bool,
    shows_ids: bool,
    start: Option<String>,
    handoffs: HashMap<(TurnId, SpanId), &'t Handoff>,
}

impl<'t> Outline<'t> {
    pub fn new(tree: &'t Tree, explains: bool) -> Self {
        Self { tree, explains, shows_ids: false, start: None, handoffs: tree.handoffs_by_call() }
    }

    /// Whether to end each line with the id of its turn or span.
    pub fn showing_ids(self, shows_ids: bool) -> Self {
        Self { shows_ids, ..self }
    }

    /// Ends the heading with the tree's start, as the reader's own clock gave it.
    pub fn beginning_at(self, start: String) -> Self {
        Self { start: Some(start), ..self }
    }

    fn heading(&self) -> String {
        let summary = &self.tree.summary;
        let counting = if summary.is_open { " and counting" } else { "" };
        let duration = summary.duration().map(|duration| time::duration(duration) + counting);
        let errors = (summary.totals.errors > 0)
            .then(|| paint(BAD, counted(summary.totals.errors, "error")));
        let bots = counted(summary.bots.len() as i64, "bot");
        let facts = [duration, Some(bots)]
            .into_iter()
            .flatten()
            .chain(usage(&summary.totals))
            .chain(errors)
            .join(" · ");
        spaced([
            Some(paint(Style::new().bold(), summary.tree_id)),
            summary.routine.as_ref().map(|name| format!("routine {}:", one_line(name, NAME_WIDTH))),
            summary.message.as_ref().map(quote),
            Some(facts),
            self.start.as_ref().map(|start| paint(FAINT, start)),
        ])
    }

    fn turn(&self, turn: &Turn, line: &Line) -> String {
        let status = match (turn.status, turn.form) {
            (TurnStatus::Ok, _) => None,
            (TurnStatus::Error, _) => Some(paint(BAD, "failed")),
            (TurnStatus::Interrupted, _) => Some(paint(BAD, "interrupted")),
            (TurnStatus::Incomplete, Form::Awaited) => {
                Some(paint(ODD, "its own span has not arrived"))
            }
            (TurnStatus::Incomplete, _) => Some(paint(ODD, "not ended")),
        };
        let message = turn.message.as_ref().filter(|_| line.depth > 0).map(quote);
        spaced([
            Some(paint(BOT, one_line(&turn.bot, NAME_WIDTH))),
            purpose(turn.purpose),
            turn.duration().map(time::duration),
            message,
            status,
        ])
    }

    fn span(&self, placed: &Placed, handoff: Option<&Handoff>) -> String {
        let (head, turn) = (&placed.span.head, &self.tree.turns[placed.turn]);
        let target = handoff.map(|handoff| handoff.call.to_bot.as_deref().unwrap_or("?"));
        let target = target
            .filter(|_| head.kind == Kind::Tool)
            .map(|bot| format!(" → {}", one_line(bot, NAME_WIDTH)));
        let tokens = placed.is_model_call.then(|| {
            match (head.usage.input_tokens, head.usage.output_tokens) {
                (None, None) => paint(FAINT, "tokens unknown"),
                (input, output) => {
                    [input, output].map(|tokens| tokens.map_or("?".into(), count)).join(" → ")
                }
            }
        });
        let error =
            placed.error.as_ref().map(|error| format!(": {}", one_line(error, QUOTE_WIDTH)));
        spaced([
            placed.follows_gap.then(|| paint(ODD, "(parent missing)")),
            Some(one_line(&head.label(), NAME_WIDTH) + &target.unwrap_or_default()),
            placed
                .arguments
                .as_ref()
                .filter(|_| handoff.is_none())
                .map(|it| one_line(it, QUOTE_WIDTH)),
            purpose(head.purpose).filter(|_| head.purpose != turn.purpose),
            if head.is_open() {
                Some(paint(ODD, if turn.is_complete() { "never ended" } else { "running" }))
            } else {
                head.duration().map(time::duration)
            },
            tokens.filter(|_| placed.verdict.is_none() || head.usage.is_known()),
            handoff.and_then(link),
            outcome(placed).filter(|_| handoff.is_none()),
            placed
                .verdict
                .map(|verdict| paint(BAD, format_args!("{verdict}{}", error.unwrap_or_default()))),
        ])
    }

    /// A line's text, and the remarks that go beneath it.
    fn texts(&self, line: &Line) -> (String, Vec<String>) {
        let turn = &self.tree.turns[line.turn];
        let placed = self.tree.span_of(line);
        let span_id = placed.map(|placed| placed.span.head.span_id);
        let handoff =
            span_id.and_then(|span_id| self.handoffs.get(&(turn.turn_id, span_id)).copied());
        let evidence = handoff
            .filter(|_| self.explains)
            .into_iter()
            .flat_map(|handoff| handoff.call.evidence.split("; "));
        let denials = self.tree.denials.iter().filter(|denial| {
            (denial.turn_id, denial.tool_span_id) == (Some(turn.turn_id), span_id)
        });
        let remarks = evidence
            .map(|reason| paint(FAINT, one_line(reason, DETAIL_WIDTH)))
            .chain(denials.map(denial).dedup());
        let text =
            placed.map_or_else(|| self.turn(turn, line), |placed| self.span(placed, handoff));
        let id = self.shows_ids.then(|| paint(FAINT, span_id.unwrap_or(turn.turn_id)));
        (spaced([Some(text), id]), remarks.collect())
    }

    fn write_costs(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let path = self.tree.critical_path();
        let shares: [(&str, Nanos); 3] =
            [("model", path.model), ("tools", path.tool), ("waiting", path.waiting)];
        let shares = shares.map(|(name, share)| format!("{name} {}", time::duration(share)));
        write!(formatter, "\ncritical path: {}", shares.join(" · "))?;
        if path.afterwards >= time::SECOND {
            write!(formatter, "; work went on for {} more", time::duration(path.afterwards))?;
        }
        for (bot, totals) in self.tree.totals_by_bot() {
            let facts = [counted(totals.llm_calls, "model call")]
                .into_iter()
                .chain(usage(&totals))
                .join(" · ");
            write!(formatter, "\n{}: {facts}", one_line(bot, NAME_WIDTH))?;
        }
        for model in unpriced_models(self.tree) {
            let hint = format!(
                "{} has no known price; SWARM_PRICES can give it one",
                one_line(model, NAME_WIDTH)
            );
            write!(formatter, "\n{}", paint(FAINT, hint))?;
        }
        Ok(())
    }
}

impl Display for Outline<'_> {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.heading())?;
        let lines = &self.tree.lines;
        // For each depth down to the current line's, whether more lines of that depth follow.
        let mut continues = Vec::new();
        for (position, (line, has_next)) in lines.iter().zip(have_next_sibling(lines)).enumerate() {
            continues.truncate(line.depth);
            continues.push(has_next);
            let rails = |depths: &[bool]| {
                depths
                    .iter()
                    .skip(1)
                    .take(MAX_INDENT)
                    .map(|more| if *more { "│  " } else { "   " })
                    .join("")
            };
            let branch = match (line.depth, has_next) {
                (0, _) => String::new(),
                (depth, _) if depth > MAX_INDENT + 1 => format!("[{depth}] "),
                (_, true) => "├─ ".into(),
                (_, false) => "└─ ".into(),
            };
            let (text, remarks) = self.texts(line);
            write!(
                formatter,
                "\n{}{text}",
                paint(FAINT, rails(&continues[..line.depth]) + &branch)
            )?;
            let has_children = lines.get(position + 1).is_some_and(|next| next.depth > line.depth);
            for remark in remarks {
                write!(
                    formatter,
                    "\n{}{remark}",
                    paint(FAINT, rails(&continues) + if has_children { "│  " } else { "   " })
                )?;
            }
        }
        for finding in &self.tree.findings {
            write!(
                formatter,
                "\n{} {}",
                paint(ODD, format_args!("! {}:", finding.rule)),
                one_line(&finding.detail, DETAIL_WIDTH)
            )?;
        }
        if self.explains { self.write_costs(formatter) } else { Ok(()) }
    }
}

/// A recording with no times at all is laid out from the epoch.
pub fn is_dated(instant: Nanos) -> bool {
    instant >= 365 * time::DAY
}

/// A line that says where a search found its text.
pub fn matched(Match { bot, field, before, found, after, .. }: &Match) -> String {
    let [before, found, after] =
        [before, found, after].map(|text| inert(text).replace(['\n', '\t'], " "));
    let place =
        format!("found in {} ({}):", one_line(field, DETAIL_WIDTH), one_line(bot, NAME_WIDTH));
    format!("{} {before}{}{after}", paint(FAINT, place), paint(ODD.bold(), found))
}

/// The models whose tokens are known and whose price is not.
pub fn unpriced_models(tree: &Tree) -> impl Iterator<Item = &str> {
    let unpriced =
        tree.spans.iter().filter(|it| it.cost_usd.is_none() && it.span.head.usage.is_known());
    unpriced.filter_map(|placed| placed.model_called.as_deref()).unique()
}

/// A tool's result, unless its error says more; or what a bot said while it called tools.
fn outcome(placed: &Placed) -> Option<String> {
    let text = one_line(placed.result.as_ref().filter(|_| placed.error.is_none())?, QUOTE_WIDTH);
    Some(match placed.span.head.kind {
        Kind::Tool => paint(FAINT, format_args!("⇒ {text}")),
        _ => format!("\"{text}\""),
    })
}

fn have_next_sibling(lines: &[Line]) -> Vec<bool> {
    let mut seen = Vec::new();
    let mut backwards = Vec::from_iter(lines.iter().rev().map(|line| {
        seen.resize(line.depth + 1, false);
        std::mem::replace(&mut seen[line.depth], true)
    }));
    backwards.reverse();
    backwards
}

/// Tokens and cost, each saying if it is incomplete.
fn usage(totals: &Totals) -> impl Iterator<Item = String> {
    let tokens = match (totals.usage.total(), totals.calls_without_usage) {
        (None, 0) => None,
        (None, _) => Some("tokens unknown".into()),
        (Some(tokens), 0) => Some(counted(tokens, "token")),
        (Some(tokens), calls) => Some(format!(
            "at least {} ({} unknown)",
            counted(tokens, "token"),
            counted(calls, "call")
        )),
    };
    let floor = if totals.calls_without_cost > 0 { "at least " } else { "" };
    tokens.into_iter().chain(totals.cost_usd.map(|usd| format!("{floor}{}", dollars(usd))))
}

/// What a bot is doing for itself, in plain words.
pub fn purpose_in_words(purpose: Purpose) -> Option<&'static str> {
    Some(match purpose {
        Purpose::Conversation => return None,
        Purpose::Title => "writing a title",
        Purpose::Compression => "summarising the history",
        Purpose::Approval => "judging a command",
        Purpose::Review => "learning from the turn",
        Purpose::Auxiliary => "background work",
    })
}

fn purpose(purpose: Purpose) -> Option<String> {
    purpose_in_words(purpose).map(|words| paint(FAINT, format_args!("({words})")))
}

fn link(handoff: &Handoff) -> Option<String> {
    match (handoff.call.link, handoff.call.outcome) {
        (Link::None, Outcome::Failed) => None,
        (Link::None, _) => Some(paint(ODD, "(no receiving turn seen)")),
        (Link::Ambiguous, _) => Some(paint(ODD, "(receiver unclear)")),
        (link, _) => Some(paint(FAINT, format_args!("(linked by {link})"))),
    }
}

fn denial(denial: &Denial) -> String {
    let request = [&denial.method, &denial.host, &denial.path].into_iter().flatten().join(" ");
    paint(BAD, format_args!("denied {} (placed here by time)", one_line(&request, QUOTE_WIDTH)))
}

fn quote(said: &Text) -> String {
    format!("\"{}\"", one_line(&said.text, QUOTE_WIDTH))
}

fn spaced<const N: usize>(parts: [Option<String>; N]) -> String {
    parts.into_iter().flatten().join("  ")
}

fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}
