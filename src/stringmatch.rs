//! The glob matcher (Redis: `stringmatchlen`).
//!
//! Redis recurses at each star and tries every split of the text. Here the stars cut the
//! pattern into segments, and every token of a segment takes exactly one byte. The first
//! segment must sit at the start of the text and the last at its end. Each one in between takes
//! its leftmost place, which leaves the most room for the others, so no choice is ever undone.
//!
//! The answers are those of Redis on x86, quirks included. The syntax lives in [`token`].

mod cost;
mod segment;
mod sieve;
#[cfg(test)]
mod tests;
mod token;

pub use cost::{LONGEST_WILD_PATTERN, Passes, is_too_long};
use segment::Segment;
pub use token::{Token, Tokens};

/// Redis gives up past this depth of recursion: one level for each run of stars that has more
/// pattern after it.
const MAX_STAR_RUNS: usize = 1000;

/// The bytes that every text which matches `pattern` begins with.
pub fn literal_prefix(pattern: &[u8]) -> impl Iterator<Item = u8> {
    Tokens::new(pattern).map_while(|token| match token {
        Token::Byte(byte) => Some(byte),
        _ => None,
    })
}

/// Whether the glob `pattern` matches the whole of `text`.
pub fn string_match(pattern: &[u8], mut text: &[u8]) -> bool {
    if text.is_empty() {
        return pattern.is_empty();
    }

    // Most patterns fail within a few bytes, so the head is compared as it is read.
    let mut tokens = Tokens::new(pattern);
    text = tokens.skip_shared(text);
    loop {
        match (tokens.next(), text) {
            (None, _) => return text.is_empty(),
            (Some(Token::Stars), _) => break,
            (Some(token), [byte, rest @ ..]) if token.accepts(*byte) => text = rest,
            _ => return false,
        }
    }

    for _ in 0..MAX_STAR_RUNS {
        if tokens.rest().is_empty() {
            return true;
        }
        let Some(segment) = Segment::read(&mut tokens, text.len()) else {
            return false;
        };
        if tokens.next().is_none() {
            return segment.ends(text);
        }
        let Some(start) = segment.find(text) else {
            return false;
        };
        text = &text[start + segment.width()..];
    }
    tokens.rest().is_empty()
}
