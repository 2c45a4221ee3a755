//! Deletes spans, or some text in them, for good.

mod fingerprint;
mod ongoing;
mod redact;
mod select;
mod unfinished;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use swarm_model::heartbeat::LastHeartbeat;
use swarm_model::time::Nanos;
use swarm_model::{Head, Source, SpanId, bot};
use swarm_store::{Needle, Seq};

pub use self::ongoing::Growing;
pub(crate) use self::ongoing::OngoingRedaction;
use self::redact::Redactor;
use self::unfinished::Work;
use crate::tombstones::{Tombstone, tombstone, tombstone_of_log};
use crate::{Collector, Error, Result, ballast};

const HEADS_AT_ONCE: usize = 65_536;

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
    /// Replace the text, and keep the spans.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub redact: bool,
    /// Only count.
    pub dry_run: bool,
}

/// The spans that a purge selected, by bot, in a form that any collector can carry out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Order(BTreeMap<String, BTreeSet<Tombstone>>);

impl Order {
    pub fn add(&mut self, other: Self) {
        for (bot, spans) in other.0 {
            self.0.entry(bot).or_default().extend(spans);
        }
    }

    fn names(&self, span: &Head<&str>) -> bool {
        self.0.get(span.bot).is_some_and(|spans| spans.contains(&tombstone(span)))
    }
}

impl Purge {
    /// The text to replace, if this is a redaction.
    pub fn text_to_redact(&self) -> Option<&str> {
        self.text.as_deref().filter(|_| self.redact)
    }
}

impl Collector {
    /// Returns how many spans were deleted or redacted, or would be.
    pub fn purge(&self, purge: &Purge) -> Result<usize> {
        ballast::release_if_needed(self.index.store().folder())?;
        let (order, spans) = self.order(purge)?;
        // Even for no spans, since an earlier try may have ended before it had cleaned the index.
        match purge.text_to_redact() {
            _ if purge.dry_run => {}
            Some(text) => self.redact(&order, text, &Growing::default())?,
            None => self.carry_out(&order)?,
        }
        if !purge.dry_run {
            self.purge_heartbeats(purge)?;
        }
        Ok(spans)
    }

    /// Forgets those that hold the purged text, or that of a bot which is purged whole.
    fn purge_heartbeats(&self, purge: &Purge) -> Result<()> {
        let needle = purge.text.as_deref().map(needle).transpose()?;
        let is_whole_bot = *purge == Purge { bot: purge.bot.clone(), ..Purge::default() };
        let is_selected = |LastHeartbeat { heartbeat, .. }: &LastHeartbeat| {
            let is_theirs = purge.bot.as_ref().map(|name| bot::is_same(name, &heartbeat.bot));
            let mut texts = heartbeat.routines.iter().map(|run| &run.name).chain([&heartbeat.bot]);
            match &needle {
                Some(needle) => is_theirs != Some(false) && texts.any(|text| needle.is_in(text)),
                None => is_whole_bot && is_theirs == Some(true),
            }
        };
        let store = self.index.store();
        store.heartbeats().forget(is_selected).map_err(Error::at(store.folder()))
    }

    /// What a purge would delete, and how many spans that is. A dry run only counts.
    pub fn order(&self, purge: &Purge) -> Result<(Order, usize)> {
        let view = self.index.view()?;
        let (seqs, spans) = purge.select(&view)?;
        let mut order = Order::default();
        for seqs in seqs.chunks(HEADS_AT_ONCE).filter(|_| !purge.dry_run) {
            for (_, head) in view.snapshot().heads(seqs)?.iter() {
                order.0.entry(head.bot.to_owned()).or_default().insert(tombstone(&head));
            }
        }
        Ok((order, spans))
    }

