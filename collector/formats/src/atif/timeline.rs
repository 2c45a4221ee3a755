//! Times for steps, which have at most an instant each and often not that.

use super::step::{Interval, Step};

const GAP_NANOS: u64 = 1_000_000;
/// The least difference in time that the targets of an export keep.
const TICK_NANOS: u64 = 1_000;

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

/// When a step's tool call starts: after the step's model call, and after the tools before it.
pub fn tool_start(step_time: u64, index: usize) -> u64 {
    step_time.saturating_add(TICK_NANOS * (index as u64 + 1))
}

/// An instant for each step. An undated one comes a millisecond after the one before it. Spans are
/// ordered by time, so a step is never put before, or level with, an earlier one or its tools.
pub fn instants<'a>(steps: impl Iterator<Item = &'a Step> + Clone, undated_start: u64) -> Vec<u64> {
    let stated = |step: &Step| step.time.or(step.scope.measured.map(|(_, end)| end));
    let first_dated =
        (0..).zip(steps.clone()).find_map(|(index, step)| Some((index, stated(step)?)));
    let mut next = first_dated.map_or(undated_start, |(index, time): (u64, _)| {
        time.saturating_sub(index * GAP_NANOS).max(1)
    });
    let mut earliest = 0;
    steps
        .map(|step| {
            let instant = stated(step).unwrap_or(next).max(earliest);
            earliest = tool_start(instant, step.calls.len());
            next = instant.saturating_add(GAP_NANOS);
            instant
        })
        .collect()
}
