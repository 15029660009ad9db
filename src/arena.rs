//! A home for nodes that link to each other by 32-bit index instead of by pointer.
//!
//! One big slab would keep its peak size for as long as its last slot is in use. So this is a row
//! of small slabs, the pages, and a page's memory is given back when its last value leaves.

use std::num::NonZeroU32;
use std::ops;

use slab::Slab;

/// Where a value lives, for as long as it lives. Never zero, so `Option<Index>` is four bytes too.
pub type Index = NonZeroU32;

const PAGE_SLOTS: usize = 1024;

pub struct Arena<T> {
    pages: Vec<Slab<T>>,
    /// Every page that is not full. The last is filled first.
    with_room: Vec<usize>,
    /// This page keeps its memory, so that one value coming and going allocates nothing.
    last_emptied: usize,
    len: usize,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self {
            pages: Vec::new(),
            with_room: Vec::new(),
            last_emptied: 0,
            len: 0,
        }
    }
}

impl<T> Arena<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn insert(&mut self, value: T) -> Index {
        let number = match self.with_room.last() {
            Some(&number) => number,
            None => self.add_page(),
        };
        let page = &mut self.pages[number];
        if page.capacity() == 0 {
            *page = Slab::with_capacity(PAGE_SLOTS);
        }
        let slot = page.insert(value);
        if page.len() == PAGE_SLOTS {
            self.with_room.pop();
        }
        self.len += 1;
        index_of(number, slot)
    }

    #[cold]
    fn add_page(&mut self) -> usize {
        let number = self.pages.len();
        self.pages.push(Slab::new());
        self.with_room.push(number);
        number
    }

    pub fn remove(&mut self, index: Index) -> T {
        let Place { page: number, slot } = place_of(index);
        let page = &mut self.pages[number];
        if page.len() == PAGE_SLOTS {
            self.with_room.push(number);
        }
        let value = page.remove(slot);
        self.len -= 1;
        if page.is_empty() && number != self.last_emptied {
            let previous = &mut self.pages[std::mem::replace(&mut self.last_emptied, number)];
            if previous.is_empty() {
                *previous = Slab::new();
            }
        }
        value
    }

    /// The lowest index in use from `start` on, for a walk that is interrupted by changes.
    pub fn first_from(&self, start: Index) -> Option<Index> {
        let first = place_of(start);
        let mut pages = self.pages.iter().enumerate().skip(first.page);
        pages.find_map(|(number, page)| {
            let from = if number == first.page { first.slot } else { 0 };
            let slot = (from..page.capacity()).find(|&slot| page.contains(slot))?;
            Some(index_of(number, slot))
        })
    }

    /// Every value, in memory order.
    pub fn iter(&self) -> impl Iterator<Item = (Index, &T)> {
        self.pages.iter().enumerate().flat_map(|(number, page)| {
            page.iter()
                .map(move |(slot, value)| (index_of(number, slot), value))
        })
    }
}

fn index_of(page: usize, slot: usize) -> Index {
    let index = u32::try_from(page * PAGE_SLOTS + slot + 1)
        .ok()
        .and_then(Index::new);
    index.expect("memory runs out long before four billion nodes")
}

struct Place {
    page: usize,
    slot: usize,
}

fn place_of(index: Index) -> Place {
    let position = index.get() as usize - 1;
    Place {
        page: position / PAGE_SLOTS,
        slot: position % PAGE_SLOTS,
    }
}

impl<T> ops::Index<Index> for Arena<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: Index) -> &T {
        let Place { page, slot } = place_of(index);
        &self.pages[page][slot]
    }
}

impl<T> ops::IndexMut<Index> for Arena<T> {
    #[inline]
    fn index_mut(&mut self, index: Index) -> &mut T {
        let Place { page, slot } = place_of(index);
        &mut self.pages[page][slot]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_survivor_does_not_pin_the_other_pages() {
        let mut arena = Arena::default();
        let mut indices: Vec<Index> = (0..20 * PAGE_SLOTS).map(|n| arena.insert(n)).collect();
        let survivor = indices.pop().unwrap();
        for (n, index) in indices.into_iter().enumerate() {
            assert_eq!(arena.remove(index), n);
        }
        assert_eq!(
            arena.iter().collect::<Vec<_>>(),
            [(survivor, &(20 * PAGE_SLOTS - 1))]
        );
        assert_eq!(
            arena.pages.iter().map(Slab::capacity).sum::<usize>(),
            2 * PAGE_SLOTS
        );

        for n in 1..20 * PAGE_SLOTS {
            let index = arena.insert(n);
            assert_eq!(arena[index], n);
        }
        assert_eq!(arena.pages.len(), 20, "freed pages are used again");
    }
}
