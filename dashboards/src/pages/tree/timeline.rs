//! A tree as rows against time, coloured by bot.

use std::ops::Range;

use foldhash::HashMap;
use itertools::Itertools;
use maud::{Markup, html};
use swarm_model::text::{count, one_line};
use swarm_model::time::{self, Nanos, now};
use swarm_model::{Kind, SpanId};
use swarm_stitcher::timing::CriticalPath;
use swarm_stitcher::{Denial, Form, Handoff, Line, Placed, Tree, Turn, TurnId, TurnStatus};

use super::step_link;
use crate::chart::percent;
use crate::parts::{self, NAME_WIDTH, Tone};

/// The browser lays out a block of rows only when it comes into sight. `tree.css` has its height.
pub const BLOCK_ROWS: usize = 100;
/// Later blocks go in `noscript`, which a browser skips, until the script has time to unpack them.
const FIRST_BLOCKS: usize = super::MAX_LIVE_LINES / BLOCK_ROWS;
const MAX_INDENT: usize = 14;
/// So that the shortest span can still be seen.
const MIN_WIDTH: f64 = 0.004;

type Interval = (Nanos, Nanos);

struct Timeline<'t> {
    tree: &'t Tree,
    start: Nanos,
    length: Nanos,
    handoffs: HashMap<(TurnId, SpanId), &'t Handoff>,
    denials: std::collections::HashMap<(Option<TurnId>, Option<SpanId>), Vec<&'t Denial>>,
    critical: HashMap<usize, Vec<Interval>>,
}

/// Only the first block has its briefs. `briefs_from` gives the address of those from a later line on.
pub fn draw(tree: &Tree, path: &CriticalPath, briefs_from: impl Fn(usize) -> String) -> Markup {
    let ends =
        tree.lines.iter().filter_map(|line| tree.interval(line)).flat_map(<[Nanos; 2]>::from);
    let measured = ends.minmax().into_option();
    let (start, end) = measured.unwrap_or_default();
    let timeline = Timeline {
        tree,
        start,
        length: (end - start).max(1),
        handoffs: tree.handoffs_by_call(),
        denials: tree
            .denials
            .iter()
            .into_group_map_by(|denial| (denial.turn_id, denial.tool_span_id)),
        critical: critical_stretches(tree, path, ((end - start) as f64 * MIN_WIDTH) as Nanos),
    };
    html! {
        section.card.timeline aria-label="Timeline" {
            div.axis {
                span { "Step" }
                span.ticks { @if measured.is_some() {
                    @for quarter in 0..4 { span { (time::duration(timeline.length / 4 * quarter)) } }
                } @else { "No times were measured" } }
                span.number { "Took" }
            }
            @for (number, block) in (0..tree.lines.len()).chunks(BLOCK_ROWS).into_iter().enumerate() {
                @let rows = html! { @for position in block { (timeline.row(position)) } };
                div.block data-briefs=[(number > 0).then(|| briefs_from(number * BLOCK_ROWS))] { @if number < FIRST_BLOCKS { (rows) } @else { noscript { (rows) } } }
            }
            footer.faint {
                span.key.path { "held up the answer" }
                span.key.wait { "waiting for another bot" }
                span { kbd { "↑" } kbd { "↓" } " move " kbd { "←" } kbd { "→" } " fold" }
            }
        }
    }
}

/// One element for each row that is not a denial's, in order.
pub fn briefs(tree: &Tree, lines: Range<usize>) -> Markup {
    html! { @for line in lines.map_while(|position| tree.lines.get(position)) { (brief(tree.span_of(line))) } }
}

fn brief(placed: Option<&Placed>) -> Markup {
    html! { span.brief { @if let Some(placed) = placed { (super::brief(placed)) } } }
}

/// For each line on the critical path, when the path ran through it and through none of its children.
/// Stretches up to `too_short` would be specks.
fn critical_stretches(
    tree: &Tree,
    path: &CriticalPath,
    too_short: Nanos,
) -> HashMap<usize, Vec<Interval>> {
    let mut stretches = HashMap::<usize, Vec<Interval>>::default();
    let mut ancestors = Vec::new();
    for &position in &path.lines {
        let line = &tree.lines[position];
        let Some((start, end)) = tree.interval(line) else { continue };
        ancestors.truncate(line.depth);
        // Children come in order of start, so each cuts what is left at its parent's end.
        if let Some(above) = ancestors.last().and_then(|parent| stretches.get_mut(parent))
            && let Some((from, until)) = above.pop()
        {
            above.extend([(from, start.min(until)), (end.max(from), until)]);
        }
        stretches.insert(position, vec![(start, end)]);
        ancestors.push(position);
    }
    stretches.values_mut().for_each(|own| own.retain(|(start, end)| end - start > too_short));
    stretches
}

