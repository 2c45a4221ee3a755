//! One tree: its totals, then a timeline or a conversation, with one step open beside it.

mod conversation;
pub mod step;
mod timeline;

use std::ops::Range;

use axum::extract::{Path, Query, State};
use foldhash::HashSet;
use maud::{Markup, html};
use serde::Deserialize;
use swarm_model::SpanId;
use swarm_model::text::{count, counted, one_line};
use swarm_model::time::{self, now};
use swarm_query::{Detail, Error, Reader, View, brief, load_with_findings, outline};
use swarm_stitcher::findings::Finding;
use swarm_stitcher::timing::CriticalPath;
use swarm_stitcher::{Placed, Tree, TurnId};

use super::findings;
use crate::chart::percent;
use crate::layout::{self, Section, deferred, live};
use crate::parts::{self, href};
use crate::rich;
use crate::site::{Reply, Result, Site};

/// A longer tree takes too long to draw again whenever the store changes.
const MAX_LIVE_LINES: usize = 2000;
/// Each line of a conversation takes the reading of a body, so a long one comes in parts.
const CONVERSATION_LINES: usize = 400;
const BRIEF_WIDTH: usize = 160;
const FINDINGS_SHOWN: usize = 20;
const CONVERSATION: &str = "conversation";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    view: String,
    /// Whether to show the spans that are only plumbing too.
    all: bool,
    /// The first line of a part of the conversation, or of a block of the timeline.
    from: usize,
    turn: Option<TurnId>,
    span: Option<SpanId>,
}

pub async fn page(
    State(site): State<Site>,
    Path(id): Path<String>,
    Query(choice): Query<Choice>,
) -> Reply {
    site.render(move |reader| {
        let view = reader.view()?;
        let (tree, plumbing) = choice.read(reader, &view, &id)?;
        let source = choice.href(&format!("/panels/trees/{}", tree.summary.tree_id), choice.from);
        let drawn = draw(&tree, plumbing, &choice);
        let content = html! {
            div.tree {
                div { @if tree.lines.len() <= MAX_LIVE_LINES { (live(&source, Some(drawn))) } @else { (drawn) } }
                aside #step .card data-raised[choice.turn.or(choice.span).is_some()] tabindex="-1" aria-label="The chosen step" {
                    button #lower type="button" aria-label="Close this pane" { "×" }
                    button #widen type="button" aria-label="Widen or narrow this pane" title="Widen or narrow" { "⇔" }
                    (deferred(&format!("/panels/step{}", choice.step(&tree, id.parse().ok()))))
                }
            }
        };
        let title = tree.summary.message.as_ref().map_or(id, |said| said.text.clone());
        Ok(layout::page(Some((Section::Trees, &view)), &one_line(&title, parts::NAME_WIDTH), content))
    })
    .await
}

pub async fn panel(
    State(site): State<Site>,
    Path(id): Path<String>,
    Query(choice): Query<Choice>,
) -> Reply {
    site.render(move |reader| {
        let (tree, plumbing) = choice.read(reader, &reader.view()?, &id)?;
        Ok(draw(&tree, plumbing, &choice))
    })
    .await
}

/// The briefs of one block of a timeline, which the script fetches when it comes into sight.
pub async fn briefs(
    State(site): State<Site>,
    Path(id): Path<String>,
    Query(choice): Query<Choice>,
) -> Reply {
    site.render(move |reader| {
        let (tree, _) = choice.read(reader, &reader.view()?, &id)?;
        Ok(timeline::briefs(&tree, choice.lines_to_read()))
    })
    .await
}

impl Choice {
    /// The tree with the briefs that are to be shown, and how many of its spans are plumbing.
    fn read(&self, reader: &Reader, view: &View, id: &str) -> Result<(Tree, usize)> {
        let found = load_with_findings(view, &[reader.tree_id(id)?], Detail::Outline, now())?.pop();
        let mut tree = found.ok_or_else(|| Error::NotFound(id.to_owned()))?;
        let folded = tree.lines.clone();
        tree.unfold();
        let plumbing = tree.lines.len().saturating_sub(folded.len());
        if !self.all {
            tree.lines = folded;
        }
        brief::fill(view, &mut tree, self.lines_to_read())?;
        Ok((tree, plumbing))
    }

    fn lines_to_read(&self) -> Range<usize> {
        let lines =
            if self.view == CONVERSATION { CONVERSATION_LINES } else { timeline::BLOCK_ROWS };
        self.from..self.from.saturating_add(lines)
    }

    /// The same view at another path, from some line on.
    fn href(&self, path: &str, from: usize) -> String {
        let from = if from == 0 { String::new() } else { from.to_string() };
        href(path, &[("view", &self.view), ("all", parts::flag(self.all)), ("from", &from)])
    }

    /// The step to open: the one that the query names, else the path, else the root.
    fn step(&self, tree: &Tree, in_path: Option<SpanId>) -> String {
        if let Some(turn) = self.turn {
            return step_link(turn, self.span);
        }
        let id = self.span.or(in_path);
        let turn = tree.turns.iter().map(|turn| turn.turn_id);
        let denial = tree.denials.iter().map(|denial| denial.span_id);
        let span = tree.spans.iter().find(|placed| Some(placed.span.head.span_id) == id);
        match (turn.chain(denial).find(|turn| Some(*turn) == id), span) {
            (None, Some(placed)) => step_link(placed.turn_id, id),
            (turn, _) => step_link(turn.unwrap_or(tree.summary.tree_id), None),
        }
    }
}

