//! Measures ticks against the system's clock.

use std::time::Instant;

use crate::arch;

/// One moment on both clocks.
#[derive(Clone, Copy)]
pub struct Reading {
    pub ticks: u64,
    instant: Instant,
}

impl Reading {
    /// The better of two tries, since a thread can lose the CPU between the clocks.
    pub fn now() -> Self {
        let attempt = || {
            let (before, instant) = (arch::ticks(), Instant::now());
            let gap = arch::ticks().wrapping_sub(before);
            (gap, Self { ticks: before.wrapping_add(gap / 2), instant })
        };
        std::cmp::min_by_key(attempt(), attempt(), |(gap, _)| *gap).1
    }

    /// The rate from this reading until now.
    pub fn nanoseconds_per_tick(self) -> f64 {
        let now = Self::now();
        (now.instant - self.instant).as_nanos() as f64 / now.ticks.wrapping_sub(self.ticks).max(1) as f64
    }
}
