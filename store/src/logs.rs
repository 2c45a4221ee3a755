//! Finds the log records among the stored spans.

use std::ops::Range;

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use foldhash::{HashMap, HashSet};
use itertools::{Itertools, izip};
use swarm_model::log::SentIds;
use swarm_model::time::{DAY, LATEST, Nanos};
use swarm_model::{Head, Source, SpanId};

use crate::rows::{self, SCHEMA};
use crate::{Part, Result, Seq, Snapshot};

const HEADS_AT_ONCE: usize = 65_536;

/// Where a log record is stored, who sent it, and what it names.
pub struct StoredLog {
    pub seq: Seq,
    pub sender: Option<String>,
    pub ids: SentIds,
}

impl Snapshot {
    /// Visits stored log records in order, copies included: at least those that were written in a period.
    pub fn each_log(
        &self,
        period: &Range<Nanos>,
        mut visit: impl FnMut(Seq, Head<&str>, SentIds),
    ) -> Result<()> {
        let mut parts = self.parts().iter().filter(|part| may_have_logs_of(part, period));
        parts.try_for_each(|part| self.each_log_in(part, |_, _| true, &mut visit))
    }

    /// The log records of one part, in order: at least those that were written in a period, and that
    /// name a span for which `is_wanted` holds. It is given nothing for one that names none.
    ///
    /// A record that was sent again is only in the first part that has it. So all of them can be
    /// read, each once, with the memory that one part takes.
    pub fn distinct_logs(
        &self,
        part: usize,
        period: &Range<Nanos>,
        is_wanted: impl Fn(Option<SpanId>) -> bool,
    ) -> Result<Vec<StoredLog>> {
        let (earlier, part) = (&self.parts()[..part], &self.parts()[part]);
        if !may_have_logs_of(part, period) {
            return Ok(Vec::new());
        }
        let identity = |head: &Head<&str>, ids: SentIds| (head.sender.map(str::to_owned), ids.1);
        let (mut found, mut read_ids) = (HashMap::default(), HashSet::default());
        let (mut first, mut last) = (LATEST, 0);
        // A record that is read as a copy of its span has that span's id.
        let may_be_wanted = |own, parent| is_wanted(own) || is_wanted(parent);
        self.each_log_in(part, may_be_wanted, |seq, head, ids| {
            if is_wanted(ids.2) {
                found.entry(identity(&head, ids)).or_insert((seq, ids));
                read_ids.insert(Some(head.span_id));
                first = first.min(head.start_time.unwrap_or(0));
                last = last.max(head.start_time.unwrap_or(LATEST));
            }
        })?;
        // Copies have the same time, so few of the earlier parts can hold one.
        for part in earlier {
            if !found.is_empty() && part.may_start_within(first, last) {
                let may_be_copy = |own, _| read_ids.contains(&own);
                self.each_log_in(part, may_be_copy, |_, head, ids| {
                    found.remove(&identity(&head, ids));
                })?;
            }
        }
        let logs =
            found.into_iter().map(|((sender, _), (seq, ids))| StoredLog { seq, sender, ids });
        Ok(logs.sorted_unstable_by_key(|log| log.seq).collect())
    }

    /// `is_wanted` is given a record's id and its parent's, as they were read.
    fn each_log_in(
        &self,
        part: &Part,
        is_wanted: impl Fn(Option<SpanId>, Option<SpanId>) -> bool,
        mut visit: impl FnMut(Seq, Head<&str>, SentIds),
    ) -> Result<()> {
        let mut columns = vec![0];
        for name in ["span_id", "parent_span_id", "source"] {
            columns.push(SCHEMA.index_of(name)?);
        }
        let mut seqs = Vec::new();
        for batch in part.scan(&columns)? {
            let batch = batch?;
            let ids = |name: &str| batch[name].as_primitive::<UInt64Type>().iter();
            let sources = batch["source"].as_string::<i32>();
            let all = izip!(rows::seqs(&batch), sources, ids("span_id"), ids("parent_span_id"));
            let wanted = all.filter(|(_, source, own, parent)| {
                *source == Some(Source::Log.name())
                    && is_wanted(own.map(SpanId), parent.map(SpanId))
            });
            seqs.extend(wanted.map(|(seq, ..)| *seq));
        }
        for seqs in seqs.chunks(HEADS_AT_ONCE) {
            let heads = self.heads(seqs)?;
            heads.iter().zip(heads.sent_ids()).for_each(|((seq, head), ids)| visit(seq, head, ids));
        }
        Ok(())
    }
}

/// The record of a call is stored with that call's start.
fn may_have_logs_of(part: &Part, period: &Range<Nanos>) -> bool {
    part.may_have_logs() && part.may_start_within(period.start.saturating_sub(DAY), period.end)
}
