//! One turn or span, whole.

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;
use swarm_model::log::LogRecord;
use swarm_model::messages::{Message, Part, Payload, plain};
use swarm_model::text::{count, counted, dollars, inert, one_line};
use swarm_model::time::now;
use swarm_model::{Attributes, Kind, Role, Span, SpanId, named_enum};
use swarm_query::{Step, brief};
use swarm_stitcher::{Denial, Handoff, Placed, Turn, TurnId};

use super::step_link;
use crate::parts::{self, NAME_WIDTH, Tone, prose};
use crate::site::{Reply, Site};
use crate::{layout, rich};

const PREVIEW_WIDTH: usize = 80;

named_enum! {
    /// The bulky parts of a step, each of which is fetched only when it is opened.
    Fold {
        Earlier = "earlier",
        Attributes = "attributes",
        Logs = "logs",
        Raw = "raw",
    }
}

#[derive(Deserialize)]
pub struct Wanted {
    turn: TurnId,
    span: Option<SpanId>,
    fold: Option<Fold>,
}

impl Wanted {
    fn folded(&self, fold: Fold, summary: Markup) -> Markup {
        layout::folded(
            summary,
            &format!("/panels/step{}&fold={fold}", step_link(self.turn, self.span)),
        )
    }
}

pub async fn panel(State(site): State<Site>, Query(wanted): Query<Wanted>) -> Reply {
    site.render(move |reader| {
        let step = reader.step(wanted.turn, wanted.span)?;
        Ok(match wanted.fold.zip(step.span.as_ref()) {
            Some((Fold::Earlier, placed)) => earlier_messages(placed),
            Some((Fold::Attributes, placed)) => as_sent(&placed.span),
            Some((Fold::Logs, _)) => log_records(&step.logs),
            Some((Fold::Raw, placed)) => {
                rich::verbatim(&format!("{:#}", serde_json::json!(placed.span)))
            }
            None => draw(&step, &wanted),
        })
    })
    .await
}

fn draw(step: &Step, wanted: &Wanted) -> Markup {
    html! {
        @match &step.span {
            Some(placed) if placed.span.head.role == Some(Role::Denial) => (denial(&Denial::new(&placed.span))),
            Some(placed) if wanted.span.is_some() => (of_span(placed, step, wanted)),
            own => (of_turn(&step.turn, own.as_ref())),
        }
        @if !step.logs.is_empty() {
            @let first = if step.logs.len() == Step::MAX_LOGS { "The first " } else { "" };
            (wanted.folded(Fold::Logs, html! { (first) (counted(step.logs.len() as i64, "log record")) }))
        }
        @if step.span.is_some() {
            (wanted.folded(Fold::Attributes, html! { "Attributes and ids" }))
            (wanted.folded(Fold::Raw, html! { "Raw JSON" }))
        }
    }
}

fn heading(kind: &str, name: Markup, badges: Markup) -> Markup {
    html! { header { div { p.kicker { (kind) } h2 { (name) } } div.badges { (badges) } } }
}

fn section(title: &str, content: Markup) -> Markup {
    html! { section { h3 { (title) } (content) } }
}

fn error(placed: &Placed) -> Markup {
    html! { @if let Some(error) = &placed.error { (section("Error", html! { div.failed { (rich::data(error)) } })) } }
}

fn of_turn(turn: &Turn, own: Option<&Placed>) -> Markup {
    let badges = html! {
        (parts::purpose(turn.purpose)) (parts::lacking_text(turn.lacks_text)) (parts::status(turn.status, turn.totals.errors))
    };
    let is_running = !turn.is_complete() && own.is_some_and(|own| own.span.head.is_open());
    let name = html! {
        @if turn.verified { "Verified" } @else { span title="It was sent without a token" { "Not verified" } }
    };
    html! {
        (heading("Turn", parts::bot(&turn.bot), badges))
        (parts::facts([
            ("Began", parts::instant(turn.start_time)),
            ("Took", if is_running { parts::counting(now() - turn.start_time) } else { parts::duration(turn.duration()) }),
            ("Model calls", html! { (count(turn.totals.llm_calls)) }),
            ("Its own tokens", parts::tokens(&turn.totals)),
            ("Its own cost", parts::cost(&turn.totals)),
            ("Bot's name", name),
        ]))
        (own.map(error).unwrap_or_default())
        (section("Message", parts::said(turn.message.as_ref())))
        (section("Reply", parts::said(turn.reply.as_ref())))
    }
}

