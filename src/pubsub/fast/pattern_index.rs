//! An index that finds the patterns which match a channel.
//!
//! - Replaces: a call of the matcher for every pattern. Redis has no such index.
//! - Gains: the cost of a publish follows the patterns that match, not all that there are.
//! - Held to the plain path by: `short_patterns_agree_with_the_plain_walk_under_churn`.
//!
//! A channel that matches `user:*:17` must start with `user:` and end with `:17`. Each pattern
//! is filed under one such [`Key`], the one that the fewest others use so far, in a trie of
//! prefixes, of reversed suffixes or of inner fragments. A channel walks the tries and meets
//! only the patterns whose key it contains. The tries just nominate; the matcher decides.
//! The exceptions are the commonest shapes, `key*`, `*key` and `*key*`, where having the key is
//! the whole of matching.
//!
//! A pattern without any literal has the empty prefix as its key, so every channel meets it.
//!
//! Nothing here is hashed, so there are no collisions to provoke and no table to rehash.

mod entries;
mod key;
#[cfg(test)]
mod tests;
mod trie;

use std::cmp::Reverse;
use std::num::NonZeroU32;

use crate::stringmatch::string_match;
use crate::work::Work;
use entries::{Bucket, Entries};
use key::{Key, Place, keys, plain_prefix};
use trie::Trie;

/// The tries of this many patterns tend to stay in the processor's cache.
const CACHED_PATTERNS: usize = 2000;

/// A set of distinct patterns, each known by an id that the caller chooses.
#[derive(Default)]
pub struct PatternIndex {
    prefixes: Trie,
    suffixes: Trie,
    fragments: Trie,
    entries: Entries,
    len: usize,
    /// Numbers the searches, to tell which buckets the current one has tried.
    searches: u64,
}

impl PatternIndex {
    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Adds a pattern under an id that is not in use. Ids index a table, so keep them small.
    pub fn insert(&mut self, id: NonZeroU32, pattern: &[u8]) {
        self.len += 1;
        if let Some(prefix) = plain_prefix(pattern) {
            return self.prefixes.update(prefix, |bucket| match bucket.decided {
                None => bucket.decided = Some(id),
                Some(_) => self.entries.insert(bucket, id, pattern, 0),
            });
        }
        // Between equally crowded keys, the longer one should occur in fewer channels.
        let (key_number, key) = (0..)
            .zip(keys(pattern))
            .min_by_key(|(_, key)| (self.crowd(key), Reverse(key.bytes.len())))
            .expect("every pattern has a key");
        self.update_bucket(&key, |entries, bucket| {
            if bucket.decided.is_none() && key.decides(pattern) {
                bucket.decided = Some(id);
            } else {
                entries.insert(bucket, id, pattern, key_number);
            }
        });
    }

    /// Removes a pattern that was inserted under `id`.
    pub fn remove(&mut self, id: NonZeroU32, pattern: &[u8]) {
        self.len -= 1;
        if let Some(prefix) = plain_prefix(pattern)
            && self.entries.get(id).is_none()
        {
            return self.prefixes.update(prefix, |bucket| bucket.decided = None);
        }
        // A pattern without an entry is decided by its key, the only one it has.
        let key_number = self.entries.get(id).map_or(0, |entry| entry.key_number);
        let key = keys(pattern)
            .nth(key_number.into())
            .expect("the pattern that was inserted");
        self.update_bucket(&key, |entries, bucket| {
            if bucket.decided == Some(id) {
                bucket.decided = None;
            } else {
                entries.remove(bucket, id);
            }
        });
    }

    /// Appends the id of each pattern that matches `channel`, once and in no particular order.
    ///
    /// Returns the work of finding them.
    pub fn find_matches(&mut self, channel: &[u8], found: &mut Vec<NonZeroU32>) -> Work {
        self.searches += 1;
        let mut matching = Work::NONE;
        let mut try_bucket = |bucket: &Bucket| {
            // A fragment can occur many times in one channel.
            if bucket.last_search.replace(self.searches) == self.searches {
                return;
            }
            found.extend(bucket.decided);
            for entry in bucket.others.iter(&self.entries.nodes) {
                matching += Work::matching(&entry.pattern, channel);
                if string_match(&entry.pattern, channel) {
                    found.push(entry.id);
                }
            }
        };

        let mut steps = self.prefixes.walk(channel.iter(), &mut try_bucket);
        steps += self.suffixes.walk(channel.iter().rev(), &mut try_bucket);
        steps += self
            .fragments
            .walk_from_every_byte(channel, &mut try_bucket);
        matching + Work::STEP * steps
    }

    /// Makes it quicker to search for up to `N` channels next, if the tries outgrow the cache.
    pub fn preload<'a, const N: usize>(&self, channels: impl Iterator<Item = &'a [u8]> + Clone) {
        if self.len > CACHED_PATTERNS {
            let forwards = |text: &[u8], at| text.get(at).copied();
            let backwards = |text: &[u8], at| text.iter().nth_back(at).copied();
            self.prefixes.preload::<N>(channels.clone(), forwards);
            self.suffixes.preload::<N>(channels.clone(), backwards);
            self.fragments
                .preload::<N>(channels.map(|c| self.fragments.skip_to_key(c)), forwards);
        }
    }

    /// How many patterns the matcher must try on a channel that has `key`.
    fn crowd(&self, key: &Key) -> usize {
        let trie = match key.place {
            Place::Prefix => &self.prefixes,
            Place::Suffix => &self.suffixes,
            Place::Anywhere => &self.fragments,
        };
        trie.get(&key.bytes).map_or(0, |bucket| bucket.others.len())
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
        let mut decided = 0;
        let mut listed = 0;
        for (place, trie) in [
            (Place::Prefix, &self.prefixes),
            (Place::Suffix, &self.suffixes),
            (Place::Anywhere, &self.fragments),
        ] {
            trie.check_invariants(&[], &mut |path, bucket| {
                decided += bucket.decided.iter().count();
                bucket.others.check_invariants(&self.entries.nodes);
                for entry in bucket.others.iter(&self.entries.nodes) {
                    assert!(std::ptr::eq(self.entries.get(entry.id).unwrap(), entry));
                    let key = keys(&entry.pattern).nth(entry.key_number.into()).unwrap();
                    assert_eq!((key.place, &key.bytes[..]), (place, path));
                    listed += 1;
                }
            });
        }
        assert_eq!(decided + listed, self.len);
        assert_eq!(self.entries.nodes.len(), listed);
    }
}
