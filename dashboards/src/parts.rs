//! The small pieces that pages are made of.

use chrono::DateTime;
use itertools::Itertools;
use maud::{Markup, html};
use parking_lot::Mutex;
use swarm_model::text::{self, count, counted, dollars, inert, one_line};
use swarm_model::time::{self, MILLISECOND, Nanos};
use swarm_model::{Purpose, Verdict};
use swarm_query::outline::{is_dated, purpose_in_words};
use swarm_stitcher::{Call, Link, Outcome, Summary, Text, Totals, TurnStatus};

use crate::rich;

pub const NAME_WIDTH: usize = 60;
const EXCERPT_WIDTH: usize = 200;
/// More of one text than this is left to `swarm sql`.
pub const MAX_TEXT_BYTES: usize = 200_000;
const HALF_A_YEAR: Nanos = 183 * time::DAY;
/// As many as `base.css` has.
const COLOURS: usize = 10;

/// The first bots to be drawn, each of which keeps a colour to itself on every page.
static COLOURED: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// The class that gives a bot's colour.
pub fn colour(bot: &str) -> String {
    let mut coloured = COLOURED.lock();
    if coloured.len() < COLOURS && !coloured.iter().any(|name| name == bot) {
        coloured.push(bot.to_owned());
    }
    let shared = || bot.bytes().map(usize::from).sum::<usize>() % COLOURS;
    format!("c{}", coloured.iter().position(|name| name == bot).unwrap_or_else(shared))
}

pub fn bot(name: &str) -> Markup {
    html! { span.bot.(colour(name)) { (one_line(name, NAME_WIDTH)) } }
}

/// The receiver of a handoff, which a call need not name.
pub fn receiver(name: Option<&str>) -> Markup {
    name.map_or_else(|| html! { span.faint { "an unknown bot" } }, bot)
}

pub fn route(from: &str, to: Option<&str>) -> Markup {
    html! { span.route { (bot(from)) span.faint { "→" } (receiver(to)) } }
}

pub fn initial(name: &str) -> String {
    name.chars()
        .filter(|letter| letter.is_alphanumeric())
        .take(1)
        .collect::<String>()
        .to_uppercase()
}

/// A URL, without the parameters that are empty.
pub fn href(path: &str, parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

/// A form sends an empty text for a field that was left alone.
pub fn given(field: &str) -> Option<String> {
    (!field.is_empty()).then(|| field.to_owned())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Good,
    Odd,
    Bad,
}

impl Tone {
    pub fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Odd => "odd",
            Self::Bad => "bad",
        }
    }

    pub fn badge(self, label: impl AsRef<str>) -> Markup {
        html! { span.badge.(self.class()) { (label.as_ref()) } }
    }
}

pub fn status(status: TurnStatus, errors: i64) -> Markup {
    match (status, errors) {
        (TurnStatus::Error, _) => Tone::Bad.badge("failed"),
        (TurnStatus::Interrupted, _) => Tone::Bad.badge("interrupted"),
        (TurnStatus::Incomplete, _) => Tone::Odd.badge("not ended"),
        (TurnStatus::Ok, 0) => Tone::Good.badge("ok"),
        (TurnStatus::Ok, errors) => Tone::Bad.badge(counted(errors, "error")),
    }
}

pub fn tree_status(tree: &Summary) -> Markup {
    if tree.is_open { Tone::Odd.badge("running") } else { status(tree.status, tree.totals.errors) }
}

/// Marks a tree that is a run of a routine.
pub fn routine(tree: &Summary) -> Markup {
    html! {
        @if let Some(name) = &tree.routine { span title="A routine" { (Tone::Plain.badge(one_line(name, NAME_WIDTH))) } " " }
    }
}

pub fn verdict(verdict: Verdict) -> Markup {
    Tone::Bad.badge(if verdict == Verdict::Cut { "hit the token limit" } else { verdict.name() })
}

/// Marks work that a bot does for itself.
pub fn purpose(purpose: Purpose) -> Markup {
    purpose_in_words(purpose).map(|words| Tone::Plain.badge(words)).unwrap_or_default()
}

/// Marks a text that did not reach swarm whole.
pub fn lacking_text(lacks_text: bool) -> Markup {
    html! {
        @if lacks_text {
            span title="The sender cut some of this text short, or left it out" { (Tone::Odd.badge("text cut by sender")) }
        }
    }
}

pub fn outcome(call: &Call) -> Markup {
    match call.outcome {
        Outcome::Answered => Tone::Good.badge("answered"),
        Outcome::Failed => Tone::Bad.badge("failed"),
        Outcome::TimedOut => Tone::Bad.badge("timed out"),
        Outcome::Sent => Tone::Plain.badge("did not wait"),
        Outcome::Unknown => Tone::Odd.badge("no answer seen"),
    }
}

/// How a handoff's receiving turn is known, with the evidence as its tooltip.
pub fn link(call: &Call) -> Markup {
    let badge = match call.link {
        Link::None if call.outcome == Outcome::Failed => Tone::Plain.badge("not received"),
        Link::None => Tone::Odd.badge("receiver not seen"),
        Link::Ambiguous => Tone::Odd.badge("receiver unclear"),
        Link::Context | Link::Token => Tone::Plain.badge("matched by id"),
        Link::Content => Tone::Plain.badge("matched by text"),
        Link::Timing => Tone::Plain.badge("matched by time"),
    };
    html! { span title=(inert(&call.evidence)) { (badge) } }
}

pub fn unknown() -> Markup {
    html! { span.faint { "unknown" } }
}

pub fn duration(length: Option<Nanos>) -> Markup {
    length.map_or_else(unknown, |length| html! { (time::duration(length)) })
}

