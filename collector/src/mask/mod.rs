//! Replaces each secret by a keyed hash of it.
//!
//! One secret always gets one mask, so handoffs still link and its holders can be found. Without
//! the deployment's key, a mask cannot even be used to test a guess.
//!
//! A fast pass finds [`anchors`]. One that is part of a secret's name ([`names`]) leads to the value
//! that goes with it ([`assignments`]); any other is tried against a pattern ([`shapes`], listed in
//! [`kinds`]). Either way, what is found must not look like code or a placeholder ([`values`]).
//! [`tables`], [`kubernetes`] and [`variables`] find the values that have no telling name beside them,
//! and [`structures`] those whose name is another value of an array or a map.

mod anchors;
mod assignments;
mod cursor;
mod extent;
mod finder;
mod kinds;
mod kubernetes;
mod names;
mod request;
mod scanned;
mod search;
mod shapes;
mod sieve;
mod strings;
mod structures;
mod survey;
mod tables;
#[cfg(test)]
mod tests;
mod values;
mod variables;
mod words;

use hmac::{Hmac, Mac};
use sha2::Sha256;
use swarm_model::text::MASK_PREFIX;
use swarm_store::Batch;

pub use self::finder::{SecretFinder, Secrets, without_secrets};
use self::request::RequestMasker;

pub(crate) struct Masker {
    key: Hmac<Sha256>,
    finder: SecretFinder,
}

impl Masker {
    pub fn new(key: &str, secrets: Secrets) -> Self {
        let key = Hmac::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length");
        Self { key, finder: SecretFinder::new(secrets) }
    }

    /// What masks an encoded request once it is decoded. Nothing, if it holds no secret.
    pub fn for_request<'a>(&'a self, batch: &'a Batch) -> Option<RequestMasker<'a>> {
        Some(RequestMasker { masker: self, survey: self.finder.survey(batch)? })
    }

    pub fn mask_text(&self, text: &mut String) {
        if let Some(masked) = self.finder.replaced(text.as_bytes(), |secret| self.mask(secret)) {
            *text = String::from_utf8_lossy(&masked).into_owned();
        }
    }

    /// Escapes and line ends do not count, so a secret has one mask at any depth of JSON.
    fn mask(&self, secret: &[u8]) -> String {
        let mut plain = cursor::unescaped(secret);
        plain.retain(|byte| !matches!(byte, b'\\' | b'\n' | b'\r'));
        let hash = self.key.clone().chain_update(plain).finalize().into_bytes();
        format!("{MASK_PREFIX}{}]", hex::encode(&hash[..6]))
    }
}
