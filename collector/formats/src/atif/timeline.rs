//! Times for steps, which have at most an instant each and often not that.

use super::step::{Interval, Step};

const GAP_NANOS: u64 = 1_000_000;

/// When something ran, and whether that was measured or is made up.
#[derive(Clone, Copy)]
pub struct Timing {
    pub interval: Interval,
    pub is_measured: bool,
}

impl Timing {
    pub fn measured_or(measured: Option<Interval>, estimate: Interval) -> Self {
        Self { interval: measured.unwrap_or(estimate), is_measured: measured.is_some() }
    }
}

/// An instant for each step. An undated one comes a millisecond after the one before it.
pub fn instants<'a>(steps: impl Iterator<Item = &'a Step> + Clone, undated_start: u64) -> Vec<u64> {
    let stated = |step: &Step| step.time.or(step.scope.measured.map(|(_, end)| end));
    let first_dated =
        (0..).zip(steps.clone()).find_map(|(index, step)| Some((index, stated(step)?)));
    let mut next = first_dated.map_or(undated_start, |(index, time): (u64, _)| {
        time.saturating_sub(index * GAP_NANOS).max(1)
    });
    steps
        .map(|step| {
            let instant = stated(step).unwrap_or(next);
            next = instant.saturating_add(GAP_NANOS);
            instant
        })
        .collect()
}
