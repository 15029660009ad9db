//! Changes the covers as patterns come and go.
//!
//! Invariant: nothing is given up before what replaces it is confirmed. So covers change in two
//! steps: the `next` set is asked for, and once all of it is confirmed it becomes the `current`
//! one. Meanwhile a message may come by both, and the deduplicator drops the second copy.

use log::warn;

use super::Subscriptions;
use super::cover::pattern_for;
use super::folding::Cover;
use super::topics::{Key, State};
use crate::client::Kind;

/// A publish waits at most so many ticks for folding. An upstream that is full takes no cover.
const OVERLAP_PATIENCE: u32 = 50;

impl Subscriptions {
    /// Folds even a few patterns, since a message matches several. Returns whether that is worth
    /// waiting for.
    pub fn fold_overlap(&mut self) -> bool {
        if self.folding.ticks_since_overlap.is_none() {
            self.folding.ticks_since_overlap = Some(0);
            self.folding.planned_for = None;
        }
        self.plan_covers_if_stale();
        let is_recent = self.folding.ticks_since_overlap < Some(OVERLAP_PATIENCE);
        is_recent && self.folding.should_fold(self.max_patterns)
    }

    /// Ends a change that is confirmed, and begins one if a pattern waits for it.
    pub(super) fn advance_folding(&mut self) {
        if self.folding.next.is_none() && !self.folding.awaiting.is_empty() {
            self.plan_covers();
        }
        if self.next_covers_are_confirmed() {
            self.switch_covers();
        }
    }

    /// Narrows the covers, or drops them, after patterns have gone. That can wait for a tick.
    pub(super) fn plan_covers_if_stale(&mut self) {
        let is_stale = self.folding.planned_for != Some(self.max_patterns);
        if is_stale && self.folding.next.is_none() {
            self.plan_covers();
        }
    }

    fn plan_covers(&mut self) {
        let most = self.max_patterns;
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
            self.worklist.sweep(Kind::Pattern);
        }
        self.retire(abandoned);
    }

    fn next_covers_are_confirmed(&self) -> bool {
        let is_confirmed =
            |cover: &Cover| matches!(self.topics[cover.key].state, State::Confirmed(_));
        match self.folding.next.as_deref() {
            None => false,
            Some([]) => !self.is_reconciling() && self.topics.counts.unconfirmed_patterns == 0,
            Some(next) => next.iter().all(is_confirmed),
        }
    }

    fn switch_covers(&mut self) {
        let next = self.folding.next.take().unwrap_or_default();
        let old = std::mem::replace(&mut self.folding.current, next);
        if old.is_empty() {
            // The exact patterns can go now.
            self.worklist.sweep(Kind::Pattern);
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
                self.reconcile(cover.key);
            }
        }
        self.worklist
            .add(std::mem::take(&mut self.folding.awaiting));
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
