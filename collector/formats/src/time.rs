//! Times, as nanoseconds since 1970.

use chrono::{DateTime, NaiveDateTime};

/// Reads ISO 8601. A time without a zone is taken as UTC.
pub(crate) fn from_text(text: &str) -> Option<u64> {
    let text = text.trim().replacen(' ', "T", 1);
    let zoned = DateTime::parse_from_str(&text, "%Y-%m-%dT%H:%M:%S%.f%#z").map(|t| t.to_utc());
    let time = zoned.or_else(|_| text.parse::<NaiveDateTime>().map(|time| time.and_utc())).ok()?;
    u64::try_from(time.timestamp_nanos_opt()?).ok().filter(|&nanos| nanos > 0)
}

pub(crate) fn from_micros(micros: u64) -> Option<u64> {
    micros.checked_mul(1000).filter(|&nanos| nanos > 0 && i64::try_from(nanos).is_ok())
}

/// Rounds to the microsecond, which is all that a float holds at today's dates.
pub(crate) fn from_seconds(seconds: f64) -> Option<u64> {
    from_micros((seconds * 1e6).round() as u64)
}
