//! What is on disk, in each format that was ever released.
//!
//! The structs in these modules are frozen. To change what is stored, add a module for a new format
//! and convert the older ones to the working types, which are free to change.

pub(crate) mod v1;
pub(crate) mod v2;

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Error, Manifest, Result};

/// The format that this version writes.
pub(crate) const CURRENT: u32 = 2;

/// Reads a manifest of any format. `path` is where it was found.
pub(crate) fn parse_manifest(json: &[u8], path: &Path) -> Result<Manifest> {
    match version_of(json, path)? {
        ..=1 => parse::<v1::Manifest>(json, path).map(Into::into),
        _ => parse::<v2::Manifest>(json, path).map(Into::into),
    }
}

/// Reads what a segment's file says about itself. Those of format 1 say nothing.
pub(crate) fn parse_footer(json: &[u8], path: &Path) -> Result<v2::Footer> {
    version_of(json, path)?;
    parse(json, path)
}

/// Refuses a format that is newer than this version knows.
fn version_of(json: &[u8], path: &Path) -> Result<u32> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }

    match parse(json, path)? {
        Versioned { format: format @ ..=CURRENT } => Ok(format),
        Versioned { format } => Err(Error::Newer { path: path.to_owned(), format }),
    }
}

fn parse<T: DeserializeOwned>(json: &[u8], path: &Path) -> Result<T> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    serde_json::from_slice(json).map_err(|cause| Error::Unreadable { path: path.to_owned(), cause })
}
