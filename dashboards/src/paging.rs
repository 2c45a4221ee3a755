//! Lists that run from the newest row to the oldest, a page at a time.

use maud::{Markup, html};
use swarm_model::time::Nanos;

use crate::parts::href;

const PAGE_LENGTH: usize = 50;

/// How many rows to read for a page that starts `skip` rows in.
pub fn limit(skip: u16) -> usize {
    usize::from(skip) + PAGE_LENGTH + 1
}

pub fn shown<T>(rows: &[T], skip: u16) -> impl Iterator<Item = &T> {
    rows.iter().skip(skip.into()).take(PAGE_LENGTH)
}

/// Leads on to the next page, if there is one. `starts` are those of all the rows that were read.
///
/// Many rows can share an instant, as undated ones do, so the link also counts those already shown.
pub fn older(path: &str, kept: &[(&str, &str)], starts: &[Nanos], skip: u16) -> Markup {
    let Some((next, earlier)) = starts.get(..limit(skip)).and_then(<[_]>::split_last) else {
        return html! {};
    };
    let until = (next + 1).to_string();
    let skip = earlier.iter().filter(|start| *start == next).count().to_string();
    let parameters = [kept, &[("until", &until), ("skip", &skip)]].concat();
    html! { a.more href=(href(path, &parameters)) { "Older" } }
}
