//! Live bytes over time, in a bounded number of points.

use serde::Serialize;

/// A series with more points than this is thinned.
const MAX_POINTS: usize = 4096;

/// A time, the bytes that were live from then on, and the `seq` of the call that changed them.
#[derive(Clone, Copy, Serialize)]
pub struct Point(pub u64, pub u64, pub u64);

#[derive(Default)]
pub struct Series {
    points: Vec<Point>,
    /// Points are thinned in spans of 2 to this power nanoseconds.
    coarseness: u32,
}

impl Series {
    pub fn add(&mut self, point: Point) {
        self.points.push(point);
        if self.points.len() == MAX_POINTS {
            self.thin();
            while self.points.len() > MAX_POINTS * 3 / 4 && self.coarseness < u64::BITS - 1 {
                self.coarseness += 1;
                self.thin();
            }
        }
    }

    pub fn points(&self) -> &[Point] {
        &self.points
    }

    /// Keeps the lowest, the first highest and the last point of each span, so no peak is lost.
    fn thin(&mut self) {
        let spans = self.points.chunk_by(|a, b| a.0 >> self.coarseness == b.0 >> self.coarseness);
        let kept = spans.flat_map(|span| {
            let lowest = (0..span.len()).min_by_key(|&index| span[index].1);
            let highest = (0..span.len()).rev().max_by_key(|&index| span[index].1);
            let matters = move |&index: &usize| [lowest, highest, Some(span.len() - 1)].contains(&Some(index));
            (0..span.len()).filter(matters).map(|index| span[index])
        });
        self.points = kept.collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_the_peak_and_the_end() {
        let mut series = Series::default();
        (0..100_000).for_each(|seq| series.add(Point(seq * 10, if seq == 777 { 1000 } else { seq % 7 }, seq)));
        assert!(series.points().len() < MAX_POINTS);
        assert_eq!(series.points().iter().max_by_key(|point| point.1).map(|point| point.2), Some(777));
        assert_eq!(series.points().last().map(|point| point.2), Some(99_999));
    }
}