fn of_span(placed: &Placed, Step { turn, handoffs, .. }: &Step, wanted: &Wanted) -> Markup {
    let head = &placed.span.head;
    let name = html! { (one_line(&head.label(), 2 * NAME_WIDTH)) };
    let badges = html! {
        (parts::purpose(head.purpose))
        (parts::lacking_text(placed.span.lacks_text()))
        (placed.verdict.map(parts::verdict).unwrap_or_default())
    };
    let exchange =
        if head.kind == Kind::Llm { model_call(placed, wanted) } else { exchange(placed) };
    html! {
        @match handoffs.first() {
            Some(Handoff { call, .. }) => (heading("Handoff", parts::route(&call.from_bot, call.to_bot.as_deref()), parts::outcome(call))),
            None => (heading(kind_name(head.kind), name, badges)),
        }
        (span_facts(placed, turn))
        @if handoffs.is_empty() { (error(placed)) (exchange) } @else {
            @for handoff in handoffs { (of_handoff(handoff)) }
            details.part { summary { "The call, as it was made" } (exchange) }
        }
    }
}

fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Llm => "Model call",
        Kind::Tool => "Tool call",
        Kind::Agent => "Agent",
        Kind::Retriever => "Search",
        Kind::Embedding => "Embedding",
        Kind::Chain | Kind::Other => "Internal step",
    }
}

fn exchange(placed: &Placed) -> Markup {
    let is_tool = placed.span.head.kind == Kind::Tool;
    let (input, output) = if is_tool { ("Arguments", "Result") } else { ("Input", "Output") };
    html! {
        @for (title, said) in [(input, placed.input()), (output, placed.output())] {
            @if is_tool || said.is_some() { (section(title, payload(said.as_ref()))) }
        }
    }
}

/// A prompt repeats its history, so the answer comes first, and then only what the model had not seen.
fn model_call(placed: &Placed, wanted: &Wanted) -> Markup {
    let mut prompt = placed.input();
    let earlier = match &mut prompt {
        Some(Payload::Messages(messages)) => messages.drain(..brief::first_new(messages)).count(),
        _ => 0,
    };
    html! {
        (section("Output", payload(placed.output().as_ref())))
        (section(if earlier > 0 { "New in the prompt" } else { "Prompt" }, payload(prompt.as_ref())))
        @if earlier > 0 {
            (wanted.folded(Fold::Earlier, html! { "Earlier in the prompt " span.faint { (counted(earlier as i64, "message")) } }))
        }
        @if placed.cost_usd.is_none() && placed.span.head.usage.is_known() {
            (placed.model_called.as_deref().map(super::price_hint).unwrap_or_default())
        }
    }
}

fn earlier_messages(placed: &Placed) -> Markup {
    let prompt = placed.input();
    let messages = prompt.as_ref().map(Payload::messages).unwrap_or_default();
    html! { @for said in &messages[..brief::first_new(messages)] { (message(said, false)) } }
}

fn span_facts(placed: &Placed, turn: &Turn) -> Markup {
    let head = &placed.span.head;
    let known =
        |value: Option<String>| value.map_or_else(parts::unknown, |value| html! { (value) });
    let mut facts = vec![
        ("Bot", parts::bot(&head.bot)),
        (
            "Began",
            if head.time_estimated { parts::unknown() } else { parts::instant(head.start()) },
        ),
        (
            "Took",
            if head.is_open() && !turn.is_complete() {
                parts::counting(now() - head.start())
            } else {
                parts::duration(head.duration())
            },
        ),
    ];
    if placed.is_model_call {
        facts.extend([
            ("Input tokens", known(head.usage.input_tokens.map(count))),
            ("Output tokens", known(head.usage.output_tokens.map(count))),
            ("Cost", known(placed.cost_usd.map(dollars))),
        ]);
    }
    let shares = [
        ("Reasoning tokens", head.usage.reasoning_tokens),
        ("Read from cache", head.usage.cache_read_tokens),
        ("Written to cache", head.usage.cache_write_tokens),
    ];
    facts.extend(
        shares.into_iter().filter_map(|(name, tokens)| Some((name, html! { (count(tokens?)) }))),
    );
    parts::facts(facts)
}

