//! The longest of some durations, over a stretch of time that any scraper will see.
//!
//! A maximum since the start would soon say nothing new, and one since the last reading would let
//! two readers hide peaks from each other.

use crate::time::{Nanos, SECOND};

const PERIOD: Nanos = 60 * SECOND;

/// The longest in this period and the one before it.
#[derive(Default)]
pub struct RecentMax {
    period_end: Nanos,
    current: Nanos,
    previous: Nanos,
}

impl RecentMax {
    #[inline]
    pub fn record(&mut self, now: Nanos, duration: Nanos) {
        if now >= self.period_end {
            self.period_end = now + PERIOD;
            self.previous = std::mem::take(&mut self.current);
        }
        self.current = self.current.max(duration);
    }

    pub fn get(&self) -> Nanos {
        self.current.max(self.previous)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peak_is_kept_for_one_to_two_minutes() {
        let mut longest = RecentMax::default();
        for second in 0..200 {
            longest.record(second * SECOND, if second == 59 { 900 } else { 5 });
            let expected = if (59..120).contains(&second) { 900 } else { 5 };
            assert_eq!(longest.get(), expected, "at second {second}");
        }
    }
}
