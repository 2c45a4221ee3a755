//! Takes a closer look at anchors.

use std::ops::Range;

use itertools::Itertools;

use super::anchors::{self, Anchor, Kind};
use super::assignments::Assignment;
use super::cursor::Cursor;
use super::extent::{MAX_GAP, eat_gap, is_quote, paired_value};
use super::kinds::SHAPES;
use super::names::{Meaning, Name, STEMS};
use super::shapes::{self, Check, Match};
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

/// Whether an anchor may lead to secrets at any distance: in a table, a list or an object.
pub(super) fn may_reach_far(text: &[u8], anchor: &Anchor) -> bool {
    match anchor.kind {
        Kind::Name { stem } => STEMS[usize::from(stem)]
            .name_at(text, anchor.start)
            .is_some_and(|name| may_name_list(text, &name) || tables::heads_column(text, &name)),
        Kind::Shape { shape, .. } => {
            matches!(SHAPES[usize::from(shape)].check, Check::KubernetesKind | Check::PasswordName)
        }
        Kind::Equals | Kind::Flag => false,
    }
}

fn may_name_list(text: &[u8], name: &Name) -> bool {
    // A gap, a sign such as `=`, and another gap.
    const MAX_BYTES_BEFORE_LIST: usize = 3 * MAX_GAP;
    let opens_list = |mut cursor: Cursor| {
        cursor
            .eat_while(MAX_BYTES_BEFORE_LIST, |byte| byte != b'[' && !byte.is_ascii_alphanumeric());
        cursor.eat("[")
    };
    let mut after = Cursor { text, at: name.bytes.end };
    after.eat_if(is_quote);
    eat_gap(&mut after);
    // This allows for a type between the two, as in `keys: Keys = [`.
    let is_list_near = text[name.bytes.end..].iter().take(MAX_GAP).contains(&b'[');
    is_list_near || opens_list(after) || paired_value(after).is_some_and(opens_list)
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
