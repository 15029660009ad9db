//! Finding the rule for a channel, however many rules there are.

use std::num::NonZeroU32;

use crate::config::{HistoryRule, Retention};
use crate::pubsub::fast::PatternIndex;
use crate::work::Work;

#[derive(Default)]
pub struct Rules {
    pub list: Vec<HistoryRule>,
    /// Knows each glob by its place in `list`, counted from 1.
    index: PatternIndex,
    matches: Vec<NonZeroU32>,
}

impl Rules {
    pub fn new(list: &[HistoryRule]) -> Self {
        let mut index = PatternIndex::default();
        for (number, rule) in (1..).filter_map(NonZeroU32::new).zip(list) {
            index.insert(number, &rule.glob);
        }
        Self {
            list: list.into(),
            index,
            matches: Vec::new(),
        }
    }

    /// The first rule that matches. Adds the search to `work`.
    pub fn find(&mut self, channel: &[u8], work: &mut Work) -> Option<&HistoryRule> {
        self.matches.clear();
        *work += self.index.find_matches(channel, &mut self.matches);
        let first = self.matches.iter().min()?;
        Some(&self.list[first.get() as usize - 1])
    }

    pub fn retention(&mut self, channel: &[u8], work: &mut Work) -> Option<Retention> {
        self.find(channel, work).map(|rule| rule.retention)
    }
}
