//! Finds a few patterns that match whatever many others match.
//!
//! A channel that matches `app.17.*.error` begins with `app.17.`, the pattern's literal prefix. So
//! `app.17.*` *covers* it, and so do `app.*` and `*`. Covers never overlap, since none of their
//! prefixes begins with another.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use crate::stringmatch;

/// Prefixes are cut to this length, so that covers are short.
const LONGEST_PREFIX: usize = 128;

pub type Prefix = Vec<u8>;

/// What every channel that matches `pattern` begins with, as far as covers go by it.
pub fn prefix_of(pattern: &[u8]) -> Prefix {
    stringmatch::literal_prefix(pattern)
        .take(LONGEST_PREFIX)
        .collect()
}

/// The pattern for all channels that begin with `prefix`.
pub fn pattern_for(prefix: &[u8]) -> Vec<u8> {
    let mut pattern = Vec::new();
    for &byte in prefix {
        if b"*?[\\".contains(&byte) {
            pattern.push(b'\\');
        }
        pattern.push(byte);
    }
    pattern.push(b'*');
    pattern
}

/// The literal prefixes of some patterns, each with how many have it. In sorted order, those that
/// begin alike are neighbours, so this can be walked like a trie.
#[derive(Default)]
pub struct PrefixSet(BTreeMap<Prefix, usize>);

impl PrefixSet {
    pub fn insert(&mut self, pattern: &[u8]) {
        *self.0.entry(prefix_of(pattern)).or_default() += 1;
    }

    pub fn remove(&mut self, pattern: &[u8]) {
        let prefix = prefix_of(pattern);
        let count = self.0.get_mut(&prefix).expect("it was inserted");
        *count -= 1;
        if *count == 0 {
            self.0.remove(&prefix);
        }
    }

    /// The prefixes of at most `most` covers for all of the patterns, in order.
    ///
    /// It begins with one, and splits the widest for as long as there is room. So the time depends
    /// on `most`, and hardly on the number of patterns.
    pub fn cover(&self, most: usize) -> Vec<Prefix> {
        let Some(first) = self.0.keys().next() else {
            return Vec::new();
        };
        let by_width = |prefix: Prefix| (prefix.len(), prefix);
        let root = common_start(first, self.last_under(&[]));
        let mut to_split = BTreeSet::from([by_width(root)]);
        let mut covers = Vec::new();
        while let Some((_, stem)) = to_split.pop_first() {
            let room = most - covers.len() - to_split.len();
            match self.split(&stem, room) {
                Some(branches) => to_split.extend(branches.into_iter().map(by_width)),
                None => covers.push(stem),
            }
        }
        covers.sort();
        covers
    }

    /// Longer prefixes that can take the place of `stem`, if no more than `room` are needed.
    fn split(&self, stem: &[u8], room: usize) -> Option<Vec<Prefix>> {
        if self.0.contains_key(stem) {
            return None;
        }
        let mut branches = Vec::new();
        let mut done = stem;
        while let Some(first) = self.first_after(done)
            && first.starts_with(stem)
        {
            if branches.len() == room {
                return None;
            }
            done = self.last_under(&first[..=stem.len()]);
            branches.push(common_start(first, done));
        }
        Some(branches)
    }

    fn first_after(&self, prefix: &[u8]) -> Option<&[u8]> {
        let mut later = self.0.range::<[u8], _>((Excluded(prefix), Unbounded));
        later.next().map(|(first, _)| first.as_slice())
    }

    /// The last prefix that begins with `stem`.
    fn last_under(&self, stem: &[u8]) -> &[u8] {
        let mut highest = stem.to_vec();
        highest.resize(LONGEST_PREFIX, u8::MAX);
        let (last, _) = self.0.range(..=highest).next_back().expect("there is one");
        last
    }
}

fn common_start(one: &[u8], other: &[u8]) -> Prefix {
    let shared = one.iter().zip(other).take_while(|(a, b)| a == b);
    one[..shared.count()].to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stringmatch::string_match;

    fn covers_of(patterns: &[&[u8]], most: usize) -> Vec<Vec<u8>> {
        let mut prefixes = PrefixSet::default();
        patterns.iter().for_each(|pattern| prefixes.insert(pattern));
        let covers = prefixes.cover(most);
        covers.iter().map(|prefix| pattern_for(prefix)).collect()
    }

    #[test]
    fn covers_are_as_narrow_as_there_is_room_for() {
        let cases = [
            ("app.1.* app.2.* app.3.*", 2, "app.*"),
            ("app.1.* app.2.* log.a? log.b?", 3, "app.1.* app.2.* log.*"),
            ("app.* app.1.* log", 2, "app.* log*"),
            ("app.* log.* *.error", 2, "*"),
            (r"a\*b1* a\*b2*", 1, r"a\*b*"),
        ];
        for (patterns, most, expected) in cases {
            let list = Vec::from_iter(patterns.split(' ').map(str::as_bytes));
            let covers = covers_of(&list, most).join(&b' ');
            assert_eq!(covers, expected.as_bytes(), "{patterns}");
        }
    }

    #[test]
    fn a_channel_that_matches_a_pattern_matches_exactly_one_cover() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = || {
            let length = random.usize(1..5);
            Vec::from_iter((0..length).map(|_| random.choice(*b"aaabb\xff*?[]\\").unwrap()))
        };
        let mut matched = 0;
        for most in (1..8).cycle().take(1000) {
            let patterns = [(); 6].map(|()| word());
            let covers = covers_of(&patterns.each_ref().map(Vec::as_slice), most);
            assert!(covers.len() <= most);
            for channel in (0..30).map(|_| word()) {
                let matches = |pattern: &&Vec<u8>| string_match(pattern, &channel);
                let least = patterns.iter().filter(matches).count().min(1);
                assert!((least..=1).contains(&covers.iter().filter(matches).count()));
                matched += least;
            }
        }
        assert!(matched > 1000);
    }
}
