//! The topics that have yet to be reconciled.
//!
//! A lost link or a new cover may concern a million topics. So those are only noted here, and the
//! server goes through them a slice at a time.

use std::collections::{BTreeSet, VecDeque};

use super::topics::{Key, Topics};
use crate::arena::Index;
use crate::client::Kind;

#[derive(Default)]
pub struct Worklist {
    /// A *sweep* goes through all topics of a kind. This is where each goes on, by [`Kind`].
    sweeps: [Option<Key>; 3],
    /// No set is empty. A key may have gone out of use, or to another topic, which does no harm.
    queued: VecDeque<BTreeSet<Key>>,
    /// Topics that found no link.
    pub unrouted: BTreeSet<Key>,
    /// Whether the next tick is to look for links for those.
    pub retries: bool,
}

impl Worklist {
    pub fn sweep(&mut self, kind: Kind) {
        let index = Index::MIN;
        self.sweeps[kind as usize] = Some(Key { kind, index });
    }

    pub fn is_sweeping(&self) -> bool {
        self.sweeps.iter().any(Option::is_some)
    }

    pub fn add(&mut self, keys: BTreeSet<Key>) {
        if !keys.is_empty() {
            self.queued.push_back(keys);
        }
    }

    /// Has the topics that found no link look again.
    pub fn retry_unrouted(&mut self) {
        let unrouted = std::mem::take(&mut self.unrouted);
        self.add(unrouted);
    }

    pub fn is_empty(&self) -> bool {
        !self.is_sweeping() && self.queued.is_empty()
    }

    pub fn next_in_sweep(&mut self, topics: &Topics) -> Option<Key> {
        let sweep = self.sweeps.iter_mut().find(|it| it.is_some())?;
        let key = sweep.and_then(|from| topics.first_from(from));
        *sweep = key.map(|key| Key {
            index: key.index.saturating_add(1),
            ..key
        });
        key
    }

    pub fn next_queued(&mut self) -> Option<Key> {
        let keys = self.queued.front_mut()?;
        let key = keys.pop_first();
        if keys.is_empty() {
            self.queued.pop_front();
        }
        key
    }
}
