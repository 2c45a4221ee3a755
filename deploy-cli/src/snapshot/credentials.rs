//! Keeps credentials out of a snapshot, by a file's name and by what it holds.

use std::path::Path;

use swarm_collector::{SecretFinder, Secrets};

const REMOVED: &str = "[secret-removed]";
const NAME_STARTS: [&str; 7] =
    [".env", ".git-credentials", ".netrc", "auth.json", "auth-profiles", "id_ed25519", "id_rsa"];
const NAME_ENDS: [&str; 6] = [".env", ".key", ".p12", ".pem", "credentials", "credentials.json"];

pub(super) fn is_credential_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    NAME_STARTS.iter().any(|start| name.starts_with(start))
        || NAME_ENDS.iter().any(|end| name.ends_with(end))
}

pub(super) struct Scrubber(SecretFinder);

impl Scrubber {
    pub fn new(secrets: Secrets) -> Self {
        Self(SecretFinder::new(secrets))
    }

    /// `content` without its secrets, if it has any.
    pub fn scrubbed(&self, content: &[u8]) -> Option<Vec<u8>> {
        self.0.replaced(content, |_| REMOVED.into())
    }
}
