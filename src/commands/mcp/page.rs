//! Cuts an answer into pages that fit a model's context.

use swarm_model::text::clip;
use swarm_server::Download;

use crate::failure;

/// About 10,000 tokens.
const PAGE_BYTES: usize = 40_000;
const NOTHING: &str = "(none)";

/// A tool's text, or an error that the agent can act on.
pub type Answer = Result<String, String>;

pub fn answer(page: anyhow::Result<String>) -> Answer {
    page.map_err(|error| {
        clip(&failure::with_hints(&failure::problem(&error)), PAGE_BYTES).to_owned()
    })
}

/// The page of a text that starts at `offset`.
pub fn of_text(whole: &str, offset: usize) -> String {
    let start = whole.floor_char_boundary(offset);
    cut(&whole[start..], start)
}

/// The same of a result, of which no more is fetched or kept than the page needs.
pub async fn of_download(mut result: Download, offset: usize) -> anyhow::Result<String> {
    let (mut to_skip, mut rest) = (offset, Vec::new());
    while rest.len() <= 2 * PAGE_BYTES
        && let Some(piece) = result.next().await?
    {
        let skipped = to_skip.min(piece.len());
        to_skip -= skipped;
        rest.extend_from_slice(&piece[skipped..]);
    }
    Ok(cut(&String::from_utf8_lossy(&rest), offset))
}

/// `rest` is the answer from `start` on. The page ends with a line's end where it can.
fn cut(rest: &str, start: usize) -> String {
    let page = clip(rest, PAGE_BYTES);
    if page.len() == rest.len() {
        return if page.is_empty() { NOTHING } else { page.trim_end_matches('\n') }.to_owned();
    }
    let page = page.rfind('\n').map_or(page, |end| &page[..=end]);
    format!("{page}\n[cut here: ask for less, or again with offset={}]", start + page.len())
}
