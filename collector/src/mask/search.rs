//! Takes a closer look at anchors.

use std::ops::Range;

use super::anchors::{self, Anchor, Kind};
use super::assignments::Assignment;
use super::kinds::SHAPES;
use super::names::{Meaning, STEMS};
use super::shapes;
use super::strings::Strings;

/// The secrets in one string. They may overlap.
pub(super) fn secrets_in(text: &[u8]) -> Vec<Range<usize>> {
    secrets_at(text, anchors_in(text))
}

/// What the key of an attribute says about its value.
pub(super) fn meaning_of_key(key: &[u8]) -> Option<Meaning> {
    let name_at = |anchor: Anchor| match anchor.kind {
        Kind::Name { stem } => STEMS[usize::from(stem)].name_at(key, anchor.start),
        Kind::Shape { .. } => None,
    };
    let names = anchors_in(key).into_iter().filter_map(name_at);
    names.filter(|name| name.bytes.end == key.len()).map(|name| name.meaning).max()
}

fn anchors_in(text: &[u8]) -> Vec<Anchor> {
    let mut found = Vec::new();
    anchors::find(text, 0..text.len(), &mut found);
    found.sort_unstable();
    found
}

/// The secrets at some anchors of one string, which are in order.
pub(super) fn secrets_at(
    text: &[u8],
    anchors: impl IntoIterator<Item = Anchor>,
) -> Vec<Range<usize>> {
    let mut secrets = Vec::new();
    // Nothing is tried again inside what it last read, so the time stays linear.
    let (mut names_reached, mut shapes_reached) = (0, [0; SHAPES.len()]);
    for Anchor { start, kind } in anchors {
        match kind {
            Kind::Name { stem } if start >= names_reached => {
                if let Some(name) = STEMS[usize::from(stem)].name_at(text, start) {
                    names_reached = Assignment::find(text, name, &mut secrets);
                }
            }
            Kind::Shape { shape, length } if start >= shapes_reached[usize::from(shape)] => {
                let anchor = start..start + usize::from(length);
                if let Some((end, secret)) = shapes::try_at(text, anchor, shape.into()) {
                    shapes_reached[usize::from(shape)] = end;
                    secrets.extend(secret);
                }
            }
            _ => {}
        }
    }
    secrets
}

/// Judges the anchors of an encoded request, each within its own string, as masking would.
pub(super) fn is_any_secret_at(request: &[u8], mut anchors: &[Anchor]) -> bool {
    let mut strings = Strings::new(request);
    while let Some(string) = anchors.first().and_then(|anchor| strings.next_past(anchor.start)) {
        let (bytes, text) = (&string.bytes, &request[string.bytes.clone()]);
        let here;
        (here, anchors) = anchors.split_at(anchors.partition_point(|it| it.start < bytes.end));
        let inside = here.iter().filter(|it| it.start >= bytes.start && it.end() <= bytes.end);
        let inside = inside.map(|anchor| Anchor { start: anchor.start - bytes.start, ..*anchor });
        if string.is_key && meaning_of_key(text).is_some() || !secrets_at(text, inside).is_empty() {
            return true;
        }
    }
    false
}
