//! Finds the spans that a purge is about.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use swarm_index::{StoredTurn, View};
use swarm_model::time::{HOUR, LATEST, Nanos, SECOND};
use swarm_model::{Attributes, Head, Span, log, terms};
use swarm_store::{Needle, Seq};

use super::{HEADS_AT_ONCE, Purge, needle};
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
        if let Some(word) = self.text.as_deref().filter(|text| terms::is_structural(text)) {
            return Err(Error::BadInput(format!(
                "the formats write their own structure with the word {word:?}; give more of the text"
            )));
        }
        let needle = self.text.as_deref().map(needle).transpose()?;
        let in_turns = self.bot.as_deref().map(|bot| records_of_turns(view, bot)).transpose()?;
        let in_turns = in_turns.unwrap_or_default();
        let admits = |seq: Seq, span: &Head<&str>| {
            // A record's own `bot` may be only the name of a process that runs several.
            self.bot
                .as_deref()
                .is_none_or(|bot| bot == span.bot || in_turns.binary_search(&seq).is_ok())
                && self.since.is_none_or(|since| span.start() >= since)
                && self.until.is_none_or(|until| span.start() < until)
        };
        let mut selected = Vec::new();
        for seqs in self.candidates(view, needle.as_ref(), admits)?.chunks(SPANS_AT_ONCE) {
            if let Some(needle) = &needle {
                let packed = view.snapshot().packed(seqs)?;
                selected.extend(seqs.iter().copied().filter(|seq| {
                    let span = packed.span(*seq);
                    span.is_some_and(|it| admits(*seq, &it.head.borrowed()) && holds(&it, needle))
                }));
            } else {
                let heads = view.snapshot().heads(seqs)?;
                selected.extend(
                    heads.iter().filter(|(seq, head)| admits(*seq, head)).map(|(seq, _)| seq),
                );
            }
        }
        Ok(with_copies(view, selected)?)
    }

    fn candidates(
        &self,
        view: &View,
        needle: Option<&Needle>,
        admits: impl Fn(Seq, &Head<&str>) -> bool,
    ) -> Result<Vec<Seq>> {
        if let Some(tree) = self.tree {
            let turns = view.turns_of_tree(tree)?;
            let records = turns.iter().flat_map(records_in).collect();
            return Ok(with_logs(view, records, Reach::AnyService)?);
        }
        let mut seqs = Vec::new();
        for part in view.snapshot().parts() {
            match needle {
                Some(needle) => seqs.extend(part.search(needle)?),
                None => {
                    seqs.extend(part.matching(|rows, row| admits(rows.seq(row), &rows.head(row)))?)
                }
            }
        }
        Ok(seqs)
    }
}

/// The records of a bot's turns and of the turns that repeat those, with their log records, in order.
fn records_of_turns(view: &View, bot: &str) -> swarm_index::Result<Vec<Seq>> {
    let tree_of = |stored: &StoredTurn| Some(stored.tree_id);
    let trees: Vec<_> = view.turns_of_bot(bot, i64::MIN..i64::MAX, tree_of).try_collect()?;
    let mut records = BTreeMap::new();
    for tree in trees.into_iter().unique() {
        let turns = view.turns_of_tree(tree)?;
        let own = turns.iter().filter(|stored| stored.facts.turn.bot == bot);
        let own = HashSet::from_iter(own.map(StoredTurn::id));
        for stored in &turns {
            let original = stored.facts.repeat_of;
            if own.contains(&stored.id()) || original.is_some_and(|it| own.contains(&it)) {
                records.extend(records_in(stored));
            }
        }
    }
    with_logs(view, records, Reach::SameService)
}

/// Whose log records belong with some spans, of those that name only a trace.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    AnyService,
    /// Other bots may work in the same trace at the same time.
    SameService,
}

/// Each record of a turn, with the turn's start and end.
fn records_in(stored: &StoredTurn) -> impl Iterator<Item = (Seq, (Nanos, Nanos))> {
    let turn = &stored.facts.turn;
    stored.records().map(|seq| (seq, (turn.start_time, turn.end_time)))
}

/// Some turns' records, in order, with the log records that are in no turn and belong with them:
/// those name one of their spans, or name none and were written in one of their traces while they ran.
fn with_logs(
    view: &View,
    records: BTreeMap<Seq, (Nanos, Nanos)>,
    reach: Reach,
) -> swarm_index::Result<Vec<Seq>> {
    let mut seqs = Vec::from_iter(records.keys().copied());
    let place = |span: &Head<&str>| {
        (span.trace_id, (reach == Reach::SameService).then(|| span.service.to_owned()))
    };
    let (mut ids, mut periods) = (HashSet::default(), HashMap::<_, HashMap<_, _>>::default());
    for chunk in seqs.chunks(HEADS_AT_ONCE) {
        for (seq, span) in view.snapshot().heads(chunk)?.iter() {
            ids.insert((span.trace_id, span.span_id));
            // Each turn has a period of its own, since other bots may work between two.
            let turn = records[&seq];
            let (start, end) = periods.entry(place(&span)).or_default().entry(turn).or_insert(turn);
            (*start, *end) = (span.start().min(*start), span.end().max(*end));
        }
    }
    let starts = periods.values().flat_map(HashMap::values).map(|(start, _)| *start);
    let start = starts.min().unwrap_or(LATEST);
    view.snapshot().each_log(&(start - HOUR..LATEST), |seq, log, _| {
        let belongs = match log.parent_span_id {
            Some(span) => ids.contains(&(log.trace_id, span)),
            None => periods
                .get(&place(&log))
                .into_iter()
                .flat_map(HashMap::values)
                .any(|(start, end)| (*start..=end + SECOND).contains(&log.start())),
        };
        seqs.extend((belongs && log.is_only_logged()).then_some(seq));
    })?;
    seqs.sort_unstable();
    Ok(seqs)
}

/// Adds the other copies of the selected spans, and counts those spans.
fn with_copies(view: &View, mut seqs: Vec<Seq>) -> swarm_index::Result<(Vec<Seq>, usize)> {
    let mut copied = Vec::new();
    view.each_copied_span(i64::MIN..i64::MAX, |records, _| {
        let is_selected = records.iter().any(|seq| seqs.binary_search(seq).is_ok());
        copied.extend(is_selected.then(|| records.to_vec()));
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
    attributes.iter().any(|(key, value)| {
        is_in_key(key) || needle.is_in_value(value) && !(value.is_number() && terms::is_count(key))
    })
}
