//! The inference key, and what the endpoint makes of it.

use std::path::Path;
use std::time::Duration;

use reqwest::{Client, StatusCode};
use serde::Deserialize;
use swarm_model::text::root_cause;
use url::Url;

use crate::error::{Error, Result};
use crate::files::{self, Readers};

const TIMEOUT: Duration = Duration::from_secs(10);

/// A secret that can go in a header. It has no `Debug` or `Display`, so it cannot be logged.
pub struct Key(String);

/// The endpoint's models, or why it would not list them.
pub type Models = Result<Vec<String>, String>;

impl Key {
    pub fn new(text: &str) -> Result<Self> {
        let key = text.trim_start_matches('\u{feff}').trim();
        let is_word = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
        is_word.then(|| Self(key.into())).ok_or(Error::MalformedKey)
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let text = files::read(path)?.filter(|text| !text.trim().is_empty());
        Self::new(&text.ok_or_else(|| Error::NoKey(path.into()))?)
    }

    /// Saves the key for its owner alone.
    pub fn save(&self, path: &Path) -> Result<()> {
        files::write(path, format!("{}\n", self.0), Readers::Owner)
    }

    pub(crate) fn into_text(self) -> String {
        self.0
    }

    pub(crate) fn appears_in(&self, text: &str) -> bool {
        text.contains(&self.0)
    }

    /// Fails only if the endpoint refuses the key: many good endpoints list no models.
    pub async fn try_on(&self, base_url: &Url) -> Result<Models> {
        #[derive(Deserialize)]
        struct Listing {
            data: Vec<Model>,
        }
        #[derive(Deserialize)]
        struct Model {
            id: String,
        }
        let listing = async {
            let request = Client::builder().timeout(TIMEOUT).build()?.get(models_url(base_url));
            request.bearer_auth(&self.0).send().await?.error_for_status()?.json::<Listing>().await
        };
        let refusals = [Some(StatusCode::UNAUTHORIZED), Some(StatusCode::FORBIDDEN)];
        match listing.await {
            Ok(listing) => Ok(Ok(listing.data.into_iter().map(|model| model.id).collect())),
            Err(error) if refusals.contains(&error.status()) => {
                Err(Error::WrongKey(base_url.clone()))
            }
            Err(error) => Ok(Err(format!("{base_url} lists no models: {}", root_cause(&error)))),
        }
    }
}

pub(crate) fn models_url(base_url: &Url) -> String {
    format!("{}/models", base_url.as_str().trim_end_matches('/'))
}
