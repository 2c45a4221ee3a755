//! The list of conversations, and one of them from start to end.

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;
use swarm_model::text::{count, counted, one_line};
use swarm_query::sessions::{
    Entry, Session, SessionFilter, SessionOrder, Transcript, TranscriptRequest,
};
use swarm_stitcher::{Text, TurnStatus};

use crate::layout::{self, Section, live};
use crate::parts::{self, NAME_WIDTH, Tone, given, href};
use crate::site::{Reply, Site};
use crate::sorting::Sorting;
use crate::time_range::TimeRange;

const MAX_LISTED: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    bot: String,
    sort: SessionOrder,
}

impl Filter {
    fn sorted_by(&self, order: SessionOrder) -> [(&str, &str); 2] {
        [("bot", &self.bot), ("sort", order.name())]
    }
}

pub async fn page(
    State(site): State<Site>,
    Query(times): Query<TimeRange>,
    Query(filter): Query<Filter>,
) -> Reply {
    site.render(move |reader| {
        let view = reader.view()?;
        layout::page_of_trees(Section::Sessions, &view, "Sessions", || {
            let (times, kept) = (times.or_latest(&view)?, filter.sorted_by(filter.sort));
            Ok(html! {
                header.heading { h1 { "Sessions" } (times.picker("/sessions", &kept)) }
                form.filters action="/sessions" {
                    (parts::select_bot("Any bot", "bot", &filter.bot, &view.bots()?))
                    (times.hidden_fields())
                    (parts::hidden_field("sort", filter.sort.name()))
                    button { "Filter" }
                }
                section.card { (live(&times.href("/panels/sessions", &kept), None)) }
            })
        })
    })
    .await
}

pub async fn panel(
    State(site): State<Site>,
    Query(times): Query<TimeRange>,
    Query(filter): Query<Filter>,
) -> Reply {
    site.render(move |reader| {
        let sessions = reader.sessions(&SessionFilter {
            bot: given(&filter.bot),
            since: Some(times.range().start),
            until: Some(times.range().end),
            order: filter.sort,
            limit: Some(MAX_LISTED),
        })?;
        if sessions.is_empty() {
            return Ok(parts::nothing("No turn of this period names a session."));
        }
        let href = |order| times.href("/sessions", &filter.sorted_by(order));
        let sorting = Sorting { current: filter.sort, href: &href };
        Ok(html! {
            div.scroll { table.list {
                thead { tr {
                    (sorting.heading("Last active", SessionOrder::Newest, ""))
                    th { "Bot" } th { "Session" } th { "First message" }
                    (sorting.heading("Turns", SessionOrder::Turns, "number"))
                    (sorting.heading("Tokens", SessionOrder::Tokens, "number"))
                    (sorting.heading("Cost", SessionOrder::Cost, "number"))
                } }
                tbody { @for session in &sessions { (row(session)) } }
            } }
            @if sessions.len() == MAX_LISTED { (parts::nothing(&format!("The first {MAX_LISTED}."))) }
        })
    })
    .await
}

fn address(path: &str, id: &str, bot: &str, skip: usize) -> String {
    href(path, &[("id", id), ("bot", bot), ("skip", &skip.to_string())])
}

fn row(session: &Session) -> Markup {
    html! {
        tr {
            td { (parts::instant(session.end_time)) }
            td { (parts::bot(&session.bot)) }
            td { a.whole.id href=(address("/session", &session.session_id, &session.bot, 0)) { (one_line(&session.session_id, NAME_WIDTH / 2)) } }
            td.wide.cut { (parts::excerpt(session.message.as_ref())) }
            td.number data-label="turns" {
                @if session.failed_turns > 0 { (Tone::Bad.badge(format!("{} failed", count(session.failed_turns)))) " " }
                (count(session.turns))
            }
            td.number data-label="tokens" { (parts::tokens(&session.totals)) }
            td.number data-label="cost" { (parts::cost(&session.totals)) }
        }
    }
}

pub async fn chat_page(State(site): State<Site>, Query(wanted): Query<TranscriptRequest>) -> Reply {
    site.render(move |reader| {
        let title = one_line(&wanted.id, NAME_WIDTH);
        let source =
            address("/panels/session", &wanted.id, &wanted.bot.unwrap_or_default(), wanted.skip);
        let content = html! { header.heading { h1 { "Session " (title) } } (live(&source, None)) };
        Ok(layout::page(Some((Section::Sessions, &reader.view()?)), &title, content))
    })
    .await
}

pub async fn chat_panel(
    State(site): State<Site>,
    Query(wanted): Query<TranscriptRequest>,
) -> Reply {
    site.render(move |reader| {
        let Transcript { session, entries, next } = reader.transcript(&wanted)?;
        let more = |label: &str, skip| {
            html! { a.more href=(address("/session", &session.session_id, &session.bot, skip)) { (label) } }
        };
        Ok(html! {
            section.card.chat {
                header {
                    a href=(href("/bot", &[("name", &session.bot)])) { (parts::bot(&session.bot)) }
                    span.faint {
                        (counted(session.turns, "turn")) " · " (parts::tokens(&session.totals)) " tokens · " (parts::cost(&session.totals))
                    }
                }
                @if wanted.skip > 0 { (more("Earlier", wanted.skip.saturating_sub(Transcript::LENGTH))) }
                div.conversation { @for entry in &entries { (exchange(entry)) } }
                @if let Some(skip) = next { (more("Later", skip)) }
            }
        })
    })
    .await
}

fn exchange(Entry { tree_id, turn, handoffs }: &Entry) -> Markup {
    let tree = format!("/trees/{tree_id}?span={}", turn.turn_id);
    let speech = |speaker: Option<&str>, remarks: Markup, text: Option<&Text>| {
        let has_failed = speaker.is_some() && turn.status.is_failure();
        html! {
            article.speech.(speaker.map_or("plain".into(), parts::colour)).failed[has_failed] {
                span.avatar aria-hidden="true" { (speaker.map_or("›".into(), parts::initial)) }
                a href=(tree) { strong { (one_line(speaker.unwrap_or("Request"), NAME_WIDTH)) } span.remarks { (remarks) } }
                (parts::said(text))
            }
        }
    };
    let remarks = html! {
        @if turn.status != TurnStatus::Ok || turn.totals.errors > 0 { (parts::status(turn.status, turn.totals.errors)) }
        @if let Some(length) = turn.duration() { (parts::duration(Some(length))) " · " }
        (counted(turn.totals.llm_calls, "model call")) " · " (parts::cost(&turn.totals))
    };
    html! {
        (speech(None, parts::instant(turn.start_time), turn.message.as_ref()))
        @for call in handoffs.iter().map(|handoff| &handoff.call) {
            a.aside.in1 href={ "/trees/" (tree_id) "?span=" (call.call_span_id) } {
                "asked" (parts::receiver(call.to_bot.as_deref())) (parts::excerpt(call.message.as_ref())) (parts::outcome(call))
            }
        }
        (speech(Some(&turn.bot), remarks, turn.reply.as_ref()))
    }
}
