//! Reads the times that people type, for every command, page and tool.

use std::ops::Range;

use chrono::{
    DateTime, Days, FixedOffset, Local, MappedLocalTime, NaiveDateTime, NaiveTime, TimeZone,
};

use super::{LATEST, Nanos, now};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("write a time such as 2h, 09:14, 2027-01-31 or 2027-01-31T09:00:00Z")]
    Instant,
    #[error("the clocks skipped that time here; give it a zone")]
    Skipped,
    #[error("write a duration such as 12h or 7d")]
    Duration,
    #[error("write a period such as 14d..7d")]
    Period,
}

/// Reads how long ago, a time of day, a date, or a date with a time.
///
/// What has no zone is in this machine's. A time of day is the latest such that has passed.
pub fn parse_instant(text: &str) -> Result<Nanos, ParseError> {
    instant_seen_from(text.trim(), now(), &Local)
}

pub fn parse_duration(text: &str) -> Result<Nanos, ParseError> {
    let length = humantime::parse_duration(text).map_err(|_| ParseError::Duration)?;
    Ok(length.as_nanos().try_into().unwrap_or(Nanos::MAX))
}

/// Reads `FROM..TO`. Without an end, it lasts until now.
pub fn parse_period(text: &str) -> Result<Range<Nanos>, ParseError> {
    let (from, to) = text.split_once("..").ok_or(ParseError::Period)?;
    let bound = |text: &str, otherwise| match text.trim() {
        "" => Ok(otherwise),
        text => parse_instant(text),
    };
    Ok(bound(from, 0)?..bound(to, now())?)
}

fn instant_seen_from(text: &str, now: Nanos, zone: &impl TimeZone) -> Result<Nanos, ParseError> {
    if let Ok(length) = parse_duration(text) {
        return Ok((now - length).max(0));
    }
    let time = match with_zone(text) {
        Some(time) => time.to_utc(),
        None => {
            let clock = zone.timestamp_nanos(now).naive_local();
            let local = without_zone(text, clock).ok_or(ParseError::Instant)?;
            match zone.from_local_datetime(&local) {
                MappedLocalTime::Single(time) => time.to_utc(),
                // The machine's zone gives the two in order of offset, and not of time.
                MappedLocalTime::Ambiguous(one, other) => one.min(other).to_utc(),
                MappedLocalTime::None => return Err(ParseError::Skipped),
            }
        }
    };
    let nearest_limit = if time.timestamp() < 0 { 0 } else { LATEST };
    Ok(time.timestamp_nanos_opt().unwrap_or(nearest_limit).clamp(0, LATEST))
}

fn with_zone(text: &str) -> Option<DateTime<FixedOffset>> {
    text.parse().or_else(|_| DateTime::parse_from_str(text, "%Y-%m-%dT%H:%M%#z")).ok()
}

/// `clock` is the date and the time now, in the same zone as the result.
fn without_zone(text: &str, clock: NaiveDateTime) -> Option<NaiveDateTime> {
    if let Ok(time) = text.parse::<NaiveTime>() {
        let today = clock.date().and_time(time);
        return Some(if today > clock { today - Days::new(1) } else { today });
    }
    let text = text.replace([' ', 't'], "T");
    ["", ":00", "T00:00:00"].into_iter().find_map(|rest| format!("{text}{rest}").parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{SECOND, instant};

    /// At 17:00 on 2027-01-15 in Tokyo.
    fn read(text: &str) -> Result<Nanos, ParseError> {
        instant_seen_from(text, 1_800_000_000 * SECOND, &FixedOffset::east_opt(9 * 3600).unwrap())
    }

    #[test]
    fn a_time_with_no_zone_is_local() {
        for (typed, meant) in [
            ("2h", "2027-01-15T06:00:00Z"),
            ("09:14", "2027-01-15T00:14:00Z"),
            ("18:00:30", "2027-01-14T09:00:30Z"),
            ("2027-01-10", "2027-01-09T15:00:00Z"),
            ("2027-01-10 09:14", "2027-01-10T00:14:00Z"),
            ("2027-01-10T09:14:05.5", "2027-01-10T00:14:05Z"),
            ("2027-01-10T09:14Z", "2027-01-10T09:14:00Z"),
            ("2027-01-10T09:14:00+01:00", "2027-01-10T08:14:00Z"),
            ("2027-01-10 09:14:00 +01:00", "2027-01-10T08:14:00Z"),
        ] {
            assert_eq!(read(typed).map(instant), Ok(meant.into()), "{typed}");
        }
    }

    #[test]
    fn a_far_time_is_the_nearest_that_a_span_can_have_and_nonsense_is_refused() {
        assert_eq!(["9999y", "0001-01-01", "9999-01-01"].map(read), [Ok(0), Ok(0), Ok(LATEST)]);
        for typed in ["", "soon", "25:00", "2027-02-30"] {
            assert_eq!(read(typed), Err(ParseError::Instant), "{typed}");
        }
    }
}
