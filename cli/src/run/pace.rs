//! How long the collector sleeps between two looks at the spools.
//!
//! Each look starts with cold caches and may share a core with the program, so few long ones cost the least. But what
//! has piled up when the program ends delays the summary.

use std::time::Duration;

pub const SHORTEST: Duration = Duration::from_millis(20);
const LONGEST: Duration = Duration::from_millis(80);
/// How much may pile up.
const WORK: Duration = Duration::from_millis(5);
/// A short run would notice the delay, so a pause is at most this part of the run so far.
const PART_OF_RUN: u32 = 16;

/// The pause after a look that followed `pause` and `took` so long.
pub fn next(pause: Duration, took: Duration, run_so_far: Duration) -> Duration {
    let fitting = pause.mul_f64(WORK.div_duration_f64(took.max(Duration::from_micros(1))));
    fitting.min(run_so_far / PART_OF_RUN).clamp(SHORTEST, LONGEST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_run_with_few_calls_is_looked_at_less_often() {
        let after = |times: [u64; 3]| {
            let [pause, took, run_so_far] = times.map(Duration::from_millis);
            next(pause, took, run_so_far).as_millis()
        };
        assert_eq!(
            [[20, 0, 60_000], [20, 2, 60_000], [80, 10, 60_000], [80, 900, 60_000]].map(after),
            [80, 50, 40, 20]
        );
        assert_eq!([[20, 0, 100], [20, 0, 640]].map(after), [20, 40]);
    }
}
