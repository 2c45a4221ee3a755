//! Two periods, or two trees, side by side.

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;
use swarm_model::text::{counted, one_line};
use swarm_model::time::{DAY, Nanos, now};
use swarm_query::compare::{Alignment, Comparison, Difference, Judgement, Question, StepFacts};
use swarm_stitcher::Summary;

use super::changes;
use crate::layout::{self, Section, deferred};
use crate::parts::{self, NAME_WIDTH, Tone, given, href};
use crate::site::{Reply, Site};
use crate::time_range::{instant_in, time_field};

const MAX_INDENT: usize = 12;
const MAX_STEPS: usize = 2_000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    bot: String,
    at: String,
    days: Option<u16>,
    left: String,
    right: String,
}

pub async fn page(State(site): State<Site>, Query(choice): Query<Choice>) -> Reply {
    site.render(move |reader| {
        let view = reader.view()?;
        layout::page_of_trees(Section::Compare, &view, "Compare", || {
            let Choice { bot, at, days, left, right } = &choice;
            let days = days.unwrap_or(7).to_string();
            let asked = [("bot", bot), ("at", at), ("days", &days), ("left", left), ("right", right)];
            let windows = [("1", "A day"), ("7", "A week"), ("30", "30 days")];
            let windows = windows.map(|(days, length)| (days, format!("{length} on each side")));
            Ok(html! {
                header.heading {
                    h1 { "Compare" }
                    form.filters.comparing action="/compare" {
                        (parts::select_bot("The whole team", "bot", bot, &view.bots()?))
                        (time_field("before and after", "at", instant_in(at)?))
                        (parts::select("Length", "days", &days, windows))
                        button { "Compare" }
                    }
                    form.filters.comparing action="/compare" {
                        input name="left" value=(left) required aria-label="A tree's id" placeholder="A tree's id";
                        input name="right" value=(right) required aria-label="Another tree's id" placeholder="Another tree's id";
                        button { "Align" }
                    }
                }
                div.profile {
                    section.card { (deferred(&href("/panels/compare", &asked.map(|(name, value)| (name, value.as_str()))))) }
                    @if left.is_empty() { (changes::card(bot)) }
                }
            })
        })
    })
    .await
}

pub async fn panel(State(site): State<Site>, Query(choice): Query<Choice>) -> Reply {
    site.render(move |reader| {
        if !choice.left.is_empty() {
            return Ok(alignment(&reader.align(&choice.left, &choice.right)?));
        }
        let window = choice.days.map(|days| Nanos::from(days) * DAY);
        let question = Question {
            bot: given(&choice.bot),
            at: instant_in(&choice.at)?,
            window,
            periods: None,
        };
        Ok(comparison(&reader.compare(&question, now())?))
    })
    .await
}

fn comparison(comparison: &Comparison) -> Markup {
    html! {
        header {
            h2 { (comparison.conclusion()) }
            @if let Some(change) = &comparison.change {
                a href=(href("/bot", &[("name", &change.bot)])) { "It changed its " (one_line(&change.title(), 2 * NAME_WIDTH)) }
            }
        }
        div.scroll { table.compared {
            thead { tr {
                th { "Measure" }
                @for (name, side) in [("Before", &comparison.before), ("After", &comparison.after)] {
                    th.number {
                        strong { (name) } " · " (counted(side.requests, "request"))
                        div { (parts::instant(side.start_time)) " – " (parts::instant(side.end_time)) }
                    }
                }
                th.number { "Change" } th { "Judgement" }
            } }
            tbody { @for difference in comparison.notable() { (row(difference)) } }
        } }
    }
}

fn row(difference: &Difference) -> Markup {
    let tone = match difference.judgement {
        Judgement::Worse => Tone::Bad,
        Judgement::Better => Tone::Good,
        _ => Tone::Plain,
    };
    // A problem begins with its rule, which the pages write in words.
    let (rule, rest) = difference.measure.split_once(' ').unwrap_or((&difference.measure, ""));
    let measure = parts::prose(&format!("{} {rest}", rule.replace('_', " ")));
    html! {
        tr {
            td.wide.cut {
                @match &difference.problem_id {
                    Some(id) => a.whole href=(href("/problems", &[("id", id), ("since", "all")])) { (measure) },
                    None => strong { (measure) },
                }
            }
            @for figure in difference.in_words() { td.number { (figure) } }
            td { span title=(format!("p = {:.4}", difference.p_value)) { (tone.badge(difference.judgement.name())) } }
        }
    }
}

fn alignment(Alignment { left, right, steps }: &Alignment) -> Markup {
    let heading = |tree: &Summary| {
        html! {
            th.cut { a.id href={ "/trees/" (tree.tree_id) } { (tree.tree_id) } " " (parts::excerpt(tree.message.as_ref())) }
            th.number { (parts::duration(tree.duration())) " · " (parts::cost(&tree.totals)) }
        }
    };
    html! {
        div.scroll { table.aligned {
            thead { tr { (heading(left)) th.sign {} (heading(right)) } }
            tbody { @for step in steps.iter().take(MAX_STEPS) {
                tr.(step.matching.name()) {
                    (cells(step.left.as_ref())) td.sign { (step.matching.sign()) } (cells(step.right.as_ref()))
                }
            } }
        } }
        @if steps.len() > MAX_STEPS { (parts::nothing("There are more steps. swarm compare gives them all.")) }
    }
}

fn cells(step: Option<&StepFacts>) -> Markup {
    let Some(step) = step else { return html! { td {} td {} } };
    html! {
        td.cut { a href={ "/trees/" (step.turn_id) "?span=" (step.span_id.unwrap_or(step.turn_id)) } {
            span.faint { ("· ".repeat(step.depth.min(MAX_INDENT))) }
            @if step.span_id.is_some() { (one_line(&step.name, NAME_WIDTH)) } @else { (parts::bot(&step.bot)) }
            @if let Some(verdict) = &step.verdict { " " (Tone::Bad.badge(verdict)) }
        } }
        td.number.faint { (step.figures()) }
    }
}
