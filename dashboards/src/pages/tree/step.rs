//! One turn or span, whole.

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::Value;
use swarm_model::messages::{Message, Part, Payload, plain};
use swarm_model::text::{count, dollars, inert, one_line};
use swarm_model::{Attributes, Kind, Role, Span, SpanId};
use swarm_query::Step;
use swarm_stitcher::{Denial, Handoff, Placed, Turn, TurnId};

use crate::parts::{self, NAME_WIDTH, Tone, prose};
use crate::site::{Reply, Site};

/// A prompt repeats its history, so only its last messages start open.
const OPEN_MESSAGES: usize = 2;
const PREVIEW_WIDTH: usize = 80;

#[derive(Deserialize)]
pub struct Wanted {
    turn: TurnId,
    span: Option<SpanId>,
}

pub async fn panel(State(site): State<Site>, Query(wanted): Query<Wanted>) -> Reply {
    site.render(move |reader| {
        let Step { turn, span, handoffs } = reader.step(wanted.turn, wanted.span)?;
        Ok(html! {
            @match &span {
                Some(placed) if placed.span.head.role == Some(Role::Denial) => (denial(&Denial::new(&placed.span))),
                Some(placed) if wanted.span.is_some() => (of_span(placed, &handoffs)),
                _ => (of_turn(&turn, span.as_ref())),
            }
            @if let Some(placed) = &span { (as_sent(&placed.span)) }
        })
    })
    .await
}

fn heading(kind: &str, name: Markup, verdict: Markup) -> Markup {
    html! { header { div { p.kicker { (kind) } h2 { (name) } } (verdict) } }
}

fn section(title: &str, content: Markup) -> Markup {
    html! { section { h3 { (title) } (content) } }
}

fn quoted(text: Markup) -> Markup {
    html! { div.text { (text) } }
}

fn error(placed: &Placed) -> Markup {
    html! { @if let Some(error) = &placed.error { (section("Error", html! { div.text.failed { (prose(error)) } })) } }
}

fn of_turn(turn: &Turn, own: Option<&Placed>) -> Markup {
    html! {
        (heading("Turn", parts::bot(&turn.bot), parts::status(turn.status, turn.totals.errors)))
        (parts::facts([
            ("Began (UTC)", parts::instant(turn.start_time)),
            ("Took", parts::duration(turn.duration())),
            ("Model calls", html! { (count(turn.totals.llm_calls)) }),
            ("Its own tokens", parts::tokens(&turn.totals)),
            ("Its own cost", parts::cost(&turn.totals)),
            ("Bot's name", html! { (if turn.verified { "verified" } else { "as claimed" }) }),
        ]))
        (own.map(error).unwrap_or_default())
        (section("Message", quoted(parts::said(turn.message.as_ref()))))
        (section("Reply", quoted(parts::said(turn.reply.as_ref()))))
    }
}

fn of_span(placed: &Placed, handoffs: &[Handoff]) -> Markup {
    let head = &placed.span.head;
    let name = html! { (one_line(&head.label(), 2 * NAME_WIDTH)) };
    let verdict = placed.verdict.map(|verdict| Tone::Bad.badge(verdict.name())).unwrap_or_default();
    let (input, output) =
        if head.kind == Kind::Tool { ("Arguments", "Result") } else { ("Input", "Output") };
    let exchange = html! {
        @for (title, said) in [(input, placed.input()), (output, placed.output())] {
            @if let Some(said) = said { (section(title, payload(&said))) }
            @else if matches!(head.kind, Kind::Llm | Kind::Tool) { (section(title, parts::said(None))) }
        }
    };
    html! {
        @match handoffs.first() {
            Some(Handoff { call, .. }) => (heading("Handoff", parts::route(&call.from_bot, call.to_bot.as_deref()), parts::outcome(call))),
            None => (heading(if head.kind == Kind::Llm { "Model call" } else { head.kind.name() }, name, verdict)),
        }
        (span_facts(placed))
        @if handoffs.is_empty() { (error(placed)) (exchange) } @else {
            @for handoff in handoffs { (of_handoff(handoff)) }
            details.part { summary { "The call, as it was made" } (exchange) }
        }
    }
}

