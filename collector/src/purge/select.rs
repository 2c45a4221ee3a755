//! Finds the spans that a purge is about.

use foldhash::{HashMap, HashSet};
use swarm_index::View;
use swarm_model::time::{HOUR, LATEST, SECOND};
use swarm_model::{Attributes, Head, Span, log};
use swarm_store::{Needle, Seq};

use super::{Purge, needle};
use crate::{Error, Result};

const SPANS_AT_ONCE: usize = 1024;

impl Purge {
    /// The records of the selected spans, in order, and how many spans those are.
    pub(super) fn select(&self, view: &View) -> Result<(Vec<Seq>, usize)> {
        let conditions = Self { redact: false, dry_run: false, ..self.clone() };
        if conditions == Self::default() || self.text.as_deref() == Some("") {
            return Err(Error::BadInput(
                "name a tree, a bot, a period or some text to purge".into(),
            ));
        }
        if self.redact && self.text.is_none() {
            return Err(Error::BadInput("name the text to redact".into()));
        }
        let needle = self.text.as_deref().map(needle).transpose()?;
        let mut selected = Vec::new();
        for seqs in self.candidates(view, needle.as_ref())?.chunks(SPANS_AT_ONCE) {
            if let Some(needle) = &needle {
                let packed = view.snapshot().packed(seqs)?;
                let is_wanted =
                    |span: Span| self.admits(&span.head.borrowed()) && holds(&span, needle);
                selected
                    .extend(seqs.iter().filter(|seq| packed.span(**seq).is_some_and(is_wanted)));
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
            seqs.extend(logs_of(view, &seqs)?);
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

/// The log records that are in no turn, and belong with some spans: they name one of them, or name
/// none and were written in one of their traces while they ran.
fn logs_of(view: &View, spans: &[Seq]) -> swarm_index::Result<Vec<Seq>> {
    let (mut ids, mut periods) = (HashSet::default(), HashMap::default());
    for (_, span) in view.snapshot().heads(spans)?.iter() {
        ids.insert((span.trace_id, span.span_id));
        let (start, end) = periods.entry(span.trace_id).or_insert((LATEST, 0));
        (*start, *end) = (span.start().min(*start), span.end().max(*end));
    }
    let start = periods.values().map(|(start, _)| *start).min().unwrap_or(LATEST);
    let mut logs = Vec::new();
    view.snapshot().each_log(&(start - HOUR..LATEST), |seq, log, _| {
        let belongs = match log.parent_span_id {
            Some(span) => ids.contains(&(log.trace_id, span)),
            None => periods
                .get(&log.trace_id)
                .is_some_and(|(start, end)| (*start..=end + SECOND).contains(&log.start())),
        };
        logs.extend((belongs && log.is_only_logged()).then_some(seq));
    })?;
    Ok(logs)
}

/// Adds the other copies of the selected spans, and counts those spans.
fn with_copies(view: &View, mut seqs: Vec<Seq>) -> swarm_index::Result<(Vec<Seq>, usize)> {
    let mut copied = Vec::new();
    view.each_copied_span(i64::MIN..i64::MAX, |span| {
        let is_selected = span.records.iter().any(|seq| seqs.binary_search(seq).is_ok());
        copied.extend(is_selected.then_some(span.records));
    })?;
    seqs.extend(copied.iter().flatten());
    seqs.sort_unstable();
    seqs.dedup();
    let spans = seqs.len() - copied.iter().map(|copies| copies.len() - 1).sum::<usize>();
    Ok((seqs, spans))
}

/// Whether the text is in what was sent, and not only in the names that the store gives things.
fn holds(span: &Span, needle: &Needle) -> bool {
    let body = &span.body;
    let of_events = body.events.iter().map(|event| (&event.name, &event.attributes));
    let of_links = body.links.iter().map(|link| (&link.trace_state, &link.attributes));
    let own = [(&span.head.name, &body.attributes), (&body.status_message, &body.resource)];
    let mut parts = own.into_iter().chain(of_events).chain(of_links);
    parts.any(|(text, attributes)| needle.is_in(text) || is_in_attributes(needle, attributes))
        || needle.is_in(&body.trace_state)
        || body.scope.values().any(|value| needle.is_in_value(value))
}

fn is_in_attributes(needle: &Needle, attributes: &Attributes) -> bool {
    let is_in_key = |key: &str| needle.is_in(key) && !log::is_carriers(key);
    attributes.iter().any(|(key, value)| is_in_key(key) || needle.is_in_value(value))
}
