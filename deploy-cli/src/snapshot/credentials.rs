//! Keeps credentials out of a snapshot, by a file's name and by what it holds.

use std::borrow::Cow;
use std::path::Path;

use itertools::Itertools;
use regex::bytes::{Captures, Regex};

const REMOVED: &[u8] = b"[secret-removed]";
/// Anything shorter would match ordinary text.
const MIN_KNOWN_BYTES: usize = 8;
const NAME_STARTS: [&str; 7] =
    [".env", ".git-credentials", ".netrc", "auth.json", "auth-profiles", "id_ed25519", "id_rsa"];
const NAME_ENDS: [&str; 6] = [".env", ".key", ".p12", ".pem", "credentials", "credentials.json"];

/// A group is what leads up to the secret, and is kept. No match holds a quote or half an escape,
/// so JSON stays valid.
const SHAPES: [&str; 7] = [
    r"(?:nvapi-|github_pat_|gh[pousr]_|xox[abeprs]-|xapp-|glpat-|lsv2_|gsk_|AIza)[\w-]{20,}",
    r"(\W|\\n|^)(?:sk-[\w-]{20,}|hf_[A-Za-z0-9]{30,}|A[KS]IA[A-Z0-9]{16})",
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}|swarm_[0-9a-f]{64}",
    r"(PRIVATE KEY-----)(?:[A-Za-z0-9+/=\r\n]|\\+[nr/]){32,}",
    r"(Bearer )[\w.~+/-]{20,}=*",
    r#"(://[\w.%-]*:)[\w.%~!*+-]+@"#,
    r#"((?:PASSWORD|SECRET|_KEY|TOKEN)=\\*["']?|(?i:password|secret|api_?key|_token)\\*": ?\\*")[\w+/!@#%^*~-][\w.+/=!@#%^*~-]{7,}"#,
];

pub(super) fn is_named_as_one(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    NAME_STARTS.iter().any(|start| name.starts_with(start))
        || NAME_ENDS.iter().any(|end| name.ends_with(end))
}

pub(super) struct Scrubber([Option<Regex>; 2]);

impl Scrubber {
    pub fn new(known: &[String]) -> Result<Self, regex::Error> {
        let known = known.iter().filter(|key| key.len() >= MIN_KNOWN_BYTES);
        let known = known.map(|key| regex::escape(key)).join("|");
        let known = (!known.is_empty()).then(|| Regex::new(&known)).transpose()?;
        // Known keys go first, since a shape may match only part of one.
        Ok(Self([known, Some(Regex::new(&format!("(?-u){}", SHAPES.join("|")))?)]))
    }

    /// `content` without its secrets, if it has any.
    pub fn scrubbed(&self, content: &[u8]) -> Option<Vec<u8>> {
        let replacement = |found: &Captures| {
            let lead = found.iter().skip(1).flatten().next();
            [lead.map_or(&[][..], |lead| lead.as_bytes()), REMOVED].concat()
        };
        self.0.iter().flatten().fold(None, |scrubbed: Option<Vec<u8>>, pattern| {
            match pattern.replace_all(scrubbed.as_deref().unwrap_or(content), replacement) {
                Cow::Owned(changed) => Some(changed),
                Cow::Borrowed(_) => scrubbed,
            }
        })
    }
}
