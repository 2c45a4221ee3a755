//! One tree: its totals, then a timeline or a conversation, with one step open beside it.

mod conversation;
pub mod step;
mod timeline;

use axum::extract::{Path, Query, State};
use maud::{Markup, html};
use serde::Deserialize;
use swarm_model::SpanId;
use swarm_model::text::{count, one_line};
use swarm_model::time::{self, now};
use swarm_stitcher::timing::CriticalPath;
use swarm_stitcher::{Tree, TurnId};

use super::findings;
use crate::chart::percent;
use crate::layout::{self, Section, deferred, live};
use crate::parts::{self, href};
use crate::site::{Reply, Site};

/// A longer tree takes too long to draw again whenever the store changes.
const MAX_LIVE_LINES: usize = 2000;
const FINDINGS_SHOWN: usize = 20;
const CONVERSATION: &str = "conversation";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    view: String,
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
        let tree = reader.tree(&id, false, now())?;
        let source = href(&format!("/panels/trees/{}", tree.summary.tree_id), &[("view", &choice.view)]);
        let drawn = draw(&tree, &choice.view);
        let content = html! {
            div.tree {
                div { @if tree.lines.len() <= MAX_LIVE_LINES { (live(&source, Some(drawn))) } @else { (drawn) } }
                aside #step .card tabindex="-1" aria-label="The chosen step" {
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
    site.render(move |reader| Ok(draw(&reader.tree(&id, false, now())?, &choice.view))).await
}

impl Choice {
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

fn draw(tree: &Tree, view: &str) -> Markup {
    let (summary, path) = (&tree.summary, tree.critical_path());
    let here = format!("/trees/{}", summary.tree_id);
    html! {
        header.heading {
            div {
                h1 {
                    @if summary.message.is_some() { (parts::excerpt(summary.message.as_ref())) }
                    @else { "A request to " (one_line(&summary.root_bot, parts::NAME_WIDTH)) }
                }
                p.faint { (parts::instant(summary.start_time)) " · " code { (summary.tree_id) } " " (parts::status(summary.status, summary.totals.errors)) }
            }
            nav.tabs aria-label="View" {
                (parts::tab("Timeline", &here, view != CONVERSATION))
                (parts::tab("Conversation", &href(&here, &[("view", CONVERSATION)]), view == CONVERSATION))
            }
        }
        (totals(tree, &path))
        @if !tree.findings.is_empty() {
            section.card.found aria-label="Findings" {
                (findings::list(tree.findings.iter().take(FINDINGS_SHOWN)))
                @if tree.findings.len() > FINDINGS_SHOWN {
                    (parts::nothing(&format!("The first {FINDINGS_SHOWN} of {}.", tree.findings.len())))
                }
            }
        }
        @if view == CONVERSATION { (conversation::draw(tree)) } @else { (timeline::draw(tree, &path)) }
    }
}

fn totals(tree: &Tree, path: &CriticalPath) -> Markup {
    let summary = &tree.summary;
    html! {
        section.card.totals {
            (parts::facts([
                ("Duration", parts::duration(summary.duration_ms.map(parts::from_millis))),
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
                span.faint { "Critical path" }
                svg aria-hidden="true" { @for (name, before, share) in shares {
                    rect.(name) x=(percent(before as f64 / whole)) width=(percent(share as f64 / whole)) height="100%" {}
                } }
                p { @for (name, _, share) in shares { span.(name) { (name) " " (time::duration(share)) } } }
            }
        }
    }
}