/// How long some work has been open. The script fetches a panel that has one more often.
pub fn counting(length: Nanos) -> Markup {
    html! { span.counting { (time::duration(length.max(0))) " so far" } }
}

pub fn tree_duration(tree: &Summary) -> Markup {
    tree.duration().filter(|_| tree.is_open).map_or_else(|| duration(tree.duration()), counting)
}

pub fn from_millis(millis: f64) -> Nanos {
    (millis * MILLISECOND as f64) as Nanos
}

pub fn tokens(totals: &Totals) -> Markup {
    partial_sum(totals.usage.total().map(count), totals.calls_without_usage)
}

pub fn cost(totals: &Totals) -> Markup {
    partial_sum(totals.cost_usd.map(dollars), totals.calls_without_cost)
}

/// A sum that lacks some model calls is only a lower bound.
pub fn partial_sum(sum: Option<String>, calls_lacking: i64) -> Markup {
    html! {
        @match (sum, calls_lacking) {
            (None, 0) => span.faint { "–" },
            (None, _) => (unknown()),
            (Some(sum), 0) => (sum),
            (Some(sum), calls) => span title={ "Unknown for " (counted(calls, "model call")) } { "≥ " (sum) },
        }
    }
}

pub fn clock(instant: Nanos, pattern: &str) -> String {
    DateTime::from_timestamp_nanos(instant).format(pattern).to_string()
}

pub fn instant(instant: Nanos) -> Markup {
    if !is_dated(instant) {
        return html! { span.faint { "undated" } };
    }
    let needs_no_year = (time::now() - instant).abs() < HALF_A_YEAR;
    local_time(instant, if needs_no_year { "%b %-d, %H:%M:%S" } else { "%Y-%m-%d %H:%M:%S" })
}

/// An instant in UTC, which `times.js` writes again by the same pattern in the browser's zone.
pub fn local_time(instant: Nanos, pattern: &str) -> Markup {
    let exact = time::instant(instant);
    html! { time datetime=(exact) title=(exact) data-pattern=(pattern) { (clock(instant, pattern)) } }
}

/// Trace text, with each masked secret marked.
pub fn prose(whole: &str) -> Markup {
    let shown = text::clip(whole, MAX_TEXT_BYTES);
    let safe = inert(shown);
    let mut rest = safe.as_str();
    let pieces = Vec::from_iter(text::masks(&safe).filter_map(|mask| {
        let (before, after) = rest.split_once(mask)?;
        rest = after;
        Some((before, mask))
    }));
    html! {
        @for (before, mask) in pieces { (before) mark title="A secret, masked before it was stored" { (mask) } }
        (rest)
        @if shown.len() < whole.len() {
            " " (Tone::Odd.badge(format!("{} more bytes; swarm sql gives them all", count((whole.len() - shown.len()) as i64))))
        }
    }
}

pub fn said(said: Option<&Text>) -> Markup {
    said.map_or_else(|| html! { div.text { (no_text()) } }, |said| rich::markdown(&said.text))
}

/// The start of a text, on one line.
pub fn excerpt(said: Option<&Text>) -> Markup {
    said.map_or_else(no_text, |said| {
        let width =
            if said.may_be_excerpt() { said.excerpt().chars().count() - 1 } else { EXCERPT_WIDTH };
        prose(&one_line(&said.text, width))
    })
}

fn no_text() -> Markup {
    html! { em.faint { "no text was recorded" } }
}

/// Named values, side by side.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! { dl.facts { @for (name, value) in facts { div { dt { (name) } dd { (value) } } } } }
}

pub fn nothing(message: &str) -> Markup {
    html! { p.nothing { (message) } }
}

pub fn tab(label: &str, href: &str, is_current: bool) -> Markup {
    html! { a href=(href) aria-current=[is_current.then_some("true")] { (label) } }
}

pub fn hidden_field(name: &str, value: &str) -> Markup {
    html! { @if !value.is_empty() { input type="hidden" name=(name) value=(value); } }
}

/// A parameter's value for a choice that is on or off.
pub fn flag(is_on: bool) -> &'static str {
    if is_on { "true" } else { "" }
}

pub fn checkbox(label: &str, name: &str, is_on: bool) -> Markup {
    html! { label.check { input type="checkbox" name=(name) value=(flag(true)) checked[is_on]; (label) } }
}

pub fn select<'a>(
    label: &str,
    name: &str,
    chosen: &str,
    options: impl IntoIterator<Item = (&'a str, String)>,
) -> Markup {
    html! {
        select name=(name) aria-label=(label) {
            @for (value, text) in options { option value=(value) selected[value == chosen] { (text) } }
        }
    }
}

/// A choice of bots, where `any` stands for no choice.
pub fn select_bot(any: &str, name: &str, chosen: &str, bots: &[String]) -> Markup {
    let names = bots.iter().map(String::as_str).chain([chosen]).filter(|bot| !bot.is_empty());
    let options = names.unique().map(|bot| (bot, one_line(bot, NAME_WIDTH)));
    select(name, name, chosen, [("", any.to_owned())].into_iter().chain(options))
}

pub fn select_status(chosen: &str) -> Markup {
    select(
        "Status",
        "status",
        chosen,
        [("", "Any status".into()), ("failed", "With a failure".into())],
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_in_text_is_escaped_and_masks_are_marked() {
        let shown = prose("<b>[masked:0123456789ab]\u{202e}").into_string();
        assert!(shown.starts_with("&lt;b&gt;<mark "), "{shown}");
        assert!(shown.ends_with(">[masked:0123456789ab]</mark>\u{fffd}"), "{shown}");
    }

    #[test]
    fn a_name_cannot_add_parameters_to_a_link() {
        assert_eq!(href("/trees", &[("bot", "a&b=c"), ("search", "")]), "/trees?bot=a%26b%3Dc");
    }
}