    /// Deletes those of an order's spans that are here, and refuses them all from now on.
    pub fn carry_out(&self, order: &Order) -> Result<()> {
        self.noting(&Work::Delete, || {
            // First, so that no copy can arrive after the search.
            let purged = order.0.values().flatten().copied();
            self.intake.edit_tombstones(|all| all.deleted.add(purged))?;
            self.erase(&self.holdings(order)?)
        })
    }

    /// Replaces some text in those of an order's spans that are here, and in later spans of what is
    /// growing here or `elsewhere`. One trace may be sent to several collectors.
    pub fn redact(&self, order: &Order, text: &str, elsewhere: &Growing) -> Result<()> {
        // A text that cannot be searched for must not be left as work to finish.
        needle(text)?;
        let work =
            Work::Redact { order: order.clone(), text: text.into(), elsewhere: elsewhere.clone() };
        self.noting(&work, || self.replace_text(order, text, elsewhere))
    }

    fn replace_text(&self, order: &Order, text: &str, elsewhere: &Growing) -> Result<()> {
        let (needle, store) = (needle(text)?, self.index.store());
        let growing = self.growing(order)?.with(elsewhere);
        let ongoing = OngoingRedaction::new(text, &self.intake.key.text, growing);
        if let Some(ongoing) = &ongoing {
            self.intake.edit_tombstones(|all| all.ongoing.add(ongoing))?;
        }
        // A resend would bring the text back. Yet a span that is still open must be let end, and
        // one of a transcript's running turn be revised.
        let may_change = |span: &Head<&str>| {
            span.is_open()
                || span.revision.is_some() && ongoing.as_ref().is_some_and(|it| it.applies_to(span))
        };
        let is_final = |span: &Head<&str>| span.source == Source::Log || !may_change(span);
        let ended = self.records_where(|span| order.names(span) && is_final(span))?;
        for seqs in ended.chunks(HEADS_AT_ONCE) {
            let heads = store.snapshot().heads(seqs)?;
            let tombstones = heads.iter().zip(heads.sent_ids()).map(|((_, head), ids)| {
                if head.source == Source::Log { tombstone_of_log(ids) } else { tombstone(&head) }
            });
            self.intake.edit_tombstones(|all| all.redacted.add(tombstones))?;
        }
        let redact = |request: &mut _| Redactor(&|_| Some(&needle)).request(request, |_| true);
        store.redact(&self.holdings(order)?, &redact)?;
        Ok(self.index.vacuum()?)
    }

    /// The records of an order's spans that are here, in order.
    pub fn holdings(&self, order: &Order) -> Result<Vec<Seq>> {
        if order.0.is_empty() { Ok(Vec::new()) } else { self.records_where(|it| order.names(it)) }
    }

    /// Deletes again the purged spans that recovery has brought back from an old file.
    pub fn vet_restored_records(&self) -> Result<()> {
        let store = self.index.store();
        if !store.has_restored_records() {
            return Ok(());
        }
        let purged = self.purged_records()?;
        if !purged.is_empty() {
            self.erase(&purged)?;
        }
        Ok(store.note_restored_records_vetted()?)
    }

    /// The records that are stored although their spans were purged.
    fn purged_records(&self) -> Result<Vec<Seq>> {
        let deleted = self.intake.tombstones.read().deleted.clone();
        self.records_where(|span| deleted.covers(tombstone(span)))
    }

    fn erase(&self, seqs: &[Seq]) -> Result<()> {
        self.index.remove(seqs)?;
        Ok(self.index.vacuum()?)
    }

    fn records_where(&self, test: impl Fn(&Head<&str>) -> bool) -> Result<Vec<Seq>> {
        let mut found = Vec::new();
        for part in self.index.store().snapshot().parts() {
            found.extend(part.matching(|rows, row| test(&rows.head(row)))?);
        }
        Ok(found)
    }
}

fn needle(text: &str) -> Result<Needle> {
    Needle::new(text)
        .and_then(Needle::for_purge)
        .map_err(|_| Error::BadInput("the text is too long to search for".into()))
}
