//! Takes a closer look at anchors.

use std::ops::Range;

use foldhash::HashSet;
use opentelemetry_proto::tonic::common::v1::{ArrayValue, KeyValue};
use prost::Message;

use super::anchors::{self, Anchor, Kind};
use super::assignments::Assignment;
use super::kinds::SHAPES;
use super::names::{Meaning, Name, STEMS};
use super::shapes::{self, Match};
use super::strings::{Role, Strings};
use super::structures::{is_flag, meaning_as_name, meaning_of_member, secrets_in_items};
use super::{kubernetes, tables, variables};

/// The secrets in one string. They may overlap.
pub(super) fn secrets_in(text: &[u8]) -> Vec<Range<usize>> {
    secrets_at(text, anchors_in(text))
}

/// What the key of an attribute says about its value.
pub(super) fn meaning_of_key(key: &[u8]) -> Option<Meaning> {
    let name_at = |anchor: Anchor| match anchor.kind {
        Kind::Name { stem } => STEMS[usize::from(stem)].name_at(key, anchor.start),
        Kind::Shape { .. } | Kind::Equals | Kind::Flag => None,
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
    let mut search = Search {
        text,
        secrets: Vec::new(),
        names_reached: 0,
        shapes_reached: [0; SHAPES.len()],
        table_rows: 0..0,
    };
    anchors.into_iter().for_each(|anchor| search.look_at(anchor));
    search.secrets
}

/// Nothing is tried again inside what it last read, so the time stays linear.
struct Search<'t> {
    text: &'t [u8],
    secrets: Vec<Range<usize>>,
    names_reached: usize,
    shapes_reached: [usize; SHAPES.len()],
    table_rows: Range<usize>,
}

impl Search<'_> {
    fn look_at(&mut self, anchor: Anchor) {
        let (text, start) = (self.text, anchor.start);
        match anchor.kind {
            Kind::Name { stem } if start >= self.names_reached => {
                if let Some(name) = STEMS[usize::from(stem)].name_at(text, start) {
                    self.follow_name(name);
                }
            }
            Kind::Shape { shape, .. } if start >= self.shapes_reached[usize::from(shape)] => {
                self.try_shape(shape.into(), start..anchor.end());
            }
            Kind::Equals => self.secrets.extend(variables::key_after(text, start)),
            _ => {}
        }
    }

    fn follow_name(&mut self, name: Name) {
        if !self.table_rows.contains(&name.bytes.start)
            && let Some(rows) = tables::find(self.text, &name, &mut self.secrets)
        {
            self.table_rows = rows;
        }
        self.names_reached = Assignment::find(self.text, name, &mut self.secrets);
    }

    fn try_shape(&mut self, shape: usize, anchor: Range<usize>) {
        let Some((mut end, found)) = shapes::try_at(self.text, anchor, shape) else { return };
        match found {
            Some(Match::Secret(secret)) => self.secrets.push(secret),
            Some(Match::Name(name)) if end >= self.names_reached => self.follow_name(name),
            Some(Match::KubernetesKind) => {
                end = kubernetes::find(self.text, end, &mut self.secrets)
            }
            _ => {}
        }
        self.shapes_reached[shape] = end;
    }
}

/// Judges the anchors of an encoded request, each within its own string, as masking would.
pub(super) fn is_any_secret_at(request: &[u8], mut anchors: &[Anchor]) -> bool {
    let (mut strings, mut arrays_judged) = (Strings::new(request), HashSet::default());
    while let Some(string) = anchors.first().and_then(|anchor| strings.next_past(anchor.start)) {
        let (bytes, text) = (&string.bytes, &request[string.bytes.clone()]);
        let here;
        (here, anchors) = anchors.split_at(anchors.partition_point(|it| it.start < bytes.end));
        let inside = here.iter().filter(|it| it.start >= bytes.start && it.end() <= bytes.end);
        let inside = inside.map(|anchor| Anchor { start: anchor.start - bytes.start, ..*anchor });
        let points_to_secret = match string.role {
            Role::Key => meaning_of_key(text).is_some(),
            Role::Value(member) if meaning_as_name(text).is_some() => {
                KeyValue::decode(&request[member]).is_ok_and(|it| meaning_of_member(&it).is_some())
            }
            // A process's arguments come with each of its requests, so a flag alone is not enough.
            Role::Item(array) if is_flag(text) || meaning_as_name(text).is_some() => {
                arrays_judged.insert(array.start)
                    && ArrayValue::decode(&request[array]).is_ok_and(|array| {
                        secrets_in_items(&array.values).iter().any(|found| !found.is_empty())
                    })
            }
            _ => false,
        };
        if points_to_secret || !secrets_at(text, inside).is_empty() {
            return true;
        }
    }
    false
}
