//! A set of commands, with one bit for each command's number (Redis: `allowed_commands`).

const WORDS: usize = 4;
const WORD_BITS: usize = u64::BITS as usize;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct CommandSet([u64; WORDS]);

impl CommandSet {
    /// Every command's number must be less than this.
    pub const CAPACITY: usize = WORDS * WORD_BITS;

    #[inline]
    pub fn contains(&self, number: usize) -> bool {
        self.0[number / WORD_BITS] & (1 << (number % WORD_BITS)) != 0
    }

    pub fn insert(&mut self, number: usize) {
        self.0[number / WORD_BITS] |= 1 << (number % WORD_BITS);
    }

    pub fn insert_all(&mut self, others: Self) {
        for (word, other) in self.0.iter_mut().zip(others.0) {
            *word |= other;
        }
    }

    pub fn remove_all(&mut self, others: Self) {
        for (word, other) in self.0.iter_mut().zip(others.0) {
            *word &= !other;
        }
    }

    /// The lowest number in the set.
    pub fn first(&self) -> Option<usize> {
        (0..Self::CAPACITY).find(|&number| self.contains(number))
    }
}
