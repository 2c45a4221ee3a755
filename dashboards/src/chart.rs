//! Bar charts. Lengths are percentages, so that a chart stretches and its text does not.

use std::ops::Range;

use itertools::Itertools;
use maud::{Markup, html};
use swarm_model::text::one_line;
use swarm_model::time::{DAY, HOUR, MINUTE, Nanos};

use crate::parts::{self, NAME_WIDTH};
use crate::rows::{Column, Kind, Rows};

const MAX_BARS: usize = 30;
/// A short history is drawn this many steps long, so that one bar does not fill a chart.
const MIN_STEPS: f64 = 12.0;

/// The time that a chart covers, and where each of its bars leads.
pub struct Axis<'a> {
    pub period: Range<Nanos>,
    pub step: Nanos,
    pub href: &'a dyn Fn(Range<Nanos>) -> String,
}

pub fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}

/// A chart for each column of numbers, against the first column.
pub fn of_answer(rows: &Rows) -> Markup {
    let is_drawable = |column: &&Column| column.kind == Kind::Number;
    let series = Vec::from_iter(rows.columns.iter().skip(1).filter(is_drawable));
    if series.is_empty() {
        return parts::nothing("A chart needs a column of labels or times, then one of numbers.");
    }
    let first = &rows.columns[0];
    html! {
        div.plots {
            @for (position, values) in series.into_iter().enumerate() {
                figure.{ "c" (position % 6) } {
                    figcaption { (one_line(&values.name, NAME_WIDTH)) }
                    @match first.kind {
                        Kind::Time => (over_time(rows, first, values, None)),
                        _ => (by_label(rows, values)),
                    }
                }
            }
        }
        @if first.kind != Kind::Time && rows.shown > MAX_BARS {
            (parts::nothing(&format!("The first {MAX_BARS} rows are drawn.")))
        }
    }
}

/// Upright bars along a time axis. With no axis given, it fits the rows.
pub fn over_time(rows: &Rows, times: &Column, values: &Column, axis: Option<&Axis<'_>>) -> Markup {
    let points = (0..rows.shown).filter_map(|row| Some((times.time(row)?, values.number(row))));
    let points = Vec::from_iter(points.sorted_by_key(|(time, _)| *time));
    let Some(((first, _), (last, _))) = points.first().zip(points.last()) else { return html! {} };
    let gaps = points.windows(2).map(|pair| pair[1].0.saturating_sub(pair[0].0));
    let step =
        axis.map(|axis| axis.step).or(gaps.filter(|gap| *gap > 0).min()).unwrap_or(MINUTE) as f64;
    let (start, end) =
        axis.map_or((*first, *last), |axis| (axis.period.start.min(*first), axis.period.end));
    let end = (end as f64).max(*last as f64 + step);
    let length = (end - start as f64).max(if axis.is_some() { step } else { MIN_STEPS * step });
    let pattern = match (step as Nanos, length as Nanos) {
        (..MINUTE, _) => "%H:%M:%S",
        (_, ..DAY) => "%H:%M",
        (..DAY, _) => "%b %-d, %H:%M",
        _ => "%b %-d",
    };
    // The rows of the user's own query are in UTC, as its table is.
    let label = |time: Nanos| match axis {
        Some(_) => parts::local_time(time, pattern),
        None => html! { (parts::clock(time, pattern)) },
    };
    // A day is named by an instant well inside it, since daylight saving moves the bars by an hour.
    let inset = if step as Nanos >= DAY { HOUR } else { 0 };
    let scale = Scale::of(values.numbers());
    html! {
        div.peak { @if let Some(peak) = values.numbers().reduce(f64::max) { (values.quantity(peak)) } @else { "no values" } }
        svg.columns role="group" aria-label={ (values.name) " over time" } {
            @for (time, value) in points.iter().filter_map(|(time, value)| Some((*time, (*value)?))) {
                @let (from, size) = scale.bar(value);
                @let (x, width) = (percent(1.0 - (end - time as f64) / length), percent((0.8 * step / length).max(0.002)));
                a href=[axis.map(|axis| (axis.href)(time..time + axis.step))] tabindex="-1" {
                    title { (label(time + inset)) ": " (values.quantity(value)) }
                    rect.target x=(x) width=(width) height="100%" {}
                    rect x=(x) width=(width) y=(percent(1.0 - from - size)) height=(percent(size)) rx="1" {}
                }
            }
        }
        div.ends { span { (label((end - length) as Nanos + inset)) } span { (label(end as Nanos - inset)) } }
    }
}

/// Level bars, each named by the leading columns of text.
fn by_label(rows: &Rows, values: &Column) -> Markup {
    let labels =
        1 + rows.columns[1..].iter().take(1).filter(|next| next.kind == Kind::Text).count();
    let drawn = 0..rows.shown.min(MAX_BARS);
    let scale = Scale::of(drawn.clone().filter_map(|row| values.number(row)));
    html! {
        div.bars {
            @for row in drawn {
                @let label = rows.columns[..labels].iter().map(|column| column.text(row).unwrap_or("NULL")).join(" · ");
                span.cut { (one_line(&label, NAME_WIDTH)) }
                @let (from, size) = scale.bar(values.number(row).unwrap_or_default());
                svg aria-hidden="true" { rect x=(percent(from)) width=(percent(size)) height="100%" rx="2" {} }
                span.number { @match values.number(row) { Some(value) => (values.quantity(value)), None => (parts::unknown()) } }
            }
        }
    }
}

/// A range of values that includes zero.
struct Scale {
    least: f64,
    range: f64,
}

impl Scale {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let (least, most) =
            values.fold((0.0, 0.0), |(least, most), value| (value.min(least), value.max(most)));
        Self { least, range: if most > least { most - least } else { 1.0 } }
    }

    /// Where a value's bar begins and how long it is, as shares of the range.
    fn bar(&self, value: f64) -> (f64, f64) {
        ((value.min(0.0) - self.least) / self.range, value.abs() / self.range)
    }
}
