//! The time that a list covers.

use std::ops::Range;

use swarm_model::error::Problem;
use swarm_model::time::{LATEST, Nanos, local_instant};

/// The period between two instants, either of which may be left open.
///
/// One that runs backwards is refused, since its empty answer would pass for good news.
pub fn period(since: Option<Nanos>, until: Option<Nanos>) -> Result<Range<Nanos>, Problem> {
    match since.zip(until) {
        Some((since, until)) if until <= since => {
            let [since, until] = [since, until].map(local_instant);
            Err(Problem::input("a period must end after it starts")
                .hint(format!("this one is since {since}, until {until}")))
        }
        _ => Ok(since.unwrap_or(0)..until.unwrap_or(LATEST + 1)),
    }
}
