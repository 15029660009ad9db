//! Checks that a subscriber gets each publisher's messages once and in order.
//!
//! Order between publishers is not checked, since nothing a client can see defines it. A skipped number is
//! remembered: if it comes later it was reordered, and if it never comes it was lost.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{AddAssign, Range};

/// Deliveries that went wrong.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    pub lost: u64,
    pub repeated: u64,
    pub reordered: u64,
    /// Not what was published, or not for this subscriber.
    pub damaged: u64,
}

impl Faults {
    pub fn is_clean(&self) -> bool {
        *self == Self::default()
    }
}

impl AddAssign for Faults {
    fn add_assign(&mut self, more: Self) {
        self.lost += more.lost;
        self.repeated += more.repeated;
        self.reordered += more.reordered;
        self.damaged += more.damaged;
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            lost,
            repeated,
            reordered,
            damaged,
        } = self;
        write!(
            f,
            "{lost} lost, {repeated} repeated, {reordered} reordered, {damaged} damaged"
        )
    }
}

/// A *series* is what one publisher sends to one of the subscriber's audiences.
pub struct Verifier {
    /// For each series, one past the highest number seen.
    next: Vec<u64>,
    /// Runs of skipped numbers: from (series, first) to one past the last.
    gaps: BTreeMap<(usize, u64), u64>,
    passed: u64,
}

impl Verifier {
    pub fn new(series: usize) -> Self {
        Self {
            next: vec![0; series],
            gaps: BTreeMap::new(),
            passed: 0,
        }
    }

    pub fn check(&mut self, series: usize, sequences: Range<u64>, faults: &mut Faults) {
        if sequences.start == self.next[series] {
            self.next[series] = sequences.end;
            self.passed += sequences.end - sequences.start;
        } else {
            sequences.for_each(|sequence| self.check_one(series, sequence, faults));
        }
    }

    #[cold]
    fn check_one(&mut self, series: usize, sequence: u64, faults: &mut Faults) {
        let next = self.next[series];
        if sequence >= next {
            self.note_gap(series, next..sequence);
            self.next[series] = sequence + 1;
            self.passed += sequence + 1 - next;
        } else if let Some((&(_, first), &end)) = self
            .gaps
            .range((series, 0)..=(series, sequence))
            .next_back()
            && sequence < end
        {
            self.gaps.remove(&(series, first));
            self.note_gap(series, first..sequence);
            self.note_gap(series, sequence + 1..end);
            faults.reordered += 1;
        } else {
            faults.repeated += 1;
        }
    }

    fn note_gap(&mut self, series: usize, gap: Range<u64>) {
        if !gap.is_empty() {
            self.gaps.insert((series, gap.start), gap.end);
        }
    }

    /// How many messages are no longer waited for, because they or later ones have come.
    pub fn passed(&self) -> u64 {
        self.passed
    }

    /// How many of the `published` messages have not come.
    pub fn missing(&self, published: u64) -> u64 {
        let skipped: u64 = self
            .gaps
            .iter()
            .map(|(&(_, first), &end)| end - first)
            .sum();
        skipped + published - self.passed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn faults_are_told_apart_and_counted() {
        let cases: [(&[u64], _, _); 8] = [
            (&[0, 1, 2, 3, 4], (0, 0, 0), "all is well"),
            (&[0, 3, 4], (2, 0, 0), "a gap"),
            (&[0, 1, 2], (2, 0, 0), "the last ones never come"),
            (&[0, 1, 1, 2, 3, 4, 0], (0, 2, 0), "repeats, early and late"),
            (&[0, 2, 1, 3, 4], (0, 0, 1), "a swap loses nothing"),
            (&[4, 2, 0, 3, 1], (0, 0, 4), "a gap filled from the middle"),
            (&[4, 2, 2], (3, 1, 1), "a late one counts once"),
            (
                &[0, 1, 1, 3, 4],
                (1, 1, 0),
                "a repeat does not make up for a loss",
            ),
        ];
        for (arrivals, (lost, repeated, reordered), why) in cases {
            let mut verifier = Verifier::new(1);
            let mut faults = Faults::default();
            arrivals
                .iter()
                .for_each(|&sequence| verifier.check(0, sequence..sequence + 1, &mut faults));
            faults.lost = verifier.missing(5);
            assert_eq!(
                faults,
                Faults {
                    lost,
                    repeated,
                    reordered,
                    damaged: 0
                },
                "{why}"
            );
        }
    }

    #[test]
    fn one_publishers_gap_does_not_excuse_anothers_repeat() {
        let mut verifier = Verifier::new(2);
        let mut faults = Faults::default();
        for (publisher, sequences) in [(0, 2..4), (1, 0..2), (1, 1..3)] {
            verifier.check(publisher, sequences, &mut faults);
        }
        assert_eq!(
            (verifier.missing(7), faults.repeated, faults.reordered),
            (2, 1, 0)
        );
    }
}