impl Timeline<'_> {
    fn row(&self, position: usize) -> Markup {
        let line = &self.tree.lines[position];
        let (turn, placed) = (&self.tree.turns[line.turn], self.tree.span_of(line));
        let span_id = placed.map(|placed| placed.span.head.span_id);
        let handoff = span_id.and_then(|id| self.handoffs.get(&(turn.turn_id, id)).copied());
        let has_failed = placed.map_or(turn.status.is_failure(), |placed| placed.verdict.is_some())
            || handoff.is_some_and(|handoff| handoff.call.has_failed());
        let has_children =
            self.tree.lines.get(position + 1).is_some_and(|next| next.depth > line.depth);
        let took = placed.map_or(turn.duration(), |placed| placed.span.head.duration());
        let is_running = self.tree.is_running(line);
        let running_since = self.tree.interval(line).filter(|_| is_running).map(|(start, _)| start);
        html! {
            a.row.(parts::colour(&turn.bot)).turn[line.is_turn].call[handoff.is_some()].failed[has_failed]
                href=(step_link(turn.turn_id, span_id)) data-depth=(line.depth) aria-expanded=[has_children.then_some("true")] {
                span.name {
                    (indent(line.depth))
                    @match placed { Some(placed) => (span_name(placed, turn, handoff)), None => (turn_name(turn)) }
                    (brief(placed))
                }
                svg { @if let Some(interval) = self.tree.interval(line) { (self.bar(position, interval)) } }
                span.number { @match running_since {
                    Some(start) => (parts::counting(now() - start)),
                    None => (took.map_or("–".into(), time::duration)),
                } }
            }
            @for denial in self.denials.get(&(Some(turn.turn_id), span_id)).into_iter().flatten() {
                (self.denial(denial, line))
            }
        }
    }

    fn bar(&self, position: usize, (start, end): Interval) -> Markup {
        html! {
            @if let Some((sent, answered)) = self.call_above(position) {
                line.cross x1=(self.x(sent)) y1="-9" x2=(self.x(start)) y2="9" {}
                @if answered >= end { line.cross x1=(self.x(end)) y1="9" x2=(self.x(answered)) y2="-9" {} }
            }
            rect x=(self.x(start)) width=(percent(((end - start) as f64 / self.length as f64).max(MIN_WIDTH))) y="8" height="12" {}
            @for (from, until) in self.critical.get(&position).into_iter().flatten() {
                line x1=(self.x(*from)) x2=(self.x(*until)) y1="14" y2="14" {}
            }
        }
    }

    /// When the call that caused a turn began and ended, if that call is the row above.
    fn call_above(&self, position: usize) -> Option<Interval> {
        let (line, above) =
            (&self.tree.lines[position], &self.tree.lines[position.checked_sub(1)?]);
        let cause = self.tree.turns[line.turn]
            .cause
            .filter(|cause| line.is_turn && cause.link.is_some())?;
        self.tree.interval(above).filter(|_| {
            self.tree.span_of(above).is_some_and(|call| call.span.head.span_id == cause.span_id)
        })
    }

    fn denial(&self, denial: &Denial, during: &Line) -> Markup {
        let request = [&denial.method, &denial.host, &denial.path].into_iter().flatten().join(" ");
        html! {
            a.row.failed href=(step_link(denial.span_id, None)) data-depth=(during.depth + 1) title="Placed here by time" {
                span.name { (indent(during.depth + 1)) (Tone::Bad.badge("denied")) span.cut { (one_line(&request, NAME_WIDTH)) } }
                svg { circle cx=(self.x(denial.time)) cy="14" r="4" {} }
                span {}
            }
        }
    }

    fn x(&self, instant: Nanos) -> String {
        percent(((instant - self.start) as f64 / self.length as f64).clamp(0.0, 1.0))
    }
}

/// The policy allows no inline style, so an indent is made of em spaces.
fn indent(depth: usize) -> Markup {
    html! { i { ("\u{2003}".repeat(depth.min(MAX_INDENT))) } }
}

fn turn_name(turn: &Turn) -> Markup {
    html! {
        (parts::bot(&turn.bot))
        (parts::purpose(turn.purpose))
        @match (turn.status, turn.form) {
            (TurnStatus::Ok, _) => {},
            (TurnStatus::Incomplete, Form::Awaited) => (Tone::Odd.badge("still arriving")),
            (status, _) => (parts::status(status, 0)),
        }
        (parts::lacking_text(turn.lacks_text))
        @if turn.message.is_some() { span.faint.cut { (parts::excerpt(turn.message.as_ref())) } }
    }
}

fn span_name(placed: &Placed, turn: &Turn, handoff: Option<&Handoff>) -> Markup {
    let head = &placed.span.head;
    html! {
        @if placed.follows_gap { span title="The step that this one is part of has not arrived" { (Tone::Odd.badge("parent missing")) } }
        @match handoff.filter(|_| head.kind == Kind::Tool) {
            Some(Handoff { call, .. }) => {
                span.kind.handoff { "to" } (parts::receiver(call.to_bot.as_deref()))
            },
            None => span.kind.cut.(head.kind.name()) { (one_line(&head.label(), NAME_WIDTH)) },
        }
        @if head.purpose != turn.purpose { (parts::purpose(head.purpose)) }
        @if head.is_open() && placed.verdict.is_none() {
            (Tone::Odd.badge(if turn.is_complete() { "never ended" } else { "running" }))
        }
        @if let Some(Handoff { call, .. }) = handoff {
            @if call.has_failed() { (parts::outcome(call)) }
            (parts::link(call))
        } @else if let Some(verdict) = placed.verdict {
            (parts::verdict(verdict))
        } @else if placed.is_model_call && head.usage.is_known() {
            span.tokens { ([head.usage.input_tokens, head.usage.output_tokens].map(|tokens| tokens.map_or("?".into(), count)).join(" → ")) }
        } @else if placed.is_model_call && !head.is_open() {
            (Tone::Odd.badge("tokens unknown"))
        }
    }
}
