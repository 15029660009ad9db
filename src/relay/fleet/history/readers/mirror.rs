//! What is known here of one channel whose messages the store keeps.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::rc::Rc;

use crate::output::WeakSpan;
use crate::pubsub::{Id, Reader};

/// What a copy takes besides its payload: its entries in the tree and in the queue by age.
const COPY_BYTES: usize = 160;
/// The first copy brings a whole node of the tree with it.
const NODE_BYTES: usize = 640;

/// A message of the store, or a stretch of IDs in which the store has none.
pub struct Copy {
    /// The store has nothing between this ID and the copy's own.
    previous: Id,
    pub payload: Option<Box<[u8]>>,
    /// Where a large payload lies in a block, for the next reader to share.
    pub lent: Option<Box<WeakSpan>>,
}

#[derive(Default)]
pub struct Mirror {
    pub channel: Rc<[u8]>,
    /// A new reader may have what comes after this.
    pub start: Id,
    /// The newest ID. A reader without a cursor has been sent all up to it.
    pub head: Id,
    /// The length of all live messages so far, in their envelopes.
    pub live_bytes: u64,
    /// The readers who have a cursor.
    pub catching_up: BTreeSet<Reader>,
    /// Those of them whose next message has no copy here, in the order in which they came to it.
    pub waiting: VecDeque<Reader>,
    /// A page is being read for them, or is about to be.
    pub is_reading: bool,
    copies: BTreeMap<Id, Copy>,
    pub memory: usize,
}

impl Mirror {
    /// The copy that a reader who has seen `seen` comes to next, if it is here.
    pub fn next_after(&mut self, seen: Id) -> Option<(Id, &mut Copy)> {
        let (&id, copy) = self.copies.range_mut((Excluded(seen), Unbounded)).next()?;
        (copy.previous <= seen).then_some((id, copy))
    }

    /// Returns whether the copy is new.
    pub fn add(&mut self, previous: Id, id: Id, payload: Option<&[u8]>) -> bool {
        if self.copies.contains_key(&id) {
            return false;
        }
        let copy = Copy {
            previous,
            payload: payload.map(Box::from),
            lent: None,
        };
        if self.copies.is_empty() {
            self.memory += NODE_BYTES;
        }
        self.memory += copy.memory();
        self.copies.insert(id, copy);
        true
    }

    /// Takes note that the store has nothing after `after`, up to `through`, that has no copy here.
    /// The copies may be more than it has: it drops messages that went by live a moment ago.
    pub fn join_up(&mut self, after: Id, through: Id) {
        let mut previous = after;
        for (&id, copy) in self.copies.range_mut((Excluded(after), Included(through))) {
            copy.previous = copy.previous.min(previous);
            previous = id;
        }
    }

    pub fn remove(&mut self, id: Id) {
        if let Some(copy) = self.copies.remove(&id) {
            self.memory -= copy.memory();
        }
        if self.copies.is_empty() {
            // A tree that has been emptied keeps its node.
            self.copies = BTreeMap::new();
            self.memory = 0;
        }
    }
}

impl Copy {
    fn memory(&self) -> usize {
        COPY_BYTES + self.payload.as_ref().map_or(0, |payload| payload.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(number: u64) -> Id {
        let epoch = 1.into();
        Id { epoch, number }
    }

    fn next(mirror: &mut Mirror, seen: u64) -> Option<u64> {
        mirror.next_after(id(seen)).map(|(id, _)| id.number)
    }

    #[test]
    fn a_reader_passes_over_an_id_only_once_the_store_has_said_that_it_is_gone() {
        let mut mirror = Mirror::default();
        for live in [6, 7, 8] {
            mirror.add(id(live - 1), id(live), Some(b"m"));
        }
        assert_eq!(next(&mut mirror, 4), None);

        // The store has only 8 by now.
        assert!(!mirror.add(id(4), id(8), Some(b"m")));
        mirror.join_up(id(4), id(8));
        let way = [4, 6, 7, 8].map(|seen| next(&mut mirror, seen));
        assert_eq!(way, [Some(6), Some(7), Some(8), None]);

        mirror.remove(id(7));
        assert_eq!(next(&mut mirror, 6), None);
    }
}
