//! Lists, a page at a time.

use maud::{Markup, html};
use swarm_model::time::Nanos;

use crate::time_range::TimeRange;

const PAGE_LENGTH: usize = 50;

/// How many rows to read for a page that starts `skip` rows in.
pub fn limit(skip: u16) -> usize {
    usize::from(skip) + PAGE_LENGTH + 1
}

pub fn shown<T>(rows: &[T], skip: u16) -> impl Iterator<Item = &T> {
    rows.iter().skip(skip.into()).take(PAGE_LENGTH)
}

/// A list's address, without its page.
pub struct Pages<'p> {
    pub path: &'p str,
    pub times: TimeRange,
    pub kept: &'p [(&'p str, &'p str)],
}

impl Pages<'_> {
    /// Leads on through a list that is newest first. `starts` are those of all the rows that were read.
    ///
    /// Many rows can share an instant, as undated ones do, so the link also counts those already shown.
    pub fn older(&self, starts: &[Nanos], skip: u16) -> Markup {
        let Some((next, earlier)) = starts.get(..limit(skip)).and_then(<[_]>::split_last) else {
            return html! {};
        };
        let before = (next + 1).to_string();
        let skip = earlier.iter().filter(|start| *start == next).count().to_string();
        self.link("Older", &[("before", &before), ("skip", &skip)])
    }

    /// Leads on through a list in any other order.
    pub fn more(&self, rows_read: usize, skip: u16) -> Markup {
        let next = (usize::from(skip) + PAGE_LENGTH).to_string();
        html! { @if rows_read >= limit(skip) { (self.link("More", &[("skip", &next)])) } }
    }

    fn link(&self, label: &str, page: &[(&str, &str)]) -> Markup {
        html! { a.more href=(self.times.href(self.path, &[self.kept, page].concat())) { (label) } }
    }
}
