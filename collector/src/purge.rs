//! Deletes spans for good.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use swarm_index::View;
use swarm_model::time::Nanos;
use swarm_model::{Head, Span, SpanId};
use swarm_store::rows::Rows;
use swarm_store::{Needle, Seq};

use crate::tombstones::{Tombstone, tombstone};
use crate::{Collector, Error, Result};

const SPANS_AT_ONCE: usize = 1024;

/// Selects the spans that meet every condition that is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Purge {
    /// The id of a tree's root turn.
    pub tree: Option<SpanId>,
    pub bot: Option<String>,
    pub since: Option<Nanos>,
    pub until: Option<Nanos>,
    pub text: Option<String>,
    /// Only count.
    pub dry_run: bool,
}

/// The spans that a purge selected, by bot, in a form that any collector can carry out.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Order(BTreeMap<String, BTreeSet<Tombstone>>);

impl Order {
    pub fn add(&mut self, other: Self) {
        for (bot, spans) in other.0 {
            self.0.entry(bot).or_default().extend(spans);
        }
    }
}

impl Collector {
    /// Returns how many spans were deleted, or would be.
    pub fn purge(&self, purge: &Purge) -> Result<usize> {
        let (order, spans) = self.order(purge)?;
        if spans > 0 && !purge.dry_run {
            self.carry_out(&order)?;
        }
        Ok(spans)
    }

    /// What a purge would delete, and how many spans that is. A dry run only counts.
    pub fn order(&self, purge: &Purge) -> Result<(Order, usize)> {
        let view = self.index.view()?;
        let (seqs, spans) = purge.select(&view)?;
        let mut order = Order::default();
        for seqs in seqs.chunks(64 * SPANS_AT_ONCE).filter(|_| !purge.dry_run) {
            for (_, head) in view.snapshot().heads(seqs)?.iter() {
                order.0.entry(head.bot.to_owned()).or_default().insert(tombstone(&head));
            }
        }
        Ok((order, spans))
    }

    /// Deletes those of an order's spans that are here, and refuses them all from now on.
    pub fn carry_out(&self, order: &Order) -> Result<()> {
        // First, so that no copy can arrive after the search.
        self.tombstones.write().add(order.0.values().flatten().copied())?;
        let held = self.holdings(order)?;
        // Even if none is held, since an earlier try may have ended just after removing them.
        self.index.remove(&held)?;
        Ok(self.index.vacuum()?)
    }

    /// The records of an order's spans that are here, in order.
    pub fn holdings(&self, order: &Order) -> Result<Vec<Seq>> {
        let is_named = |rows: &Rows, row| {
            let head = rows.head(row);
            order.0.get(head.bot).is_some_and(|spans| spans.contains(&tombstone(&head)))
        };
        let mut held = Vec::new();
        for part in self.index.store().snapshot().parts() {
            held.extend(part.matching(is_named)?);
        }
        Ok(held)
    }
}

impl Purge {
    /// The records of the selected spans, in order, and how many spans those are.
    fn select(&self, view: &View) -> Result<(Vec<Seq>, usize)> {
        if (Self { dry_run: false, ..self.clone() }) == Self::default()
            || self.text.as_deref() == Some("")
        {
            return Err(Error::BadInput(
                "name a tree, a bot, a period or some text to purge".into(),
            ));
        }
        let needle = self.text.as_deref().map(Needle::new).transpose();
        let needle =
            needle.map_err(|_| Error::BadInput("the text is too long to search for".into()))?;
        let mut selected = Vec::new();
        for seqs in self.candidates(view, needle.as_ref())?.chunks(SPANS_AT_ONCE) {
            if let Some(needle) = &needle {
                let spans = view.snapshot().spans(seqs)?.into_iter();
                let found = spans
                    .filter(|(_, span)| self.admits(&span.head.borrowed()) && holds(span, needle));
                selected.extend(found.map(|(seq, _)| seq));
            } else {
                let heads = view.snapshot().heads(seqs)?;
                selected
                    .extend(heads.iter().filter(|(_, head)| self.admits(head)).map(|(seq, _)| seq));
            }
        }
        Ok(with_copies(view, selected)?)
    }

    fn candidates(&self, view: &View, needle: Option<&Needle>) -> Result<Vec<Seq>> {
        let mut seqs = Vec::new();
        if let Some(tree) = self.tree {
            let members = view.turns_of_tree(tree)?.into_iter().flat_map(|turn| turn.members());
            seqs.extend(members.flat_map(|member| member.records));
            seqs.sort_unstable();
            return Ok(seqs);
        }
        for part in view.snapshot().parts() {
            match needle {
                Some(needle) => seqs.extend(part.search(needle)?),
                None => seqs.extend(part.matching(|rows, row| self.admits(&rows.head(row)))?),
            }
        }
        Ok(seqs)
    }

    fn admits(&self, span: &Head<&str>) -> bool {
        self.bot.as_deref().is_none_or(|bot| bot == span.bot)
            && self.since.is_none_or(|since| span.start() >= since)
            && self.until.is_none_or(|until| span.start() < until)
    }
}

/// Adds the other copies of the selected spans, and counts those spans.
fn with_copies(view: &View, mut seqs: Vec<Seq>) -> swarm_index::Result<(Vec<Seq>, usize)> {
    let mut copied = view.copies()?;
    copied.retain(|copies| copies.iter().any(|seq| seqs.binary_search(seq).is_ok()));
    seqs.extend(copied.iter().flatten());
    seqs.sort_unstable();
    seqs.dedup();
    let spans = seqs.len() - copied.iter().map(|copies| copies.len() - 1).sum::<usize>();
    Ok((seqs, spans))
}

/// Whether the text is in what was sent, and not only in the names that the store gives things.
fn holds(span: &Span, needle: &Needle) -> bool {
    fn within(value: &Value, needle: &Needle) -> bool {
        match value {
            Value::String(text) => needle.is_in(text),
            Value::Number(number) => needle.is_in(&number.to_string()),
            Value::Array(items) => items.iter().any(|item| within(item, needle)),
            Value::Object(members) => members.values().any(|member| within(member, needle)),
            Value::Null | Value::Bool(_) => false,
        }
    }
    let body = &span.body;
    let of_events = body.events.iter().map(|event| &event.attributes);
    let maps = [&body.attributes, &body.resource, &body.scope].into_iter().chain(of_events);
    let mut values =
        maps.chain(body.links.iter().map(|link| &link.attributes)).flat_map(|map| map.values());
    let names = body.events.iter().map(|event| &event.name);
    let mut texts =
        [&span.head.name, &body.status_message, &body.trace_state].into_iter().chain(names);
    texts.any(|text| needle.is_in(text)) || values.any(|value| within(value, needle))
}