/// The query that opens a turn, or one of its spans.
fn step_link(turn: TurnId, span: Option<SpanId>) -> String {
    span.map_or_else(|| format!("?turn={turn}"), |span| format!("?turn={turn}&span={span}"))
}

/// A step's main argument and its result, or what the bot said, as [`brief::fill`] left them.
fn brief(placed: &Placed) -> Markup {
    let line = |text: &str| parts::prose(&one_line(text, BRIEF_WIDTH));
    html! {
        @if let Some(argument) = &placed.arguments { code.cut { (line(argument)) } }
        @if let Some(result) = &placed.result { span.reply.cut.failed[placed.verdict.is_some()] { (line(result)) } }
    }
}

fn draw(tree: &Tree, plumbing: usize, choice: &Choice) -> Markup {
    let view = choice.view.as_str();
    let (summary, path) = (&tree.summary, tree.critical_path());
    let here = format!("/trees/{}", summary.tree_id);
    html! {
        header.heading {
            div {
                h1 {
                    @if summary.message.is_some() { (parts::excerpt(summary.message.as_ref())) }
                    @else { "A request to " (one_line(&summary.root_bot, parts::NAME_WIDTH)) }
                }
                p.faint { (parts::instant(summary.start_time)) " · " code { (summary.tree_id) } (rich::copy_button(&summary.tree_id.to_string())) " " (parts::routine(summary)) (parts::tree_status(summary)) }
            }
            nav.tabs aria-label="View" {
                (parts::tab("Timeline", &here, view != CONVERSATION))
                (parts::tab("Conversation", &href(&here, &[("view", CONVERSATION)]), view == CONVERSATION))
            }
        }
        (totals(tree, &path))
        @if !tree.findings.is_empty() {
            section.card.found aria-label="Findings" {
                (findings::list(varied(&tree.findings).take(FINDINGS_SHOWN)))
                @if tree.findings.len() > FINDINGS_SHOWN {
                    (parts::nothing(&format!("The first {FINDINGS_SHOWN} of {}.", tree.findings.len())))
                }
            }
        }
        @if view == CONVERSATION {
            @let lines = choice.lines_to_read();
            @if lines.start > 0 {
                a.more href=(choice.href(&here, lines.start.saturating_sub(CONVERSATION_LINES))) { "Earlier" }
            }
            (conversation::draw(tree, &lines))
            @if lines.end < tree.lines.len() { a.more href=(choice.href(&here, lines.end)) { "Later" } }
        } @else {
            (timeline::draw(tree, &path, |from| choice.href(&format!("/panels/briefs/{}", summary.tree_id), from)))
            @if plumbing > 0 {
                p.caption.plumbing { a href=(href(&here, &[("all", parts::flag(!choice.all))])) {
                    (if choice.all { "Hide " } else { "Show " }) (counted(plumbing as i64, "internal step"))
                } }
            }
        }
    }
}

/// The first finding of each rule, then the others, so that many of one rule hide no other.
fn varied(findings: &[Finding]) -> impl Iterator<Item = &Finding> {
    let mut rules_seen = HashSet::default();
    let (firsts, others): (Vec<_>, Vec<_>) =
        findings.iter().partition(|it| rules_seen.insert(it.rule));
    firsts.into_iter().chain(others)
}

fn totals(tree: &Tree, path: &CriticalPath) -> Markup {
    let summary = &tree.summary;
    html! {
        section.card.totals {
            (parts::facts([
                ("Duration", parts::tree_duration(summary)),
                ("Handoffs", html! { (count(summary.handoffs)) }),
                ("Model calls", html! { (count(summary.totals.llm_calls)) }),
                ("Tokens", parts::tokens(&summary.totals)),
                ("Cost", parts::cost(&summary.totals)),
            ]))
            (shares(path))
            ul.usage aria-label="Tokens by bot" {
                @for (bot, totals) in tree.totals_by_bot() {
                    li { (parts::bot(bot)) span.faint {
                        (parts::tokens(&totals)) " tokens"
                        @if totals.cost_usd.is_some() { " · " (parts::cost(&totals)) }
                    } }
                }
            }
            @for model in outline::unpriced_models(tree) { (price_hint(model)) }
        }
    }
}

fn price_hint(model: &str) -> Markup {
    html! {
        p.caption.hint {
            code { (one_line(model, parts::NAME_WIDTH)) } " has no known price. The setting " code { "SWARM_PRICES" } " can give it one."
        }
    }
}

/// What the critical path was spent on.
fn shares(path: &CriticalPath) -> Markup {
    let whole = (path.model + path.tool + path.waiting) as f64;
    let shares = [
        ("model", 0, path.model),
        ("tools", path.model, path.tool),
        ("waiting", path.model + path.tool, path.waiting),
    ];
    html! {
        @if whole > 0.0 {
            div.shares {
                span.faint { "Where the time went" }
                svg aria-hidden="true" { @for (name, before, share) in shares {
                    rect.(name) x=(percent(before as f64 / whole)) width=(percent(share as f64 / whole)) height="100%" {}
                } }
                p { @for (name, _, share) in shares { span.(name) { (name) " " (time::duration(share)) } } }
            }
        }
    }
}
