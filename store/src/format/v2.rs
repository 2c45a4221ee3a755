//! Format 2. Each Parquet file describes itself, so that the manifest can be rebuilt, and a body
//! depends on no typed column, so that those can be read again from it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::manifest;

/// The key, in a Parquet file's metadata, of its [`Footer`].
pub(crate) const FOOTER_KEY: &str = "swarm";
/// The key of the file's own CRC-32, in hex. That is taken with [`BLANK_SEAL`] in its place.
pub(crate) const SEAL_KEY: &str = "swarm.checksum";
pub(crate) const SEAL_PREFIX: &str = "crc32:";
pub(crate) const BLANK_SEAL: &str = "00000000";
/// The key of a spans file's [`Filters`], if it has any.
pub(crate) const FILTERS_KEY: &str = "swarm.filters";
/// The key of a JSON list: the attributes that are not in a spans file's column of labels, if it has that.
pub(crate) const UNLABELLED_KEY: &str = "swarm.unlabelled";

/// What both files of a segment say about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Footer {
    pub format: u32,
    pub reading: u32,
    pub id: u64,
    /// The numbers of its records, and of those that were deleted from among them.
    pub seqs: Range<u64>,
    pub rows: u64,
    pub times: (i64, i64),
    pub has_logs: bool,
    pub memory_bytes: usize,
    /// The segments that it was made from. Any record of theirs that it lacks was deleted.
    pub replaces: Vec<u64>,
}

/// Says where a segment's filters of grams are, and what each one covers.
#[derive(Serialize, Deserialize)]
pub(crate) struct Filters {
    /// The bytes of the spans file that hold them all.
    pub place: Range<usize>,
    pub pieces: Vec<FilteredBlock>,
    pub rows: Vec<FilteredBlock>,
}

/// The next `length` pieces or rows, and where their filter lies among the others.
#[derive(Serialize, Deserialize)]
pub(crate) struct FilteredBlock {
    pub length: usize,
    pub filter_start: usize,
    pub filter_end: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    format: u32,
    reading: u32,
    is_rereading: bool,
    has_restored_records: bool,
    epoch: u64,
    purges: u64,
    redactions: u64,
    log_start: u64,
    next_segment_id: u64,
    segments: Vec<Entry>,
    losses: Vec<Loss>,
    mirrored: Vec<MirroredStore>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    id: u64,
    format: u32,
    reading: u32,
    seqs: Range<u64>,
    rows: u64,
    times: (i64, i64),
    has_logs: bool,
    memory_bytes: usize,
    disk_bytes: u64,
    checksums: [u32; 2],
    #[serde(default, skip_serializing_if = "Option::is_none")]
    published: Option<Box<Entry>>,
}

#[derive(Serialize, Deserialize)]
struct Loss {
    seqs: Range<u64>,
    records: u64,
    segment: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct MirroredStore {
    name: String,
    end: u64,
    purges: u64,
    redactions: u64,
}

/// Converts a stored struct to and from the working one of the same name. The fields before the
/// semicolon are copied, and those after it are converted by the function given.
macro_rules! convert {
    ($name:ident: $($field:ident),+ $(; $($nested:ident by $convert:ident),+)?) => {
        convert!($name => manifest::$name: $($field),+ $(; $($nested by $convert),+)?);
        convert!(manifest::$name => $name: $($field),+ $(; $($nested by $convert),+)?);
    };
    ($from:ty => $to:ty: $($field:ident),+ $(; $($nested:ident by $convert:ident),+)?) => {
        impl From<$from> for $to {
            fn from(from: $from) -> Self {
                Self { $($field: from.$field,)+ $($($nested: $convert(from.$nested),)+)? }
            }
        }
    };
}

convert!(Manifest: format, reading, is_rereading, has_restored_records, epoch, purges, redactions,
    log_start, next_segment_id; segments by each, losses by each, mirrored by each);
convert!(Entry: id, format, reading, seqs, rows, times, has_logs, memory_bytes, disk_bytes,
    checksums; published by boxed);
convert!(Loss: seqs, records, segment);
convert!(MirroredStore: name, end, purges, redactions);

fn each<T, U: From<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(U::from).collect()
}

fn boxed<T, U: From<T>>(item: Option<Box<T>>) -> Option<Box<U>> {
    item.map(|item| Box::new(U::from(*item)))
}
