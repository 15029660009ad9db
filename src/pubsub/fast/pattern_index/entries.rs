//! The patterns that need the matcher, by id, in a doubly linked list for each key.
//!
//! The table is made of small pages, so growing never copies the entries and a page is freed
//! with its last one.

use std::cell::Cell;
use std::iter;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

use crate::name::Name;

const PAGE_LEN: usize = 64;

type Page = [Option<Entry>; PAGE_LEN];

/// The patterns filed under one key.
#[derive(Default)]
pub struct Bucket {
    /// A pattern that its key alone decides. It needs no entry.
    pub decided: Option<NonZeroU32>,
    /// The list of the others.
    first: Option<NonZeroU32>,
    /// The last search that came here.
    pub last_search: Cell<u64>,
}

impl Bucket {
    pub fn is_empty(&self) -> bool {
        self.decided.is_none() && self.first.is_none()
    }
}

pub struct Entry {
    pub pattern: Name,
    /// Which of the pattern's keys it is filed under.
    pub key_number: u16,
    /// The length of the list. Only its first entry keeps this up, to keep buckets small.
    list_len: u32,
    prev: Option<NonZeroU32>,
    next: Option<NonZeroU32>,
}

impl Entry {
    pub fn new(pattern: &[u8], key_number: u16) -> Self {
        Self {
            pattern: pattern.into(),
            key_number,
            list_len: 0,
            prev: None,
            next: None,
        }
    }
}

#[derive(Default)]
pub struct Entries {
    pages: Vec<Option<Box<Page>>>,
}

struct Place {
    page: usize,
    slot: usize,
}

fn locate(id: NonZeroU32) -> Place {
    let id = id.get() as usize;
    Place {
        page: id / PAGE_LEN,
        slot: id % PAGE_LEN,
    }
}

impl Entries {
    pub fn get(&self, id: NonZeroU32) -> Option<&Entry> {
        let Place { page, slot } = locate(id);
        self.pages.get(page)?.as_ref()?[slot].as_ref()
    }

    pub fn list_len(&self, bucket: &Bucket) -> u32 {
        bucket.first.map_or(0, |first| self[first].list_len)
    }

    /// Stores `entry` under an unused id and links it at the head of `bucket`.
    pub fn insert(&mut self, bucket: &mut Bucket, id: NonZeroU32, mut entry: Entry) {
        entry.list_len = self.list_len(bucket) + 1;
        entry.next = bucket.first.replace(id);
        if let Some(next) = entry.next {
            self[next].prev = Some(id);
        }

        let Place { page, slot } = locate(id);
        if page >= self.pages.len() {
            self.pages.resize_with(page + 1, || None);
        }
        let page = self.pages[page].get_or_insert_with(|| Box::new([const { None }; PAGE_LEN]));
        assert!(
            page[slot].replace(entry).is_none(),
            "pattern id {id} is in use"
        );
    }

    /// Unlinks an entry from `bucket`, which holds it, and drops it.
    pub fn remove(&mut self, bucket: &mut Bucket, id: NonZeroU32) {
        let list_len = self.list_len(bucket) - 1;
        let Entry { prev, next, .. } = self[id];
        match prev {
            Some(prev) => self[prev].next = next,
            None => bucket.first = next,
        }
        if let Some(next) = next {
            self[next].prev = prev;
        }
        if let Some(first) = bucket.first {
            self[first].list_len = list_len;
        }

        let Place { page, slot } = locate(id);
        self.pages[page].take_if(|page| {
            page[slot] = None;
            page.iter().all(Option::is_none)
        });
        while self.pages.pop_if(|page| page.is_none()).is_some() {}
        if self.pages.len() <= self.pages.capacity() / 4 {
            self.pages.shrink_to_fit();
        }
    }

    pub fn list(&self, bucket: &Bucket) -> impl Iterator<Item = (NonZeroU32, &Entry)> {
        let with_entry = |id| (id, &self[id]);
        iter::successors(bucket.first.map(with_entry), move |(_, entry)| {
            entry.next.map(with_entry)
        })
    }
}

impl Index<NonZeroU32> for Entries {
    type Output = Entry;

    fn index(&self, id: NonZeroU32) -> &Entry {
        self.get(id).expect("an id in use")
    }
}

impl IndexMut<NonZeroU32> for Entries {
    fn index_mut(&mut self, id: NonZeroU32) -> &mut Entry {
        let Place { page, slot } = locate(id);
        self.pages[page]
            .as_mut()
            .and_then(|page| page[slot].as_mut())
            .expect("an id in use")
    }
}

#[cfg(test)]
impl Entries {
    /// Checks the links and the length of `bucket`, and returns its entries.
    pub fn check_bucket(&self, bucket: &Bucket) -> Vec<&Entry> {
        let mut prev = None;
        let mut entries = Vec::new();
        for (id, entry) in self.list(bucket) {
            assert_eq!(entry.prev, prev.replace(id));
            entries.push(entry);
        }
        assert_eq!(entries.len(), self.list_len(bucket) as usize);
        entries
    }

    /// Checks that the table holds `listed` entries and little else.
    pub fn check_invariants(&self, listed: usize) {
        let used = || {
            self.pages
                .iter()
                .flatten()
                .map(|page| page.iter().flatten().count())
        };
        assert_eq!(used().sum::<usize>(), listed);
        assert!(used().all(|count| count > 0), "an empty page is kept");
        assert!(
            self.pages.last().is_none_or(Option::is_some),
            "the table ends in a gap"
        );
        assert!(
            self.pages.capacity() <= 4 * self.pages.len(),
            "the table has not shrunk"
        );
    }
}