fn of_handoff(Handoff { call, .. }: &Handoff) -> Markup {
    let has_failed = call.has_failed();
    html! {
        (section("Message", parts::said(call.message.as_ref())))
        (section(if has_failed { "Error" } else { "Reply" }, html! { div.failed[has_failed] { (parts::said(call.reply.as_ref())) } }))
        (section("How the receiver was found", html! {
            (parts::link(call))
            ul.evidence { @for reason in call.evidence.split("; ").filter(|reason| !reason.is_empty()) { li { (inert(reason)) } } }
        }))
    }
}

fn denial(denial: &Denial) -> Markup {
    let shown = |field: &Option<String>| field.as_deref().map_or_else(parts::unknown, prose);
    html! {
        (heading("Refused by policy", shown(&denial.host), Tone::Bad.badge("denied")))
        (parts::facts([
            ("Bot", parts::bot(&denial.bot)),
            ("Time", parts::instant(denial.time)),
            ("Rule", shown(&denial.rule)),
        ]))
        (section("Reason", html! { div.failed { div.text { (shown(&denial.reason)) } } }))
    }
}

fn payload(payload: Option<&Payload>) -> Markup {
    match payload {
        None => parts::said(None),
        Some(Payload::Text(text)) => rich::data(text),
        Some(Payload::Messages(messages)) => {
            html! { @for said in messages { (message(said, true)) } }
        }
    }
}

fn message(message: &Message, is_open: bool) -> Markup {
    let preview = message.parts.iter().find_map(|part| match part {
        Part::Text { content } => Some(content.clone()),
        Part::ToolCall { name, arguments, .. } => {
            Some(format!("{name} {}", brief::main_argument(&plain(arguments))))
        }
        Part::ToolCallResponse { response, .. } => Some(brief::result(response)),
        Part::Reasoning { .. } | Part::Other(_) => None,
    });
    html! {
        details.message open[is_open] {
            summary {
                strong { (one_line(&message.role, NAME_WIDTH)) }
                span.faint.cut { (one_line(&preview.unwrap_or_default(), PREVIEW_WIDTH)) }
            }
            @for part in &message.parts {
                @match part {
                    Part::Text { content } if message.role == "tool" => (rich::data(content)),
                    Part::Text { content } => (rich::markdown(content)),
                    Part::Reasoning { content } => { p.kicker { "Reasoning" } (rich::markdown(content)) },
                    Part::ToolCall { name, arguments, .. } => {
                        p.called { "calls " code { (one_line(name, NAME_WIDTH)) } }
                        (rich::data(&plain(arguments)))
                    },
                    Part::ToolCallResponse { response, .. } => (rich::data(response)),
                    Part::Other(value) => (rich::data(&plain(value))),
                }
            }
        }
    }
}

/// What the producer sent.
fn as_sent(Span { head, body }: &Span) -> Markup {
    let ids = [
        ("name", Some(head.name.clone())),
        ("span_id", Some(head.span_id.to_string())),
        ("trace_id", Some(head.trace_id.to_string())),
        ("parent_span_id", head.parent_span_id.map(|id| id.to_string())),
        ("session_id", head.session_id.clone()),
        ("source", Some(head.source.to_string())),
    ];
    let ids = ids.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.into())));
    let links =
        body.links.iter().map(|link| (link.trace_id.to_string(), link.span_id.to_string().into()));
    let (ids, links) = (Attributes::from_iter(ids), Attributes::from_iter(links));
    let groups = [
        ("Attributes", &body.attributes),
        ("Resource", &body.resource),
        ("Links", &links),
        ("Ids", &ids),
    ];
    html! {
        @for (title, group) in groups.into_iter().filter(|(_, group)| !group.is_empty()) {
            (section(title, rich::fields(group)))
        }
        @for event in &body.events {
            p.called { "Event " code { (one_line(&event.name, NAME_WIDTH)) } " " (parts::instant(event.time)) }
            (rich::fields(&event.attributes))
        }
    }
}

fn log_records(records: &[LogRecord]) -> Markup {
    html! {
        @for record in records {
            p.called {
                @for label in record.severity_text.iter().chain(&record.event_name) {
                    code { (one_line(label, NAME_WIDTH)) } " "
                }
                @if let Some(time) = record.time { (parts::instant(time)) }
            }
            @if !record.body.is_null() { (rich::data(&plain(&record.body))) }
            @if !record.attributes.is_empty() { (rich::fields(&record.attributes)) }
        }
    }
}
