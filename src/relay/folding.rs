//! Holds many patterns upstream by a few that cover them.
//!
//! Redis tries every pattern on every publish, and sends a copy of the message for each match. With
//! covers it tries a handful and sends one copy, which this server then matches for itself.
//!
//! Invariant: nothing is given up before what replaces it is confirmed. So covers change in two
//! steps: the `next` set is asked for, and once all of it is live it becomes the `current` one.
//! Meanwhile a message may come by both, and the deduplicator drops the second copy.

use std::collections::BTreeSet;

use log::warn;

use super::Relay;
use super::cover::{Prefix, Prefixes, literal_prefix, pattern_for};
use super::request::Key;
use super::topics::State;
use crate::client::Kind;

/// A message repeats the pattern that it came by, so a longer one is folded even among few.
const LONGEST_EXACT_PATTERN: usize = 1024;

/// How the messages for a wanted topic are to come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    /// By a subscription of its own.
    Exact,
    /// By a cover that is not live yet.
    Awaited,
    Covered,
}

struct Cover {
    prefix: Prefix,
    key: Key,
}

#[derive(Default)]
pub struct Folding {
    /// Of the wanted patterns: their prefixes, their number, and how many are long.
    prefixes: Prefixes,
    patterns: usize,
    long_patterns: usize,
    /// Both are sorted. An empty set stands for the exact patterns.
    current: Vec<Cover>,
    next: Option<Vec<Cover>>,
    /// The patterns whose coverage is [`Coverage::Awaited`].
    pub awaiting: BTreeSet<Key>,
    /// The limit for which the covers were planned. None if patterns have come or gone since.
    planned_for: Option<usize>,
    /// An ACL allows all patterns or only those that it lists, so one refusal speaks for all covers.
    is_refused: bool,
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

    fn is_crowded(&self, most: usize) -> bool {
        most > 0 && (self.patterns > most || self.long_patterns > 0)
    }

    fn should_fold(&self, most: usize) -> bool {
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
        let prefix = literal_prefix(pattern);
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

impl Relay {
    /// Ends a change that is confirmed, and begins one if a pattern waits for it.
    pub(super) fn advance_folding(&mut self) {
        if self.folding.next.is_none() && !self.folding.awaiting.is_empty() {
            self.plan_covers();
        }
        if self.next_covers_are_live() {
            self.switch_covers();
        }
    }

    /// Narrows the covers, or drops them, after patterns have gone. That can wait for a tick.
    pub(super) fn plan_covers_if_stale(&mut self) {
        let is_stale = self.folding.planned_for != Some(self.config.max_patterns);
        if is_stale && self.folding.next.is_none() {
            self.plan_covers();
        }
    }

    fn plan_covers(&mut self) {
        let most = self.config.max_patterns;
        let folding = &mut self.folding;
        folding.planned_for = Some(most);
        folding.is_refused &= folding.is_crowded(most);
        if !folding.should_fold(most) {
            return self.unfold();
        }
        let mut next = Vec::new();
        for prefix in folding.prefixes.cover(most) {
            let key = self.topics.add(Kind::Pattern, &pattern_for(&prefix));
            self.topics[key].is_cover = true;
            next.push(Cover { prefix, key });
        }
        let keys = Vec::from_iter(next.iter().map(|cover| cover.key));
        self.folding.next = Some(next);
        keys.into_iter().for_each(|key| self.ask_again(key));
    }

    /// Begins the change to the exact patterns.
    fn unfold(&mut self) {
        let abandoned = self.folding.next.take().unwrap_or_default();
        if !self.folding.current.is_empty() {
            self.folding.next = Some(Vec::new());
            self.reviews.sweep(Kind::Pattern);
        }
        self.retire(abandoned);
    }

    fn next_covers_are_live(&self) -> bool {
        let is_live = |cover: &Cover| matches!(self.topics[cover.key].state, State::Live(_));
        match self.folding.next.as_deref() {
            None => false,
            Some([]) => !self.is_reconciling() && self.topics.counts.unconfirmed_patterns == 0,
            Some(next) => next.iter().all(is_live),
        }
    }

    fn switch_covers(&mut self) {
        let next = self.folding.next.take().unwrap_or_default();
        let old = std::mem::replace(&mut self.folding.current, next);
        if old.is_empty() {
            // The exact patterns can go now.
            self.reviews.sweep(Kind::Pattern);
        }
        self.retire(old);
    }

    /// Lets go of those of `covers` that are not current, and looks again at what was waiting.
    fn retire(&mut self, covers: Vec<Cover>) {
        for cover in covers {
            let current = &self.folding.current;
            let found = current.binary_search_by(|it| it.prefix.cmp(&cover.prefix));
            if found.is_err() {
                self.topics[cover.key].is_cover = false;
                self.review(cover.key);
            }
        }
        self.reviews.add(std::mem::take(&mut self.folding.awaiting));
    }

    pub(super) fn cover_refused(&mut self, key: Key) {
        let pattern = self.topics.name(key).escape_ascii();
        warn!("The upstream refuses the pattern {pattern}, so patterns are not folded");
        self.folding.is_refused = true;
        self.unfold();
    }

    /// For a lost link. The sweep that follows does the rest.
    pub(super) fn forget_covers(&mut self) {
        let folding = &mut self.folding;
        let next = folding.next.take().unwrap_or_default();
        for cover in folding.current.drain(..).chain(next) {
            self.topics[cover.key].is_cover = false;
        }
        folding.is_refused = false;
        folding.planned_for = None;
    }
}
