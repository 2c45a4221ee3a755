//! Finds the log records among the stored spans.

use std::ops::Range;

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use itertools::izip;
use swarm_model::log::SentIds;
use swarm_model::time::{DAY, Nanos};
use swarm_model::{Head, Source, SpanId};

use crate::rows::{self, SCHEMA};
use crate::{Result, Seq, Snapshot};

const HEADS_AT_ONCE: usize = 65_536;

impl Snapshot {
    /// Visits stored log records in order: at least those that were written in a period, and that
    /// name a span for which `is_wanted` holds. It is given nothing for one that names none.
    pub fn each_log(
        &self,
        period: &Range<Nanos>,
        is_wanted: impl Fn(Option<SpanId>) -> bool,
        mut visit: impl FnMut(Seq, Head<&str>, SentIds),
    ) -> Result<()> {
        let mut columns = vec![0];
        for name in ["span_id", "parent_span_id", "source"] {
            columns.push(SCHEMA.index_of(name)?);
        }
        // The record of a call is stored with that call's start.
        let from = period.start.saturating_sub(DAY);
        for part in self.parts().iter().filter(|part| part.may_start_within(from, period.end)) {
            let mut seqs = Vec::new();
            for batch in part.scan(&columns)? {
                let batch = batch?;
                let ids = |name: &str| batch[name].as_primitive::<UInt64Type>().iter();
                let sources = batch["source"].as_string::<i32>();
                let all = izip!(rows::seqs(&batch), sources, ids("span_id"), ids("parent_span_id"));
                // A record that is read as a copy of its span has that span's id.
                let wanted = all.filter(|(_, source, own, parent)| {
                    *source == Some(Source::Log.name())
                        && [own, parent].iter().any(|id| is_wanted(id.map(SpanId)))
                });
                seqs.extend(wanted.map(|(seq, ..)| *seq));
            }
            for seqs in seqs.chunks(HEADS_AT_ONCE) {
                let heads = self.heads(seqs)?;
                for ((seq, head), ids) in heads.iter().zip(heads.sent_ids()) {
                    if is_wanted(ids.2) {
                        visit(seq, head, ids);
                    }
                }
            }
        }
        Ok(())
    }
}
