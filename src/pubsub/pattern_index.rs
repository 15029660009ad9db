//! Finds the patterns that match a channel without trying them all, as Redis does.
//!
//! A channel that matches `user:*:17` must start with `user:` and end with `:17`. Each pattern
//! is filed under one such [`Key`], the one that the fewest others use so far, in a trie of
//! prefixes, of reversed suffixes or of inner fragments. A channel walks the tries and meets
//! only the patterns whose key it contains. The tries just nominate; the matcher decides.
//!
//! A pattern without any literal has the empty prefix as its key, so every channel meets it.
//!
//! Nothing here is hashed, so there are no collisions to provoke and no table to rehash.

mod entries;
mod key;
mod small_bytes;
#[cfg(test)]
mod tests;
mod trie;

use std::cmp::Reverse;
use std::num::NonZeroU32;

use crate::stringmatch::string_match;
use entries::{Bucket, Entries, Entry};
use key::{Key, Place, keys};
use trie::Trie;

/// Work is counted in units of about 10 ns, in which a trie or the matcher reads this much.
const BYTES_PER_WORK_UNIT: usize = 4;

/// A set of distinct patterns, each known by an id that the caller chooses.
#[derive(Default)]
pub struct PatternIndex {
    prefixes: Trie,
    suffixes: Trie,
    fragments: Trie,
    entries: Entries,
    /// Numbers the searches, to tell which buckets the current one has tried.
    searches: u64,
}

impl PatternIndex {
    pub fn new(_seed: [u8; 16]) -> Self {
        Self::default()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Adds a pattern under an id that is not in use. Ids index a table, so keep them small.
    pub fn insert(&mut self, id: NonZeroU32, pattern: &[u8]) {
        // Between equally crowded keys, the longer one should occur in fewer channels.
        let (key_number, key) = keys(pattern)
            .enumerate()
            .min_by_key(|(_, key)| (self.crowd(key), Reverse(key.bytes.len())))
            .expect("every pattern has a key");
        let entry = Entry::new(pattern, key_number);
        self.update_bucket(&key, |entries, bucket| entries.insert(bucket, id, entry));
    }

    /// Removes a pattern that was inserted under `id`.
    pub fn remove(&mut self, id: NonZeroU32, pattern: &[u8]) {
        let key = keys(pattern).nth(self.entries[id].key_number).expect("the inserted pattern");
        self.update_bucket(&key, |entries, bucket| entries.remove(bucket, id));
    }

    /// Appends the id of each pattern that matches `channel`, once and in no particular order.
    ///
    /// Returns a rough count of the work done, in units of 10 ns.
    pub fn find_matches(&mut self, channel: &[u8], found: &mut Vec<NonZeroU32>) -> usize {
        self.searches += 1;
        let mut matched_bytes = 0;
        let mut try_bucket = |first: NonZeroU32| {
            // A fragment can occur many times in one channel.
            if std::mem::replace(&mut self.entries[first].last_search, self.searches)
                == self.searches
            {
                return;
            }
            for (id, entry) in self.entries.bucket_from(first) {
                matched_bytes += entry.pattern.len() + channel.len();
                if string_match(&entry.pattern, channel) {
                    found.push(id);
                }
            }
        };

        let mut walked_bytes = self.prefixes.walk(channel.iter(), &mut try_bucket);
        walked_bytes += self.suffixes.walk(channel.iter().rev(), &mut try_bucket);
        walked_bytes += self.fragments.walk_from_every_byte(channel, &mut try_bucket);
        1 + (walked_bytes + matched_bytes) / BYTES_PER_WORK_UNIT
    }

    /// How many patterns are filed under `key`.
    fn crowd(&self, key: &Key) -> u32 {
        let trie = match key.place {
            Place::Prefix => &self.prefixes,
            Place::Suffix => &self.suffixes,
            Place::Anywhere => &self.fragments,
        };
        trie.get(&key.bytes).map_or(0, |bucket| bucket.len)
    }

    fn update_bucket(&mut self, key: &Key, change: impl FnOnce(&mut Entries, &mut Bucket)) {
        let trie = match key.place {
            Place::Prefix => &mut self.prefixes,
            Place::Suffix => &mut self.suffixes,
            Place::Anywhere => &mut self.fragments,
        };
        trie.update(&key.bytes, |bucket| change(&mut self.entries, bucket));
    }

    /// Panics unless every pattern is in the bucket of its key and nothing unused is kept.
    #[cfg(test)]
    pub fn check_invariants(&self) {
        let mut filed = 0;
        for (place, trie) in [
            (Place::Prefix, &self.prefixes),
            (Place::Suffix, &self.suffixes),
            (Place::Anywhere, &self.fragments),
        ] {
            trie.check_invariants(&[], &mut |path, bucket| {
                for entry in self.entries.check_bucket(bucket) {
                    let key = keys(&entry.pattern).nth(entry.key_number).unwrap();
                    assert_eq!((key.place, &key.bytes[..]), (place, path));
                    filed += 1;
                }
            });
        }
        assert_eq!(filed, self.len());
        self.entries.check_invariants();
    }
}
