//! A chained hash table that resizes a little at a time (Redis: `dict.c`).
//!
//! Moving a million entries at once would stall every client. So a resize only allocates `ht[1]`;
//! each later operation, and the cron, moves a bucket over from `ht[0]`.
//!
//! Invariants:
//! - While `rehashidx` is set, the buckets of `ht[0]` below it are empty, and new entries go to
//!   `ht[1]`. Otherwise `ht[1]` has no buckets.
//! - An entry never moves in memory, so its [`Index`] can stand in for a pointer to it.

use std::hint::{black_box, select_unpredictable};
use std::ops;

use siphasher::sip::SipHasher13;

use crate::arena::{Arena, Index};
use crate::name::{Name, is_same};

/// The key of the hash function. Clients choose the dict's keys, and must not find collisions.
pub type Seed = [u8; 16];

/// What the hash function makes of a key. Its low bits pick the bucket.
pub type Hash = u32;

const INITIAL_SIZE: usize = 4;
/// A table shrinks once it has this many buckets for each entry.
const SPARSE: usize = 8;
/// A table shrinks by no more than this at a time, as it may fill up again during the move.
const MOST_SHRINKAGE: usize = 4;
/// The most empty buckets that one step of rehash skips.
const EMPTY_VISITS: usize = 16;

pub struct DictEntry<K, V> {
    key: K,
    pub value: V,
    /// Kept so that a rehash hashes nothing, and a lookup rarely compares a wrong key.
    hash: Hash,
    next: Option<Index>,
}

impl<K: AsRef<[u8]>, V> DictEntry<K, V> {
    pub fn key(&self) -> &[u8] {
        self.key.as_ref()
    }
}

/// One table: the heads of the chains. Its size is a power of two, or zero.
#[derive(Default)]
pub struct Dictht {
    table: Vec<Option<Index>>,
}

impl Dictht {
    fn with_size(size: usize) -> Self {
        Self {
            table: vec![None; size],
        }
    }

    pub fn size(&self) -> usize {
        self.table.len()
    }

    fn bucket(&self, hash: Hash) -> usize {
        hash as usize & (self.size() - 1)
    }
}

pub struct Dict<K, V> {
    ht: [Dictht; 2],
    /// The next bucket of `ht[0]` to move. `None` is Redis's -1: no rehash is under way.
    rehashidx: Option<usize>,
    entries: Arena<DictEntry<K, V>>,
    hasher: SipHasher13,
    /// The memory of the keys that are too long to lie inside their entries.
    key_bytes: usize,
}

