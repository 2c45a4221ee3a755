//! Who hands work to whom: bots on a ring, and an arrow for each pair.

use std::f64::consts::TAU;

use itertools::Itertools;
use maud::{Markup, html};
use swarm_model::text::{count, counted, one_line};
use swarm_model::time::Nanos;

use crate::parts::{self};
use crate::rows::Rows;
use crate::time_range::TimeRange;

const SIZE: Point = Point(640.0, 320.0);
const RING: Point = Point(190.0, 115.0);
const NODE_RADIUS: f64 = 17.0;
/// How far an arrow bows, so that it clears the one that comes back.
const BOW: f64 = 30.0;
/// The table has every pair. More arrows, or more numbers on them, could not be told apart.
const MAX_ARROWS: usize = 18;
const MAX_LABELS: usize = 12;

/// An arrow is red if at least one handoff in this many failed.
const FAILING_ONE_IN: i64 = 20;

struct Edge<'r> {
    from: &'r str,
    to: Option<&'r str>,
    handoffs: i64,
    failed: i64,
    median: Option<Nanos>,
    p95: Option<Nanos>,
}

#[derive(Clone, Copy)]
struct Point(f64, f64);

pub fn draw(rows: &Rows, times: TimeRange) -> Markup {
    let edges = Vec::from_iter((0..rows.shown).map(|row| Edge::new(rows, row)));
    if edges.is_empty() {
        return parts::nothing("No bot handed work to another in this period.");
    }
    html! {
        (ring(&edges, times))
        @if edges.len() > MAX_ARROWS {
            p.caption.partial { "The " (MAX_ARROWS) " busiest of " (rows.total) " pairs are drawn." }
        }
        div.scroll.pairs { table {
            thead { tr {
                th { "From and to" } th.number { "Handoffs" } th.number { "Failed" }
                th.number { "Median wait" } th.number { "Slowest 5%" }
            } }
            tbody { @for edge in &edges { tr {
                td { a.whole href=(edge.href(times)) { (parts::route(edge.from, edge.to)) } }
                td.number { (count(edge.handoffs)) }
                td.number { @if edge.failed > 0 { (parts::Tone::Bad.badge(count(edge.failed))) } @else { span.faint { "0" } } }
                td.number { (parts::duration(edge.median)) }
                td.number { (parts::duration(edge.p95)) }
            } } }
        } }
    }
}

