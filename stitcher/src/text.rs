//! A message or a reply.

use bitcode::{Decode, Encode};
use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize};
use swarm_model::text;

/// It is trimmed. An index keeps only an excerpt of it, and the digest of the whole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
#[serde(into = "String")]
pub struct Text {
    pub text: String,
    pub digest: u64,
}

impl Text {
    const EXCERPT_BYTES: usize = 160;

    /// Nothing, for a text that is only white space.
    pub(crate) fn unless_blank(text: String) -> Option<Self> {
        Some(Self::from(text)).filter(|it| !it.text.is_empty())
    }

    /// The first few of the masked secrets in some texts.
    pub(crate) fn masks<'t>(texts: impl Iterator<Item = &'t str>) -> Vec<String> {
        const MAX_MASKS: usize = 5;
        let masks = texts.flat_map(text::masks);
        masks.unique().take(MAX_MASKS).map(str::to_owned).collect()
    }

    pub fn excerpt(&self) -> &str {
        &self.text[..self.text.ceil_char_boundary(Self::EXCERPT_BYTES)]
    }

    pub fn keep_only_excerpt(&mut self) {
        self.text = self.excerpt().to_owned();
    }

    /// Whether this is long enough to be the excerpt of something longer.
    pub fn may_be_excerpt(&self) -> bool {
        self.text.len() >= Self::EXCERPT_BYTES
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self { digest: text::digest(&text), text: text.trim().to_owned() }
    }
}

/// Nothing is trimmed, since an excerpt is known by its length.
impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        String::deserialize(source).map(|text| Self { digest: text::digest(&text), text })
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        text.text
    }
}
