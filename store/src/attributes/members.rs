//! Walks through the attributes of a stored body, which may still have its holes.

use std::ops::ControlFlow;

use jiter::Jiter;

use crate::segment::holes;

/// Reads one body after another.
#[derive(Default)]
pub(super) struct Members {
    /// The body with a stand-in for each hole, so that the two have the same positions.
    parsable: Vec<u8>,
}

impl Members {
    /// Visits each attribute's key and value as they are written: the key escaped, and the value as
    /// JSON with its holes. Gives nothing if a hole hides a key or the body's structure.
    pub fn each<'b>(
        &mut self,
        body: &'b str,
        mut visit: impl FnMut(&'b str, &'b str) -> ControlFlow<()>,
    ) -> Option<()> {
        self.parsable.clear();
        self.parsable.extend(body.bytes().map(holes::stand_in));
        let mut parser = Jiter::new(&self.parsable);
        // A body has no spaces, so a key is followed by a quote, a colon and then its value.
        let key_before = |value_start: usize, length: usize| {
            let end = value_start - "\":".len();
            body.get(end - length..end).filter(|key| !holes::are_in(key))
        };

        let mut length = parser.next_object_bytes().ok()?.map(<[u8]>::len);
        loop {
            let Some(of_field) = length else { return Some(()) };
            if key_before(parser.current_index(), of_field)? == "attributes" {
                break;
            }
            parser.next_skip().ok()?;
            length = parser.next_key_bytes().ok()?.map(<[u8]>::len);
        }
        length = parser.next_object_bytes().ok()?.map(<[u8]>::len);
        while let Some(of_key) = length {
            let start = parser.current_index();
            parser.next_skip().ok()?;
            if visit(key_before(start, of_key)?, &body[start..parser.current_index()]).is_break() {
                break;
            }
            length = parser.next_key_bytes().ok()?.map(<[u8]>::len);
        }
        Some(())
    }
}
