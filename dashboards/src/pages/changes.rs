//! Changes of model or system prompt, on a bot's page and beside a comparison.

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;
use swarm_model::text::one_line;
use swarm_model::time;
use swarm_query::bots::BotChange;

use crate::layout::deferred;
use crate::parts::{self, NAME_WIDTH, given, href};
use crate::site::{Reply, Site};

const MAX_LISTED: usize = 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    bot: String,
}

/// An empty name stands for the whole team.
pub fn card(bot: &str) -> Markup {
    html! {
        section.card.changes {
            header { h2 { "Changes of model or system prompt" } }
            (deferred(&href("/panels/changes", &[("bot", bot)])))
        }
    }
}

pub async fn panel(State(site): State<Site>, Query(choice): Query<Choice>) -> Reply {
    site.render(move |reader| {
        let changes = reader.changes(given(&choice.bot).as_deref())?;
        Ok(html! {
            @if changes.is_empty() { (parts::nothing("None was seen.")) }
            @for (position, change) in changes.iter().rev().take(MAX_LISTED).enumerate() {
                details open[position == 0] { (described(change)) }
            }
            @if changes.len() > MAX_LISTED { (parts::nothing("There are earlier ones. swarm bot gives them all.")) }
        })
    })
    .await
}

fn described(change: &BotChange) -> Markup {
    html! {
        summary {
            (parts::instant(change.time)) " " (parts::bot(&change.bot)) " changed its "
            strong { (one_line(&change.title(), 3 * NAME_WIDTH)) }
        }
        p.caption {
            a href=(href("/compare", &[("bot", &change.bot), ("at", &time::instant(change.time))])) { "Compare before and after" }
            " · " a href={ "/trees/" (change.tree_id) "?span=" (change.turn_id) } { "The first turn with it" }
        }
        @if let Some(diff) = &change.prompt_diff { pre.diff { @for line in diff.lines() { (diff_line(line)) } } }
    }
}

fn diff_line(line: &str) -> Markup {
    html! {
        @match line.chars().next() {
            Some('+') => ins { (parts::prose(line)) },
            Some('-') => del { (parts::prose(line)) },
            _ => span.faint { (parts::prose(line)) },
        }
    }
}
