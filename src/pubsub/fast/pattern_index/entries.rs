//! The patterns that need the matcher, in a list for each key.

use std::cell::Cell;
use std::num::NonZeroU32;

use crate::adlist::{Linked, Links, List};
use crate::arena::{Arena, Index};
use crate::name::Name;

/// The patterns filed under one key.
#[derive(Default)]
pub struct Bucket {
    /// A pattern that its key alone decides. It needs no entry.
    pub decided: Option<NonZeroU32>,
    pub others: List<Bucket>,
    /// The last search that came here.
    pub last_search: Cell<u64>,
}

impl Bucket {
    pub fn is_empty(&self) -> bool {
        self.decided.is_none() && self.others.is_empty()
    }
}

pub struct Entry {
    pub id: NonZeroU32,
    pub pattern: Name,
    /// Which of the pattern's keys it is filed under.
    pub key_number: u16,
    links: Links,
}

impl Linked<Bucket> for Entry {
    fn links(&self) -> &Links {
        &self.links
    }

    fn links_mut(&mut self) -> &mut Links {
        &mut self.links
    }
}

#[derive(Default)]
pub struct Entries {
    pub nodes: Arena<Entry>,
    /// Where a removal finds the node.
    by_id: Vec<Option<Index>>,
}

impl Entries {
    pub fn get(&self, id: NonZeroU32) -> Option<&Entry> {
        let node = (*self.by_id.get(id.get() as usize)?)?;
        Some(&self.nodes[node])
    }

    /// Appends a pattern to the list of `bucket`, under an unused id.
    pub fn insert(&mut self, bucket: &mut Bucket, id: NonZeroU32, pattern: &[u8], key_number: u16) {
        let node = self.nodes.insert(Entry {
            id,
            pattern: pattern.into(),
            key_number,
            links: Links::default(),
        });
        bucket.others.add_node_tail(&mut self.nodes, node);
        let at = id.get() as usize;
        self.by_id.resize(self.by_id.len().max(at + 1), None);
        let earlier = self.by_id[at].replace(node);
        assert!(earlier.is_none(), "pattern id {id} is in use");
    }

    /// Unlinks an entry from `bucket`, which holds it, and drops it.
    pub fn remove(&mut self, bucket: &mut Bucket, id: NonZeroU32) {
        let node = self.by_id[id.get() as usize].take().expect("an id in use");
        bucket.others.unlink_node(&mut self.nodes, node);
        self.nodes.remove(node);
    }
}
