//! Holds many patterns upstream by a few that cover them.
//!
//! Redis tries every pattern on every publish, and sends a copy of the message for each match. With
//! covers it tries a handful and sends one copy, which this server then matches for itself.

use std::collections::BTreeSet;

use super::cover::{Prefix, PrefixSet, prefix_of};
use super::topics::Key;

/// A message repeats the pattern that it came by, so a longer one is folded even among few.
const LONGEST_EXACT_PATTERN: usize = 1024;

/// How the messages for a wanted topic are to come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    /// By a subscription of its own.
    Exact,
    /// By a cover that is not confirmed yet.
    Awaited,
    Covered,
}

pub struct Cover {
    pub prefix: Prefix,
    pub key: Key,
}

#[derive(Default)]
pub struct Folding {
    /// Of the wanted patterns: their prefixes, their number, and how many are long.
    pub prefixes: PrefixSet,
    patterns: usize,
    long_patterns: usize,
    /// Both are sorted. An empty set stands for the exact patterns.
    pub current: Vec<Cover>,
    pub next: Option<Vec<Cover>>,
    /// The patterns whose coverage is [`Coverage::Awaited`].
    pub awaiting: BTreeSet<Key>,
    /// The limit for which the covers were planned. None if patterns have come or gone since.
    pub planned_for: Option<usize>,
    /// An ACL allows all patterns or only those that it lists, so one refusal speaks for all covers.
    pub is_refused: bool,
    /// The ticks since a message had too many copies for the link. Even a few are folded from then on.
    pub ticks_since_overlap: Option<u32>,
}

impl Folding {
    pub fn covers(&self) -> usize {
        self.current.len()
    }

    /// The empty pattern is never folded: it matches the empty channel, which even `*` does not.
    pub fn add(&mut self, pattern: &[u8]) {
        if !pattern.is_empty() {
            self.prefixes.insert(pattern);
            self.patterns += 1;
            self.long_patterns += usize::from(pattern.len() > LONGEST_EXACT_PATTERN);
            self.planned_for = None;
        }
    }

    pub fn remove(&mut self, pattern: &[u8]) {
        if !pattern.is_empty() {
            self.prefixes.remove(pattern);
            self.patterns -= 1;
            self.long_patterns -= usize::from(pattern.len() > LONGEST_EXACT_PATTERN);
            self.planned_for = None;
        }
    }

    pub fn tick(&mut self) {
        let Some(ticks) = &mut self.ticks_since_overlap else {
            return;
        };
        *ticks = ticks.saturating_add(1);
        if self.patterns < 2 {
            self.ticks_since_overlap = None;
            self.planned_for = None;
        }
    }

    pub fn is_crowded(&self, most: usize) -> bool {
        let has_overlap = self.ticks_since_overlap.is_some();
        most > 0 && (self.patterns > most || self.long_patterns > 0 || has_overlap)
    }

    pub fn should_fold(&self, most: usize) -> bool {
        self.is_crowded(most) && !self.is_refused
    }

    /// With `upstream-max-patterns` at `most`.
    pub fn coverage(&self, pattern: &[u8], most: usize) -> Coverage {
        let is_exact = match &self.next {
            Some(next) => next.is_empty(),
            None => self.current.is_empty() && !self.should_fold(most),
        };
        if is_exact || pattern.is_empty() {
            return Coverage::Exact;
        }
        let prefix = prefix_of(pattern);
        let mut sets = [&self.current].into_iter().chain(&self.next);
        if sets.all(|covers| includes(covers, &prefix)) {
            Coverage::Covered
        } else {
            Coverage::Awaited
        }
    }
}

/// Only the last cover that does not sort after `prefix` can be the start of it.
fn includes(covers: &[Cover], prefix: &[u8]) -> bool {
    let end = covers.partition_point(|cover| cover.prefix.as_slice() <= prefix);
    let last = covers[..end].last();
    last.is_some_and(|cover| prefix.starts_with(&cover.prefix))
}
