//! Bit-parallel search for a segment that has `?` or classes in it.
//!
//! The segment is cut into blocks of 64 tokens. Each block makes one pass over a batch of
//! possible starts and strikes out those where it does not fit (the Shift-And algorithm); a
//! start that survives every block is a match. The worst case is one step per start and block.

use super::token::{Token, Tokens, signed_rank};

const BLOCK_WIDTH: usize = u64::BITS as usize;

/// Batches start small, so that an early match does not pay for the whole text, and grow fast,
/// since each one builds the blocks' tables anew. Kept tables would take 32 bytes per token.
const MIN_BATCH: usize = 256;
const BATCH_GROWTH: usize = 4;

/// Where the leftmost match of `segment`, a non-empty pattern without stars, starts in `text`.
pub fn find(segment: &[u8], text: &[u8]) -> Option<usize> {
    let mut blocks = split_into_blocks(segment);
    let width: usize = blocks.iter().map(|block| block.width).sum();
    let starts = text.len().checked_sub(width)? + 1;

    let mut first = 0;
    let mut batch = MIN_BATCH.max(segment.len() / blocks.len());
    while first < starts {
        batch = batch.min(starts - first);
        if let Some(start) = sift_batch(&mut blocks, &text[first..], batch) {
            return Some(first + start);
        }
        first += batch;
        batch *= BATCH_GROWTH;
    }
    None
}

/// The first of the starts `0..batch` at which every block fits.
fn sift_batch(blocks: &mut [Block], text: &[u8], batch: usize) -> Option<usize> {
    let mut alive = vec![true; batch];
    let mut first = 0;
    let mut last = batch - 1;
    for index in 0..blocks.len() {
        blocks[index].strike_out(&mut alive[first..=last], &text[first..]);
        let Some(dead) = alive[first..=last].iter().position(|&alive| alive) else {
            // The block that finished this batch will probably finish the next: try it first.
            blocks[..=index].rotate_right(1);
            return None;
        };
        first += dead;
        last = alive[..=last].iter().rposition(|&alive| alive)?;
    }
    Some(first)
}

/// The first `width` of `tokens`, which lie `offset` tokens into the segment.
struct Block<'a> {
    tokens: Tokens<'a>,
    offset: usize,
    width: usize,
}

fn split_into_blocks(segment: &[u8]) -> Vec<Block<'_>> {
    let mut blocks = Vec::new();
    let mut unread = Tokens::new(segment);
    while !unread.rest().is_empty() {
        let tokens = unread;
        let width = unread.by_ref().take(BLOCK_WIDTH).count();
        blocks.push(Block {
            tokens,
            offset: blocks.len() * BLOCK_WIDTH,
            width,
        });
    }
    blocks
}

impl Block<'_> {
    /// Clears `alive[start]` wherever the block rules out a match at `text[start..]`.
    fn strike_out(&self, alive: &mut [bool], text: &[u8]) {
        let table = self.table();
        // Bit `i` of the state says that tokens `0..=i` match the last `i + 1` bytes read.
        let step = |state: u64, &byte: &u8| ((state << 1) + 1) & table[signed_rank(byte)];
        let whole_block = 1 << (self.width - 1);

        let (lead_in, text) = text[self.offset..].split_at(self.width - 1);
        let mut state = lead_in.iter().fold(0, step);
        for (alive, byte) in alive.iter_mut().zip(text) {
            state = step(state, byte);
            *alive &= state & whole_block != 0;
        }
    }

    /// For each byte, by signed rank, one bit for each token that accepts it.
    fn table(&self) -> [u64; 256] {
        let mut listed = [0; 256];
        let mut inverted = 0;
        for (index, token) in self.tokens.take(self.width).enumerate() {
            let bit = 1 << index;
            match token {
                Token::Byte(byte) => listed[signed_rank(byte)] |= bit,
                Token::Any | Token::Stars => inverted |= bit,
                Token::Class { negated, ranges } => {
                    for (low, high) in ranges {
                        listed[low..=high]
                            .iter_mut()
                            .for_each(|tokens| *tokens |= bit);
                    }
                    if negated {
                        inverted |= bit;
                    }
                }
            }
        }
        listed.map(|tokens| tokens ^ inverted)
    }
}