fn ring(edges: &[Edge<'_>], times: TimeRange) -> Markup {
    let named = edges.iter().filter_map(|edge| Some((edge, edge.to?)));
    let drawn = Vec::from_iter(named.sorted_by_key(|(edge, _)| -edge.handoffs).take(MAX_ARROWS));
    let bots = Vec::from_iter(drawn.iter().flat_map(|(edge, to)| [edge.from, to]).sorted().dedup());
    let place = |bot: &str| {
        let turn = bots.partition_point(|other| *other < bot) as f64 / bots.len() as f64;
        let (sine, cosine) = (TAU * turn).sin_cos();
        Point(SIZE.0 / 2.0 - RING.0 * cosine, SIZE.1 / 2.0 - RING.1 * sine)
    };
    let busiest = drawn.first().map_or(1, |(edge, _)| edge.handoffs) as f64;
    html! {
        svg.graph viewBox={ "0 0 " (SIZE.0) " " (SIZE.1) } aria-hidden="true" {
            @for (edge, to) in &drawn {
                a.edge.(if edge.failed * FAILING_ONE_IN >= edge.handoffs { "bad".into() } else { parts::colour(edge.from) })
                    href=(edge.href(times)) tabindex="-1" {
                    title { (edge.from) " → " (to) ": " (counted(edge.handoffs, "handoff")) ", " (edge.failed) " failed" }
                    (arrow(place(edge.from), place(to), edge.handoffs as f64 / busiest, (drawn.len() <= MAX_LABELS).then(|| edge.label())))
                }
            }
            @for bot in &bots {
                @let Point(x, y) = place(bot);
                g.node.(parts::colour(bot)) transform={ "translate(" (x) " " (y) ")" } {
                    circle r=(NODE_RADIUS) {}
                    text.initial y="5" { (parts::initial(bot)) }
                    (name_outside(bot, Point(x, y)))
                }
            }
        }
    }
}

/// A bot's name, on the side of its node that no arrow comes from.
fn name_outside(bot: &str, Point(x, y): Point) -> Markup {
    let (anchor, offset) = match (x - SIZE.0 / 2.0) / RING.0 {
        ..-0.7 => ("end", Point(-24.0, 4.0)),
        0.7.. => ("start", Point(24.0, 4.0)),
        _ => ("middle", Point(0.0, if y < SIZE.1 / 2.0 { -25.0 } else { 34.0 })),
    };
    html! { text text-anchor=(anchor) x=(offset.0) y=(offset.1) { (one_line(bot, 15)) } }
}

fn arrow(from: Point, to: Point, weight: f64, label: Option<Vec<String>>) -> Markup {
    let gap = NODE_RADIUS + 4.0;
    let (start, bends, tip, mark) = if from.distance(to) < 1.0 {
        let inwards = Point(SIZE.0 / 2.0, SIZE.1 / 2.0);
        let reach = from.towards(inwards, 75.0);
        let bends = [from.beside(reach, 1.0, 35.0), from.beside(reach, 1.0, -35.0)];
        (from.towards(bends[0], gap), bends, to.towards(bends[1], gap), from.towards(reach, 62.0))
    } else {
        let bends = [from.beside(to, 0.33, BOW * 0.7), from.beside(to, 0.67, BOW * 0.7)];
        let mark = from.beside(to, 0.36, BOW * 0.55);
        (from.towards(bends[0], gap), bends, to.towards(bends[1], gap), mark)
    };
    let neck = tip.towards(bends[1], 9.0);
    html! {
        path.shaft d={ "M" (start) "C" (bends[0]) " " (bends[1]) " " (neck) } stroke-width=(format!("{:.1}", 1.0 + 1.6 * weight)) {}
        path.head d={ "M" (tip) "L" (neck.beside(tip, 0.0, 4.5)) " " (neck.beside(tip, 0.0, -4.5)) "z" } {}
        @for (row, line) in label.iter().flatten().enumerate() { text x=(mark.0) y=(mark.1 + 4.0 + 13.0 * row as f64) { (line) } }
    }
}

impl<'r> Edge<'r> {
    fn new(rows: &'r Rows, row: usize) -> Self {
        let whole = |name| rows[name].number(row).unwrap_or_default() as i64;
        let wait = |name| rows[name].number(row).map(parts::from_millis);
        Self {
            from: rows["from_bot"].text(row).unwrap_or_default(),
            to: rows["to_bot"].text(row),
            handoffs: whole("handoffs"),
            failed: whole("failed"),
            median: wait("median_ms"),
            p95: wait("p95_ms"),
        }
    }

    /// In short lines, since a long one would run into that of the arrow that comes back.
    fn label(&self) -> Vec<String> {
        match self.failed {
            0 => vec![count(self.handoffs)],
            failed => {
                vec![format!("{} of {}", count(failed), count(self.handoffs)), "failed".into()]
            }
        }
    }

    fn href(&self, times: TimeRange) -> String {
        let to = self.to.unwrap_or_default();
        times.href("/handoffs", &[("from", self.from), ("to", to)])
    }
}

impl Point {
    fn distance(self, other: Self) -> f64 {
        (other.0 - self.0).hypot(other.1 - self.1)
    }

    fn towards(self, other: Self, length: f64) -> Self {
        self.beside(other, length / self.distance(other), 0.0)
    }

    /// A share of the way to another point, and then a length to the left.
    fn beside(self, other: Self, share: f64, left: f64) -> Self {
        let (across, down, left) =
            (other.0 - self.0, other.1 - self.1, left / self.distance(other));
        Self(self.0 + share * across + left * down, self.1 + share * down - left * across)
    }
}

impl std::fmt::Display for Point {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:.1},{:.1}", self.0, self.1)
    }
}
