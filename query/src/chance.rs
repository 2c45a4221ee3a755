//! How likely a difference would be if nothing had changed. Each result is a two-sided p-value.

use std::f64::consts::SQRT_2;

use itertools::Itertools;
use libm::{erfc, lgamma};

/// A difference that chance would give less often than this is taken for real.
pub(crate) const LIMIT: f64 = 0.01;

/// So many out of so many.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    hits: usize,
    total: usize,
}

impl Share {
    pub fn new(hits: usize, total: usize) -> Self {
        Self { hits: hits.min(total), total }
    }

    pub fn value(self) -> Option<f64> {
        (self.total > 0).then(|| self.hits as f64 / self.total as f64)
    }
}

/// Fisher's exact test, which also holds for rare events.
pub(crate) fn of_shares(left: Share, right: Share) -> f64 {
    /// Keeps rounding from telling two equally likely outcomes apart.
    const TOLERANCE: f64 = 1e-7;
    let hits = left.hits + right.hits;
    let all_ways = log_ways(left.total + right.total, hits);
    let log_likelihood =
        |on_left| log_ways(left.total, on_left) + log_ways(right.total, hits - on_left) - all_ways;
    let seen = log_likelihood(left.hits);
    let possible = (hits.saturating_sub(right.total)..=hits.min(left.total)).map(log_likelihood);
    possible.filter(|it| *it <= seen + TOLERANCE).map(f64::exp).sum::<f64>().min(1.0)
}

/// The logarithm of the number of ways to choose some things among more.
fn log_ways(among: usize, chosen: usize) -> f64 {
    let log_factorial = |number: usize| lgamma(number as f64 + 1.0);
    log_factorial(among) - log_factorial(chosen) - log_factorial(among - chosen)
}

/// The Mann-Whitney test of whether the values on the right tend to be higher, or else lower, as
/// `rose` says that they seem to. It goes by rank, so one huge value cannot decide it.
pub(crate) fn of_values(left: &[f64], right: &[f64], rose: bool) -> f64 {
    let sides = left.iter().map(|it| (*it, false)).chain(right.iter().map(|it| (*it, true)));
    // Each side is usually in order already, and this sort then only merges the two.
    let ranked = Vec::from_iter(sides.sorted_by(|a, b| a.0.total_cmp(&b.0)));
    let (mut below, mut right_ranks, mut ties) = (0.0, 0.0, 0.0);
    for equal in ranked.chunk_by(|a, b| a.0 == b.0) {
        let count = equal.len() as f64;
        let on_right = equal.iter().filter(|(_, is_right)| *is_right).count() as f64;
        right_ranks += on_right * (below + (count + 1.0) / 2.0);
        ties += count.powi(3) - count;
        below += count;
    }
    let [left, right, all] = [left.len(), right.len(), ranked.len()].map(|count| count as f64);
    let excess = (right_ranks - right * (all + 1.0) / 2.0) * if rose { 1.0 } else { -1.0 };
    let variance = left * right / 12.0 * (all + 1.0 - ties / (all * (all - 1.0)));
    // Ranks move in whole steps, which half a step corrects for.
    if excess > 0.5 { erfc((excess - 0.5) / variance.sqrt() / SQRT_2) } else { 1.0 }
}

/// Joins two tests of one difference, either of which may show it. They share the allowance for
/// chance, and the main one has nearly all of it.
pub(crate) fn of_either(main: f64, other: f64) -> f64 {
    const MAIN_SHARE: f64 = 0.9;
    (main / MAIN_SHARE).min(other / (1.0 - MAIN_SHARE)).min(1.0)
}

/// Holm's correction. Among many comparisons, some look unlikely by chance alone.
pub(crate) fn allow_for_many<'c>(chances: impl Iterator<Item = &'c mut f64>) {
    let ascending = chances.sorted_by(|a, b| a.total_cmp(b));
    let mut highest = 0.0_f64;
    for (remaining, chance) in (1..=ascending.len()).rev().zip(ascending) {
        highest = highest.max(*chance * remaining as f64).min(1.0);
        *chance = highest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(found: f64, expected: f64) {
        assert!((found - expected).abs() < 1e-4, "{found}");
    }

    #[test]
    fn shares_are_judged_by_counting_outcomes() {
        // Of the 70 ways to pick four among eight, 34 are as lopsided as three to one.
        check(of_shares(Share::new(3, 4), Share::new(1, 4)), 34.0 / 70.0);
        check(of_shares(Share::new(0, 4), Share::new(4, 4)), 2.0 / 70.0);
        check(of_shares(Share::new(0, 0), Share::new(4, 4)), 1.0);
    }

    #[test]
    fn values_are_judged_by_rank() {
        let (low, high) = ([1.0, 2.0, 3.0, 4.0, 5.0], [6.0, 7.0, 8.0, 9.0, 10.0]);
        check(of_values(&low, &high, true), 0.0122);
        check(of_values(&low, &high, false), 1.0);
        check(of_values(&[2.0; 9], &[2.0; 9], true), 1.0);
        check(of_values(&[], &high, true), 1.0);
        assert!(of_values(&[1.0; 50], &[[1.0; 49].as_slice(), &[1e9]].concat(), true) > 0.3);
    }

    #[test]
    fn one_unlikely_result_among_many_is_less_surprising() {
        let mut chances = [0.5, 0.125, 0.0625];
        allow_for_many(chances.iter_mut());
        assert_eq!(chances, [0.5, 0.25, 0.1875]);
    }
}
