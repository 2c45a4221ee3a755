//! What was odd about an input.

use std::fmt::Display;

const MAX_NOTES: usize = 32;
const MAX_NOTE_CHARS: usize = 300;

/// A short list of remarks, in which a repeat only raises a count.
#[derive(Default)]
pub(crate) struct Notes {
    counted: Vec<(String, u64)>,
    left_out: u64,
}

impl Notes {
    pub fn add(&mut self, note: impl Display) {
        let note = shortened(note);
        if let Some((_, count)) = self.counted.iter_mut().find(|(known, _)| *known == note) {
            *count += 1;
        } else if self.counted.len() < MAX_NOTES {
            self.counted.push((note, 1));
        } else {
            self.left_out += 1;
        }
    }

    pub fn into_lines(self) -> Vec<String> {
        let rest = (self.left_out > 0).then(|| format!("and {} more", self.left_out));
        let lines = self.counted.into_iter().map(|(note, count)| match count {
            1 => note,
            _ => format!("{note} ({count} times)"),
        });
        lines.chain(rest).collect()
    }
}

/// Cuts a message that may quote a value of any size.
pub(crate) fn shortened(message: impl Display) -> String {
    let mut text = message.to_string();
    if let Some((end, _)) = text.char_indices().nth(MAX_NOTE_CHARS) {
        text.replace_range(end.., "…");
    }
    text
}
