//! What a match can cost, and the limits that keep it short.
//!
//! The pieces of a glob before its first star and after its last are compared once. A piece
//! between two stars is searched for, which reads the whole name, and reads it again for every 64
//! tokens if the piece has `?` or a class in it.

use std::ops::{AddAssign, SubAssign};

use super::token::{Token, Tokens};
use crate::work::Work;

/// A pattern with `?` or a class may be this long.
pub const LONGEST_WILD_PATTERN: usize = 16 * 1024;
/// A name of this length is always matched.
const ORDINARY_NAME: usize = 1024;
/// A longer one only if the searches read no more than this in all, which takes about 10 ms.
const MOST_BYTES_READ: usize = 8 << 20;

/// What a search costs before it has set itself up, in passes.
const PLAIN_SEARCH: usize = 2;
const WILD_SEARCH: usize = 6;
const TOKENS_PER_PASS: usize = 64;

/// Whether a client's pattern is refused.
pub fn is_too_long(pattern: &[u8]) -> bool {
    pattern.len() > LONGEST_WILD_PATTERN && memchr::memchr2(b'?', b'[', pattern).is_some()
}

/// How many times, at worst, some globs read a name that they are all tried on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Passes(usize);

impl Passes {
    /// The searches of one glob read different parts of a name, so the dearest stands for them all.
    pub fn of(pattern: &[u8]) -> Self {
        if memchr::memchr_iter(b'*', pattern).nth(1).is_none() {
            return Self(0);
        }
        let mut most = 0;
        let mut width: usize = 0;
        let mut is_wild = false;
        let after_first_star = Tokens::new(pattern).skip_while(|it| !matches!(it, Token::Stars));
        for token in after_first_star.skip(1) {
            if matches!(token, Token::Stars) {
                let wild = WILD_SEARCH + width.div_ceil(TOKENS_PER_PASS);
                most = most.max(if is_wild { wild } else { PLAIN_SEARCH });
                width = 0;
                is_wild = false;
            } else {
                width += 1;
                is_wild |= !matches!(token, Token::Byte(_));
            }
        }
        Self(most)
    }

    /// Whether trying the globs on `name` is sure to be quick, or is ordinary use.
    #[inline]
    pub fn can_afford(self, name: &[u8]) -> bool {
        name.len() <= ORDINARY_NAME || self.0.saturating_mul(name.len()) <= MOST_BYTES_READ
    }

    /// What may be spent on a name that cannot be refused. It is more, because going past it costs
    /// clients their connections. However long the name is, a few short globs fit.
    pub fn budget_for(name: &[u8]) -> Self {
        const FEWEST_PASSES: usize = 8;
        Self((4 * MOST_BYTES_READ / name.len().max(1)).max(FEWEST_PASSES))
    }

    #[inline]
    pub fn work_on(self, name: &[u8]) -> Work {
        Work::hashing(self.0.saturating_mul(name.len()).min(MOST_BYTES_READ))
    }
}

impl AddAssign for Passes {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl SubAssign for Passes {
    fn sub_assign(&mut self, other: Self) {
        self.0 -= other.0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_piece_between_stars_is_searched_for() {
        let wide = format!("*{}*", "[ab]".repeat(640));
        let cases = [
            ("news.*", 0, "one star pins both pieces"),
            ("a**b", 0, "a run of stars is one"),
            (r"*a\*b", 0, "an escaped star is a byte"),
            ("*[*]", 0, "so is a star in a class"),
            ("*a*b*", 2, "plain pieces"),
            ("*a*b?*", 7, "the dearest piece counts"),
            (&wide, 16, "a pass for every 64 tokens"),
        ];
        for (pattern, passes, why) in cases {
            assert_eq!(Passes::of(pattern.as_bytes()), Passes(passes), "{why}");
        }
    }
}
