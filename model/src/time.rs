//! Instants and durations, in nanoseconds. Instants count from the Unix epoch.

mod parse;

use chrono::{DateTime, Local, SecondsFormat};

pub use self::parse::{ParseError, parse_duration, parse_instant, parse_period};

pub type Nanos = i64;

pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000 * MILLISECOND;
pub const MINUTE: Nanos = 60 * SECOND;
pub const HOUR: Nanos = 60 * MINUTE;
pub const DAY: Nanos = 24 * HOUR;

/// The latest instant that a span may carry, in 2200. Sums of instants and margins cannot overflow.
pub const LATEST: Nanos = 230 * 365 * DAY;

/// The wall clock. Code that reasons about time is given its result, and never calls it.
pub fn now() -> Nanos {
    chrono::Utc::now().timestamp_nanos_opt().unwrap_or(LATEST)
}

pub fn as_millis(duration: Nanos) -> f64 {
    duration as f64 / MILLISECOND as f64
}

/// An instant as RFC 3339 text, to the second.
pub fn instant(time: Nanos) -> String {
    DateTime::from_timestamp_nanos(time).to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// The same in this machine's zone, which [`parse_instant`] takes a time with no zone to be in.
pub fn local_instant(time: Nanos) -> String {
    let local = DateTime::from_timestamp_nanos(time).with_timezone(&Local);
    local.to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// A duration as a person would say it.
pub fn duration(length: Nanos) -> String {
    match length.abs() {
        size if size < 100 * MILLISECOND => format!("{:.0} ms", as_millis(length)),
        size if size < 2 * MINUTE => format!("{:.1} s", length as f64 / SECOND as f64),
        size if size < 2 * HOUR => format!("{} min", length / MINUTE),
        size if size < 2 * DAY => format!("{} h", length / HOUR),
        _ => format!("{} days", length / DAY),
    }
}