fn span_facts(placed: &Placed) -> Markup {
    let head = &placed.span.head;
    let known =
        |value: Option<String>| value.map_or_else(parts::unknown, |value| html! { (value) });
    let mut facts = vec![
        ("Bot", parts::bot(&head.bot)),
        (
            "Began (UTC)",
            if head.time_estimated { parts::unknown() } else { parts::instant(head.start()) },
        ),
        ("Took", parts::duration(head.duration())),
    ];
    if placed.is_model_call {
        facts.extend([
            ("Input tokens", known(head.usage.input_tokens.map(count))),
            ("Output tokens", known(head.usage.output_tokens.map(count))),
            ("Cost", known(placed.cost_usd.map(dollars))),
        ]);
    }
    let cached = [
        ("Read from cache", head.usage.cache_read_tokens),
        ("Written to cache", head.usage.cache_write_tokens),
    ];
    facts.extend(
        cached.into_iter().filter_map(|(name, tokens)| Some((name, html! { (count(tokens?)) }))),
    );
    parts::facts(facts)
}

fn of_handoff(Handoff { call, .. }: &Handoff) -> Markup {
    let has_failed = call.has_failed();
    html! {
        (section("Message", quoted(parts::said(call.message.as_ref()))))
        (section(if has_failed { "Error" } else { "Reply" }, html! { div.text.failed[has_failed] { (parts::said(call.reply.as_ref())) } }))
        (section("Link to the receiving turn", html! {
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
            ("Time (UTC)", parts::instant(denial.time)),
            ("Rule", shown(&denial.rule)),
        ]))
        (section("Reason", html! { div.text.failed { (shown(&denial.reason)) } }))
    }
}

fn payload(payload: &Payload) -> Markup {
    match payload {
        Payload::Text(text) => structured(text),
        Payload::Messages(messages) => html! {
            @for (position, said) in messages.iter().enumerate() {
                (message(said, said.role != "system" && position + OPEN_MESSAGES >= messages.len()))
            }
        },
    }
}

fn message(message: &Message, is_open: bool) -> Markup {
    html! {
        details.message open[is_open] {
            summary {
                strong { (one_line(&message.role, NAME_WIDTH)) }
                span.faint.cut { (one_line(&message.text().unwrap_or_default(), PREVIEW_WIDTH)) }
            }
            @for part in &message.parts {
                @match part {
                    Part::Text { content } => (quoted(prose(content))),
                    Part::Reasoning { content } => { p.kicker { "Reasoning" } (quoted(prose(content))) },
                    Part::ToolCall { name, arguments, .. } => {
                        p.called { "calls " code { (one_line(name, NAME_WIDTH)) } }
                        (structured(&plain(arguments)))
                    },
                    Part::ToolCallResponse { response, .. } => (structured(response)),
                    Part::Other(value) => (structured(&plain(value))),
                }
            }
        }
    }
}

/// A JSON object field by field, and any other text as it is.
fn structured(text: &str) -> Markup {
    match serde_json::from_str(text) {
        Ok(Value::Object(object)) if !object.is_empty() => fields(&object),
        _ => quoted(prose(text)),
    }
}

fn fields(object: &Attributes) -> Markup {
    html! { dl.fields { @for (name, value) in object { dt { (inert(name)) } dd { (prose(&plain(value))) } } } }
}

/// What the producer sent, folded away.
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
            details.part { summary { (title) span.faint { (group.len()) } } (fields(group)) }
        }
        @if !body.events.is_empty() {
            details.part {
                summary { "Events" span.faint { (body.events.len()) } }
                @for event in &body.events {
                    p.called { code { (one_line(&event.name, NAME_WIDTH)) } " " (parts::instant(event.time)) }
                    (fields(&event.attributes))
                }
            }
        }
    }
}