impl<K: AsRef<[u8]>, V> Dict<K, V> {
    pub fn new(seed: &Seed) -> Self {
        Self {
            ht: [Dictht::with_size(INITIAL_SIZE), Dictht::default()],
            rehashidx: None,
            entries: Arena::default(),
            hasher: SipHasher13::new_with_key(seed),
            key_bytes: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// About how many bytes it takes, without what its values point at.
    #[inline]
    pub fn memory(&self) -> usize {
        // While it grows, an entry has three buckets.
        let entry_bytes = size_of::<DictEntry<K, V>>() + 3 * size_of::<Index>();
        self.len() * entry_bytes + self.key_bytes
    }

    /// The entry for `key`, after a step of rehash (Redis: `dictFind`).
    #[inline]
    pub fn find(&mut self, key: &[u8]) -> Option<Index> {
        self.rehash(1);
        self.peek(key)
    }

    /// The entry for `key`, for a caller that cannot change the dict.
    #[inline]
    pub fn peek(&self, key: &[u8]) -> Option<Index> {
        if self.len() == 0 {
            None
        } else {
            self.search(self.hash(key), key)
        }
    }

    /// [`Self::find`] for up to `N` keys. In a large dict each step of a lookup waits for memory.
    /// Taking one step for all keys before the next lets the processor wait for many at once.
    pub fn find_together<const N: usize>(&mut self, keys: &[&[u8]]) -> [Option<Index>; N] {
        self.rehash(keys.len());
        let mut hashes = [0; N];
        let mut links = [None; N];
        if self.len() == 0 {
            return links;
        }
        let hashes = &mut hashes[..keys.len()];
        let ht = &self.ht[0];
        hashes
            .iter_mut()
            .zip(keys)
            .for_each(|(hash, key)| *hash = self.hash(key));
        links
            .iter_mut()
            .zip(&*hashes)
            .for_each(|(link, &hash)| *link = ht.table[ht.bucket(hash)]);
        // Most entries are first or second in their chain.
        for _ in 0..2 {
            for (link, &hash) in links.iter_mut().zip(&*hashes) {
                let Some(entry) = link.map(|index| &self.entries[index]) else {
                    continue;
                };
                *link = select_unpredictable(entry.hash == hash, *link, entry.next);
            }
        }
        for ((link, &hash), key) in links.iter_mut().zip(&*hashes).zip(keys) {
            let in_new_table = || self.rehashidx.and_then(|_| self.search(hash, key));
            *link = self.search_chain(*link, hash, key).or_else(in_new_table);
        }
        links
    }

    /// Reads the buckets of `hashes`, and then their first entries, only to have them in the cache.
    #[inline]
    pub fn preload(&self, hashes: impl Iterator<Item = Hash> + Clone) {
        let ht = &self.ht[0];
        let heads = hashes.map(|hash| ht.table[ht.bucket(hash)]);
        heads.clone().for_each(|head| _ = black_box(head));
        heads
            .flatten()
            .for_each(|head| _ = black_box(self.entries[head].hash));
    }

    /// The entry for `key`, and whether it had to be added (Redis: `dictAddOrFind`).
    pub fn find_or_add(&mut self, key: K, value: impl FnOnce() -> V) -> (Index, bool) {
        let hash = self.hash(key.as_ref());
        self.find_or_add_hashed(key, hash, value)
    }

    /// The same for a key whose [hash](Self::hash) is known.
    #[inline]
    pub fn find_or_add_hashed(
        &mut self,
        key: K,
        hash: Hash,
        value: impl FnOnce() -> V,
    ) -> (Index, bool) {
        debug_assert_eq!(hash, self.hash(key.as_ref()));
        self.rehash(1);
        if let Some(found) = self.search(hash, key.as_ref()) {
            return (found, false);
        }
        self.key_bytes += Name::heap_bytes(key.as_ref());
        let added = self.entries.insert(DictEntry {
            key,
            value: value(),
            hash,
            next: None,
        });
        self.link(usize::from(self.rehashidx.is_some()), added);
        self.resize_if_needed();
        (added, true)
    }

    /// Takes an entry out (Redis: `dictDelete`).
    pub fn delete(&mut self, index: Index) -> DictEntry<K, V> {
        let entry = self.entries.remove(index);
        self.key_bytes -= Name::heap_bytes(entry.key());
        let unlinked = (0..2).any(|table| self.unlink(table, index, &entry));
        debug_assert!(unlinked, "an entry is in one of the two tables");
        self.rehash(1);
        self.resize_if_needed();
        entry
    }

    /// Every entry exactly once, rehash or not: this walks the arena and not the chains.
    pub fn iter(&self) -> impl Iterator<Item = &DictEntry<K, V>> {
        self.entries.iter().map(|(_, entry)| entry)
    }

    /// The first entry from `start` on, in the order of [`Self::iter`] (Redis: `dictScan`).
    pub fn first_from(&self, start: Index) -> Option<Index> {
        self.entries.first_from(start)
    }

    /// Moves up to `steps` buckets, if a rehash is under way (Redis: `dictRehash`).
    #[inline]
    pub fn rehash(&mut self, steps: usize) {
        for _ in 0..steps {
            let Some(rehashidx) = self.rehashidx else {
                return;
            };
            self.rehash_step(rehashidx);
        }
    }

    fn rehash_step(&mut self, mut rehashidx: usize) {
        let end = self.ht[0].size().min(rehashidx + EMPTY_VISITS);
        let mut chain = None;
        while chain.is_none() && rehashidx < end {
            chain = self.ht[0].table[rehashidx].take();
            rehashidx += 1;
        }
        while let Some(index) = chain {
            chain = self.entries[index].next;
            self.link(1, index);
        }
        self.rehashidx = Some(rehashidx);
        if rehashidx == self.ht[0].size() {
            self.ht[0] = std::mem::take(&mut self.ht[1]);
            self.rehashidx = None;
            self.resize_if_needed();
        }
    }

    /// Starts a rehash if the table is full or sparse (Redis: `dictExpand`, `dictResize`).
    #[inline]
    fn resize_if_needed(&mut self) {
        let used = self.len();
        let size = self.ht[0].size();
        let wanted = if used > size {
            used.next_power_of_two()
        } else if used * SPARSE < size {
            (size / MOST_SHRINKAGE).max(INITIAL_SIZE)
        } else {
            size
        };
        if wanted != size && self.rehashidx.is_none() {
            self.ht[1] = Dictht::with_size(wanted);
            self.rehashidx = Some(0);
        }
    }

    #[inline]
    pub fn hash(&self, key: &[u8]) -> Hash {
        self.hasher.hash(key) as Hash
    }

    #[inline]
    fn search(&self, hash: Hash, key: &[u8]) -> Option<Index> {
        let [old, new] = &self.ht;
        let found = self.search_chain(old.table[old.bucket(hash)], hash, key);
        if found.is_some() || self.rehashidx.is_none() {
            return found;
        }
        self.search_chain(new.table[new.bucket(hash)], hash, key)
    }

    #[inline]
    fn search_chain(&self, mut next: Option<Index>, hash: Hash, key: &[u8]) -> Option<Index> {
        while let Some(index) = next {
            let entry = &self.entries[index];
            if entry.hash == hash && is_same(entry.key(), key) {
                return Some(index);
            }
            next = entry.next;
        }
        None
    }

    /// Puts an entry at the head of its chain in `ht[table]`.
    fn link(&mut self, table: usize, index: Index) {
        let ht = &mut self.ht[table];
        let entry = &mut self.entries[index];
        let bucket = ht.bucket(entry.hash);
        entry.next = ht.table[bucket].replace(index);
    }

    /// Closes the gap that `entry` left at `index`. Returns whether that was in `ht[table]`.
    fn unlink(&mut self, table: usize, index: Index, entry: &DictEntry<K, V>) -> bool {
        let bucket = self.ht[table].bucket(entry.hash);
        let mut link = &mut self.ht[table].table[bucket];
        while let Some(current) = *link {
            if current == index {
                *link = entry.next;
                return true;
            }
            link = &mut self.entries[current].next;
        }
        false
    }
}

/// The dict's insides, for `DEBUG PUBSUB` and for tests.
impl<K: AsRef<[u8]>, V> Dict<K, V> {
    pub fn tables(&self) -> &[Dictht; 2] {
        &self.ht
    }

    pub fn rehashidx(&self) -> Option<usize> {
        self.rehashidx
    }

    pub fn chain(&self, table: usize, bucket: usize) -> impl Iterator<Item = &DictEntry<K, V>> {
        let entry = |index: Option<Index>| index.map(|index| &self.entries[index]);
        std::iter::successors(entry(self.ht[table].table[bucket]), move |last| {
            entry(last.next)
        })
    }

    /// Panics unless each entry is in exactly the chain where a lookup would seek it.
    #[cfg(test)]
    pub fn check_invariants(&self) {
        assert_eq!(self.rehashidx.is_some(), self.ht[1].size() > 0);
        let mut chained = 0;
        for (table, ht) in self.ht.iter().enumerate() {
            for bucket in 0..ht.size() {
                for entry in self.chain(table, bucket) {
                    assert_eq!(ht.bucket(self.hash(entry.key())), bucket);
                    assert!(table == 1 || bucket >= self.rehashidx.unwrap_or(0));
                    chained += 1;
                }
            }
        }
        assert_eq!(chained, self.len());
    }
}

impl<K, V> ops::Index<Index> for Dict<K, V> {
    type Output = DictEntry<K, V>;

    #[inline]
    fn index(&self, index: Index) -> &Self::Output {
        &self.entries[index]
    }
}

impl<K, V> ops::IndexMut<Index> for Dict<K, V> {
    #[inline]
    fn index_mut(&mut self, index: Index) -> &mut Self::Output {
        &mut self.entries[index]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn filled(seed: u8, count: u16) -> Dict<[u8; 2], u16> {
        let mut dict = Dict::new(&[seed; 16]);
        for n in 0..count {
            dict.find_or_add(n.to_le_bytes(), || n);
        }
        dict
    }

    #[test]
    fn it_behaves_like_a_map_while_it_grows_and_shrinks() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut dict = Dict::new(&[7; 16]);
        let mut model = BTreeMap::new();
        let mut checks_during_rehash = 0;
        for step in 0..12_000_u32 {
            let key = random.u16(..200).to_le_bytes();
            let growing = step / 2000 % 2 == 0;
            if random.u8(..100) < if growing { 90 } else { 2 } {
                let (_, added) = dict.find_or_add(key, || step);
                assert_eq!(added, !model.contains_key(&key));
                model.entry(key).or_insert(step);
            } else {
                let deleted = dict.find(&key).map(|index| dict.delete(index).value);
                assert_eq!(deleted, model.remove(&key));
            }
            if dict.rehashidx.is_some() || step % 100 == 0 {
                checks_during_rehash += usize::from(dict.rehashidx.is_some());
                let keys = [(); 5].map(|()| random.u16(..200).to_le_bytes());
                let found = dict.find_together::<5>(&keys.each_ref().map(|key| &key[..]));
                let values = found.map(|index| index.map(|index| &dict[index].value));
                assert_eq!(values, keys.map(|key| model.get(&key)));
                dict.check_invariants();
                let mut seen: Vec<_> = dict.iter().map(|entry| (entry.key, entry.value)).collect();
                seen.sort();
                assert_eq!(seen, Vec::from_iter(model.clone()));
            }
        }
        assert!(checks_during_rehash > 100, "{checks_during_rehash}");
    }

    #[test]
    fn a_resize_is_spread_over_later_operations() {
        let mut dict = filled(1, 1025);
        assert_eq!(
            (dict.ht[0].size(), dict.ht[1].size(), dict.rehashidx),
            (1024, 2048, Some(0))
        );
        dict.find(b"any");
        assert!((1..=EMPTY_VISITS).contains(&dict.rehashidx.unwrap()));
        dict.rehash(1024);
        assert_eq!((dict.ht[0].size(), dict.rehashidx), (2048, None));
    }

    #[test]
    fn an_emptied_dict_returns_to_its_first_size() {
        let mut dict = filled(1, 5000);
        for n in 0..5000_u16 {
            let index = dict.find(&n.to_le_bytes()).unwrap();
            assert_eq!(dict.delete(index).value, n);
        }
        dict.rehash(1000);
        assert_eq!((dict.ht[0].size(), dict.ht[1].size()), (INITIAL_SIZE, 0));
    }

    #[test]
    fn the_seed_decides_the_buckets() {
        assert_ne!(filled(1, 64).ht[0].table, filled(2, 64).ht[0].table);
    }
}
