//! A radix trie from keys to buckets of patterns.
//!
//! A node's children lie side by side, in the order of the bytes that lead to them. A bitmap of
//! those bytes finds the right one without a search: its position is the number of bits below.
//!
//! Invariant: every node but the root holds a pattern or has at least two children, so there
//! are at most two nodes for each key, however long.

use std::hint::black_box;
use std::mem;

use super::entries::Bucket;
use crate::name::Name;

/// Comparing this many bytes takes about as long as one step to a child.
const BYTES_PER_STEP: usize = 4;

/// A node and all below it. The root's label is empty.
#[derive(Default)]
pub struct Trie {
    /// The bytes that all keys here share, after the byte that led to this node.
    label: Name,
    bucket: Bucket,
    edges: ByteSet,
    children: Vec<Trie>,
}

/// How far the preloading for one text has come.
#[derive(Clone, Copy)]
struct Walk<'a> {
    node: &'a Trie,
    text: &'a [u8],
    depth: usize,
}

impl Trie {
    /// Calls `visit` with each bucket in use whose key is a prefix of `text`. Returns the work done.
    #[inline(always)]
    pub fn walk<'a>(
        &self,
        mut text: impl ExactSizeIterator<Item = &'a u8>,
        visit: &mut impl FnMut(&Bucket),
    ) -> usize {
        let len = text.len();
        let mut steps = 0;
        let mut node = self;
        while node.label.iter().all(|byte| text.next() == Some(byte)) {
            if !node.bucket.is_empty() {
                visit(&node.bucket);
            }
            let Some(child) = text.next().and_then(|&byte| node.child(byte)) else {
                break;
            };
            node = child;
            steps += 1;
        }
        steps + (len - text.len()) / BYTES_PER_STEP
    }

    /// Like [`Self::walk`], for each occurrence of a non-empty key anywhere in `text`.
    pub fn walk_from_every_byte(&self, text: &[u8], visit: &mut impl FnMut(&Bucket)) -> usize {
        if self.children.is_empty() {
            return 0;
        }
        let mut work = text.len() / BYTES_PER_STEP;
        for (index, &byte) in text.iter().enumerate() {
            if let Some(child) = self.child(byte) {
                work += 1 + child.walk(text[index + 1..].iter(), visit);
            }
        }
        work
    }

    /// Reads the nodes that walks of `texts` are likely to meet, only to have them in the cache.
    /// All go down a level together, so that their waits for memory overlap.
    pub fn preload<'a, const N: usize>(
        &self,
        texts: impl Iterator<Item = &'a [u8]>,
        byte_at: impl Fn(&[u8], usize) -> Option<u8>,
    ) {
        const MOST_LEVELS: usize = 12;
        if self.children.is_empty() {
            return;
        }
        let mut walks = [Walk {
            node: self,
            text: &[],
            depth: 0,
        }; N];
        let mut count = 0;
        for (walk, text) in walks.iter_mut().zip(texts) {
            walk.text = text;
            count += 1;
        }
        for _ in 0..MOST_LEVELS {
            let mut has_moved = false;
            for walk in &mut walks[..count] {
                let at = walk.depth + walk.node.label.len();
                if let Some(child) = byte_at(walk.text, at).and_then(|byte| walk.node.child(byte)) {
                    walk.node = child;
                    walk.depth = at + 1;
                    has_moved = true;
                }
            }
            if !black_box(has_moved) {
                break;
            }
        }
    }

    /// `text` from the first byte that begins a key, if one comes early.
    pub fn skip_to_key<'a>(&self, text: &'a [u8]) -> &'a [u8] {
        let first = text
            .iter()
            .take(32)
            .position(|&byte| self.edges.contains(byte));
        first.map_or(&[], |at| &text[at..])
    }

    pub fn get(&self, mut key: &[u8]) -> Option<&Bucket> {
        let mut node = self;
        while let [byte, rest @ ..] = key.strip_prefix(&*node.label)? {
            node = node.child(*byte)?;
            key = rest;
        }
        Some(&node.bucket)
    }

    /// Lets `change` work on the bucket of `key`, which is made if it is missing and dropped if
    /// it is left empty.
    pub fn update(&mut self, key: &[u8], change: impl FnOnce(&mut Bucket)) {
        let mut node = self;
        let mut rest = key;
        while let [byte, ref below @ ..] = *rest {
            let is_root = rest.len() == key.len();
            let (position, left) = node.make_way(byte, below);
            if !left.is_empty() {
                node = &mut node.children[position];
                rest = left;
                continue;
            }
            let child = &mut node.children[position];
            change(&mut child.bucket);
            if child.bucket.is_empty() && child.children.is_empty() {
                node.remove_child(byte);
            } else {
                child.merge_if_needless();
            }
            if !is_root {
                node.merge_if_needless();
            }
            return;
        }
        change(&mut node.bucket);
    }

    /// Sees to it that `byte` leads to a child whose label is a prefix of `text`. Returns the
    /// child's position, and the text behind its label.
    #[inline]
    fn make_way<'a>(&mut self, byte: u8, text: &'a [u8]) -> (usize, &'a [u8]) {
        let position = self.edges.count_below(byte);
        if !self.edges.contains(byte) {
            let leaf = Trie {
                label: text.into(),
                ..Trie::default()
            };
            self.add_child(byte, leaf);
            return (position, &[]);
        }
        let child = &mut self.children[position];
        let pairs = child.label.iter().zip(text);
        let shared = pairs.take_while(|(ours, theirs)| ours == theirs).count();
        if shared < child.label.len() {
            child.split_label(shared);
        }
        (position, &text[shared..])
    }

    #[inline]
    fn child(&self, byte: u8) -> Option<&Trie> {
        self.edges
            .contains(byte)
            .then(|| &self.children[self.edges.count_below(byte)])
    }

    fn add_child(&mut self, byte: u8, child: Trie) {
        // Most nodes have two children, and a vector would begin with room for four.
        if self.children.is_empty() {
            self.children.reserve_exact(2);
        }
        self.children.insert(self.edges.count_below(byte), child);
        self.edges.toggle(byte);
    }

    fn remove_child(&mut self, byte: u8) -> Trie {
        let child = self.children.remove(self.edges.count_below(byte));
        if self.children.len() * 8 <= self.children.capacity() {
            self.children.shrink_to(self.children.len() * 2);
        }
        self.edges.toggle(byte);
        child
    }

    /// Keeps `len` bytes of the label here and moves everything else down into a child.
    fn split_label(&mut self, len: usize) {
        let mut lower = mem::take(self);
        let byte = lower.label[len];
        self.label = lower.label[..len].into();
        lower.label = lower.label[len + 1..].into();
        self.add_child(byte, lower);
    }

    /// Undoes [`Self::split_label`], if this node has no pattern and only one child.
    fn merge_if_needless(&mut self) {
        if !self.bucket.is_empty() || self.children.len() != 1 {
            return;
        }
        let byte = self.edges.lowest();
        let lower = self.remove_child(byte);
        let label = [&*self.label, &[byte], &*lower.label].concat();
        *self = Trie {
            label: label[..].into(),
            ..lower
        };
    }

    /// Checks the shape below this node, reached by `path`, and visits each bucket with its key.
    #[cfg(test)]
    pub fn check_invariants(&self, path: &[u8], visit: &mut impl FnMut(&[u8], &Bucket)) {
        let key = [path, &self.label].concat();
        visit(&key, &self.bucket);
        let edges: Vec<u8> = (0..=u8::MAX)
            .filter(|&byte| self.edges.contains(byte))
            .collect();
        assert_eq!(edges.len(), self.children.len());
        for (byte, child) in edges.into_iter().zip(&self.children) {
            assert!(
                !child.bucket.is_empty() || child.children.len() > 1,
                "a needless node"
            );
            child.check_invariants(&[&key[..], &[byte]].concat(), visit);
        }
    }
}

/// A bitmap of bytes, with running totals so that counting looks at one word.
#[derive(Default)]
struct ByteSet {
    words: [u32; 8],
    /// The number of members in all earlier words.
    before: [u8; 8],
}

impl ByteSet {
    fn locate(byte: u8) -> (usize, u32) {
        (usize::from(byte / 32), 1 << (byte % 32))
    }

    fn contains(&self, byte: u8) -> bool {
        let (word, bit) = Self::locate(byte);
        self.words[word] & bit != 0
    }

    fn count_below(&self, byte: u8) -> usize {
        let (word, bit) = Self::locate(byte);
        usize::from(self.before[word]) + (self.words[word] & (bit - 1)).count_ones() as usize
    }

    fn toggle(&mut self, byte: u8) {
        let (word, bit) = Self::locate(byte);
        self.words[word] ^= bit;
        let change = if self.contains(byte) { 1 } else { -1 };
        for count in &mut self.before[word + 1..] {
            *count = count.wrapping_add_signed(change);
        }
    }

    fn lowest(&self) -> u8 {
        let word = self.words.iter().position(|&word| word != 0);
        let word = word.expect("the set is not empty");
        (word as u32 * 32 + self.words[word].trailing_zeros()) as u8
    }
}
