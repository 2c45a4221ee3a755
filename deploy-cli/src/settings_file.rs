//! Changes settings in a user's `swarm.env`, and leaves its other lines as they are.

use std::path::Path;

use crate::error::Result;
use crate::files::{self, Readers};

/// Sets each name to its value, in a file that need not exist yet.
pub fn save_settings(file: &Path, settings: &[(String, String)]) -> Result<()> {
    // Replacing a link would cut it off from the file that the user keeps elsewhere.
    let file = file.canonicalize().unwrap_or_else(|_| file.into());
    let text = files::read(&file)?.unwrap_or_default();
    files::write(&file, with_settings(&text, settings), Readers::Owner)
}

fn with_settings(text: &str, settings: &[(String, String)]) -> String {
    let mut lines = Vec::from_iter(text.lines().map(String::from));
    for (name, value) in settings {
        let sets_it = |line: &&mut String| {
            let assignment = line.trim_start().trim_start_matches("export ");
            assignment.split_once('=').is_some_and(|(set, _)| set.trim() == name)
        };
        let new = files::setting_line(name, value);
        match lines.iter_mut().find(sets_it) {
            Some(line) => *line = new,
            None => lines.push(new),
        }
    }
    lines.join("\n") + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_replaced_where_it_stands_or_added_and_comments_stay() {
        let settings = [("A".into(), "it's".into()), ("B".into(), "2".into())];
        let changed = with_settings("# A=0\nexport A = 1\nAB=3", &settings);
        assert_eq!(changed, "# A=0\nA='it'\\''s'\nAB=3\nB='2'\n");
    }
}
