//! The keys that a pattern could be filed under: bytes that every match must contain.

use std::iter;

use crate::stringmatch::{Token, Tokens};

/// Bounds the depth of the prefix and suffix tries, which are changed by recursion.
const MAX_ANCHORED_LEN: usize = 1024;

/// Bounds the steps spent on each byte of a channel, where a walk of the fragments may start.
const MAX_FRAGMENT_LEN: usize = 64;

/// What neighbouring fragments of a long literal share: a name this long is whole in one of them.
const OVERLAP: usize = MAX_FRAGMENT_LEN / 2;

/// Bounds the time spent choosing among the keys of a huge pattern.
const MAX_KEYS: usize = 4096;

/// Where in a channel a key must occur.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Prefix,
    Suffix,
    Anywhere,
}

pub struct Key {
    pub place: Place,
    /// In the order that a trie reads them: backwards for a suffix. Only a prefix can be empty.
    pub bytes: Vec<u8>,
}

impl Key {
    /// Whether `pattern`, whose key this is, matches every channel that has the key: it is
    /// `key*`, `*key` or `*key*`.
    pub fn decides(&self, pattern: &[u8]) -> bool {
        let mut tokens = Tokens::new(pattern);
        // A lone `*` is left to the matcher, which knows about the empty channel.
        !self.bytes.is_empty()
            && (self.place == Place::Prefix || matches!(tokens.next(), Some(Token::Stars)))
            && self
                .bytes
                .iter()
                .all(|_| matches!(tokens.next(), Some(Token::Byte(_))))
            && (self.place == Place::Suffix || matches!(tokens.next(), Some(Token::Stars)))
            && tokens.next().is_none()
    }
}

/// The key of a pattern of the commonest shape, `key*`. That is its only key, and decides it.
pub fn plain_prefix(pattern: &[u8]) -> Option<&[u8]> {
    let mut tokens = Tokens::new(pattern);
    let prefix = tokens.take_plain(MAX_ANCHORED_LEN);
    (tokens.rest() == b"*" && !prefix.is_empty()).then_some(prefix)
}

/// The keys of `pattern`: at least one, and always in the same order.
pub fn keys(pattern: &[u8]) -> impl Iterator<Item = Key> {
    let mut keys = literals(pattern).flat_map(keys_of_literal).take(MAX_KEYS);
    let first = keys.next().unwrap_or(Key {
        place: Place::Prefix,
        bytes: Vec::new(),
    });
    iter::once(first).chain(keys)
}

/// The runs of plain bytes in `pattern`, with escapes resolved.
fn literals(pattern: &[u8]) -> impl Iterator<Item = (Place, Vec<u8>)> {
    let mut tokens = Tokens::new(pattern);
    iter::from_fn(move || {
        let at_start = tokens.rest().len() == pattern.len();
        let mut place = if at_start {
            Place::Prefix
        } else {
            Place::Anywhere
        };
        let mut literal = Vec::new();
        loop {
            literal.extend_from_slice(tokens.take_plain(usize::MAX));
            match tokens.next() {
                Some(Token::Byte(escaped)) => literal.push(escaped),
                Some(_) if literal.is_empty() => place = Place::Anywhere,
                Some(_) => return Some((place, literal)),
                None => break,
            }
        }
        if place == Place::Anywhere {
            place = Place::Suffix;
        }
        (!literal.is_empty()).then_some((place, literal))
    })
}

/// A literal is its own key if it is short enough. Otherwise it also offers overlapping
/// fragments, since the bytes that set it apart from its neighbours may lie anywhere in it.
fn keys_of_literal((place, literal): (Place, Vec<u8>)) -> impl Iterator<Item = Key> {
    let max_len = if place == Place::Anywhere {
        MAX_FRAGMENT_LEN
    } else {
        MAX_ANCHORED_LEN
    };
    let bytes = match place {
        Place::Prefix => literal[..literal.len().min(max_len)].to_vec(),
        Place::Suffix => literal.iter().rev().take(max_len).copied().collect(),
        // The first key wins ties, and names tend to differ at their ends.
        Place::Anywhere => literal[literal.len().saturating_sub(max_len)..].to_vec(),
    };

    let starts = if literal.len() > max_len {
        0..literal.len() - OVERLAP
    } else {
        0..0
    };
    let fragments = starts
        .step_by(MAX_FRAGMENT_LEN - OVERLAP)
        .map(move |start| {
            let start = start.min(literal.len() - MAX_FRAGMENT_LEN);
            Key {
                place: Place::Anywhere,
                bytes: literal[start..][..MAX_FRAGMENT_LEN].to_vec(),
            }
        });
    iter::once(Key { place, bytes }).chain(fragments)
}
