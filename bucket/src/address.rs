//! Where a shared store is, and how to get in.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use object_store::aws::AmazonS3ConfigKey::{
    AccessKeyId, Endpoint, Region, S3Endpoint, SecretAccessKey, Token,
};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};
use url::Url;

use crate::{Error, Result, profile};

/// With none of these, the library would ask a metadata service that nobody named.
const KEY_SOURCES: [&str; 5] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
];

/// `s3://BUCKET[/PREFIX]` or `file:///FOLDER`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address(Url);

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let is_usable = |url: &Url| match url.scheme() {
            "s3" => url.host_str() == Some(url.authority()) && url.query().is_none(),
            "file" => url.to_file_path().is_ok(),
            _ => false,
        };
        let url = Url::parse(text.trim().trim_end_matches('/')).ok().filter(is_usable);
        url.map(Self).ok_or("write s3://BUCKET/PREFIX or file:///FOLDER")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl Address {
    /// A name that differs for each shared store. Two servers may have buckets of one name.
    pub fn digest(&self) -> String {
        let identity = format!(
            "{self} {}",
            endpoint().filter(|_| self.folder().is_none()).unwrap_or_default()
        );
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(identity.as_bytes()))
    }

    /// The shared folder, unless it is a bucket.
    pub fn folder(&self) -> Option<PathBuf> {
        self.0.to_file_path().ok().filter(|_| self.0.scheme() == "file")
    }

    pub(crate) fn objects(&self) -> Result<Arc<dyn ObjectStore>> {
        let prefix = Path::from_url_path(self.0.path()).map_err(|cause| self.failed(cause))?;
        if self.folder().is_some() {
            return Ok(Arc::new(PrefixStore::new(LocalFileSystem::new(), prefix)));
        }
        let settings = settings();
        if !has_key_in_environment() && settings.get_config_value(&AccessKeyId).is_none() {
            return Err(Error::NoKey(self.clone()));
        }
        let is_web = |url: Url| url.scheme().starts_with("http");
        if endpoint().is_some_and(|url| url.contains(' ') || !url.parse().is_ok_and(is_web)) {
            return Err(self
                .failed(std::io::Error::other("the endpoint must be an http:// or https:// URL")));
        }
        // Few, since a collector soon tries again, and a person is better told than kept waiting.
        let retries = RetryConfig {
            max_retries: 3,
            retry_timeout: Duration::from_secs(10),
            ..Default::default()
        };
        let s3 = settings
            .with_bucket_name(self.0.authority())
            .with_allow_http(endpoint().is_some_and(|url| url.starts_with("http://")))
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "5m")
            .with_retry(retries);
        Ok(Arc::new(PrefixStore::new(s3.build().map_err(|cause| self.failed(cause))?, prefix)))
    }

    pub(crate) fn failed(&self, cause: impl std::error::Error) -> Error {
        let cause = swarm_model::text::root_cause(&cause);
        let tagged =
            |tag| Some(cause.split_once(&format!("<{tag}>"))?.1.split_once('<')?.0.to_owned());
        let cause = tagged("Message").or_else(|| tagged("Code")).unwrap_or_else(|| cause.clone());
        Error::Failed { address: self.clone(), cause }
    }
}

fn has_key_in_environment() -> bool {
    KEY_SOURCES.iter().any(|name| env::var_os(name).is_some_and(|value| !value.is_empty()))
}

/// The environment's, and the profile's where that leaves them open.
fn settings() -> AmazonS3Builder {
    let (mut settings, profile) = (AmazonS3Builder::from_env(), profile::named_by_environment());
    let mut wanted = vec![(Region, "region"), (Endpoint, "endpoint_url")];
    // The parts of a key must all come from one place.
    if !has_key_in_environment() {
        wanted.extend([
            (AccessKeyId, "aws_access_key_id"),
            (SecretAccessKey, "aws_secret_access_key"),
            (Token, "aws_session_token"),
        ]);
    }
    for (key, name) in wanted {
        if let Some(value) = profile.get(name).filter(|_| settings.get_config_value(&key).is_none())
        {
            settings = settings.with_config(key, value);
        }
    }
    settings
}

fn endpoint() -> Option<String> {
    let settings = settings();
    [S3Endpoint, Endpoint].iter().find_map(|key| settings.get_config_value(key))
}
