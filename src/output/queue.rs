//! One client's output: spans of shared blocks, then a chunk of its own.
//!
//! The bytes go out in the order `earlier`, `last`, `chunk`. Replies and messages for this client
//! alone are appended to the chunk, which is *sealed* into a span when it is full or when a shared
//! span has to follow it.
//!
//! Invariant: `earlier` holds no empty span, and `span_bytes` is the length of all spans.

use std::collections::VecDeque;
use std::io::IoSlice;

use super::blocks::{BLOCK_BYTES, Blocks, Span};

/// A chunk is full here, so that one more small reply does not double its capacity.
const CHUNK_BYTES: usize = BLOCK_BYTES - 2048;
/// When spans are repacked, fewer bytes than this are not worth a block of their own.
const LEAST_BLOCK_BYTES: usize = BLOCK_BYTES / 16;
/// An empty output keeps room for this many spans.
const IDLE_SPANS: usize = 256;

#[derive(Default)]
pub struct Output {
    earlier: VecDeque<Span>,
    /// Kept outside the queue, because the next message usually extends it.
    last: Span,
    span_bytes: usize,
    chunk: Vec<u8>,
}

impl Output {
    /// The backlog. Shared bytes count in full.
    #[inline]
    pub fn len(&self) -> usize {
        self.span_bytes + self.chunk.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The part of the backlog that lies in blocks.
    pub fn shared_bytes(&self) -> usize {
        self.span_bytes
    }

    pub fn span_count(&self) -> usize {
        self.earlier.len() + usize::from(!self.last.is_empty())
    }

    /// The memory held outside of blocks.
    pub fn private_bytes(&self) -> usize {
        self.chunk.capacity() + self.earlier.len() * size_of::<Span>()
    }

    /// The memory that it keeps alive. Shared bytes count in full.
    pub fn memory(&self) -> usize {
        self.span_bytes + self.private_bytes()
    }

    /// Lets `encode` append to the client's own bytes (Redis: `addReply`). It adds under 3 GiB.
    #[inline(always)]
    pub fn append(&mut self, blocks: &mut Blocks, encode: impl FnOnce(&mut Vec<u8>)) {
        if self.chunk.len() >= CHUNK_BYTES || self.chunk.capacity() == 0 {
            self.start_chunk(blocks);
        }
        let length = self.chunk.len();
        let capacity = self.chunk.capacity();
        encode(&mut self.chunk);
        blocks.add_private(self.chunk.len() - length, self.chunk.capacity() - capacity);
    }

    fn start_chunk(&mut self, blocks: &mut Blocks) {
        self.seal(blocks);
        if self.chunk.capacity() == 0 {
            self.chunk = blocks.take_chunk();
        }
    }

    /// Queues a reference to `span`.
    #[inline]
    pub fn share(&mut self, blocks: &mut Blocks, span: Span) {
        blocks.retain(span);
        if !self.chunk.is_empty() {
            self.seal(blocks);
        }
        self.push(blocks, span);
    }

    #[inline]
    fn push(&mut self, blocks: &mut Blocks, span: Span) {
        self.span_bytes += span.len();
        if !self.last.try_extend(span) {
            let previous = std::mem::replace(&mut self.last, span);
            if !previous.is_empty() {
                self.earlier.push_back(previous);
                blocks.add_private(size_of::<Span>(), size_of::<Span>());
            }
        }
    }

    fn seal(&mut self, blocks: &mut Blocks) {
        if self.chunk.len() >= BLOCK_BYTES / 2 {
            blocks.free_private(self.chunk.capacity());
            let chunk = std::mem::take(&mut self.chunk);
            let span = blocks.adopt(chunk);
            self.push(blocks, span);
        } else if !self.chunk.is_empty() {
            let span = blocks.store_scrap(&self.chunk);
            self.push(blocks, span);
            self.chunk.clear();
        }
    }

    /// Points `slices` at the front of the output, for one vectored write. Returns those in use.
    pub fn gather<'a, 's>(
        &'a self,
        blocks: &'a Blocks,
        slices: &'s mut [IoSlice<'a>],
    ) -> &'s [IoSlice<'a>] {
        let shared = self.spans().map(|span| blocks.bytes(span));
        let pieces = shared.chain(Some(self.chunk.as_slice()).filter(|chunk| !chunk.is_empty()));
        let mut filled = 0;
        for (slice, piece) in slices.iter_mut().zip(pieces) {
            *slice = IoSlice::new(piece);
            filled += 1;
        }
        &slices[..filled]
    }

    /// Drops the first `length` bytes, which the kernel has taken.
    pub fn consume(&mut self, blocks: &mut Blocks, mut length: usize) {
        if length == self.len() {
            return self.clear(blocks);
        }
        if length > self.span_bytes {
            self.seal(blocks);
        }
        self.span_bytes -= length;
        while length > 0 {
            let first = self.earlier.front_mut().unwrap_or(&mut self.last);
            let sent = first.split_front(length);
            if first.is_empty() && self.earlier.pop_front().is_some() {
                blocks.free_private(size_of::<Span>());
            }
            length -= sent.len();
            blocks.release(sent);
        }
    }

    /// Drops everything, and gives the chunk back: an idle client holds no buffer.
    pub fn clear(&mut self, blocks: &mut Blocks) {
        blocks.free_private(self.private_bytes());
        while let Some(span) = self.earlier.pop_front() {
            blocks.release(span);
        }
        if self.earlier.capacity() > IDLE_SPANS {
            self.earlier = VecDeque::new();
        }
        blocks.release(std::mem::take(&mut self.last));
        blocks.give_chunk(std::mem::take(&mut self.chunk));
        self.span_bytes = 0;
    }

    /// Moves the first `length` bytes of `later` behind what is here.
    pub fn take_front(&mut self, blocks: &mut Blocks, later: &mut Self, length: usize) {
        later.seal(blocks);
        let mut left = length;
        for mut span in later.spans() {
            if left == 0 {
                break;
            }
            let front = span.split_front(left);
            left -= front.len();
            self.share(blocks, front);
        }
        later.consume(blocks, length);
    }

    /// All of it, in one piece.
    pub fn into_bytes(mut self, blocks: &mut Blocks) -> Vec<u8> {
        let mut pieces = Vec::from_iter(self.spans().map(|span| blocks.bytes(span)));
        pieces.push(&self.chunk);
        let bytes = pieces.concat();
        self.clear(blocks);
        bytes
    }

    /// Gives up spare room, which only helps a client that is busy and keeps up.
    pub fn shrink(&mut self, blocks: &mut Blocks) {
        let capacity = self.chunk.capacity();
        self.earlier.shrink_to(self.earlier.len() * 2);
        if capacity > self.chunk.len() * 2 {
            // Shrinking in place would pin the start of a large hole in the heap.
            self.chunk = self.chunk.clone();
        }
        blocks.free_private(capacity - self.chunk.capacity());
    }

    /// Exchanges its spans of sparse blocks for copies in full ones. Returns the bytes copied.
    pub fn repack(&mut self, blocks: &mut Blocks) -> usize {
        if !self.spans().any(|span| blocks.is_sparse(span)) {
            return 0;
        }
        let spans = Vec::from_iter(self.spans());
        blocks.free_private(self.earlier.len() * size_of::<Span>());
        self.earlier.clear();
        self.last = Span::default();
        self.span_bytes = 0;

        let mut copy = Vec::with_capacity(BLOCK_BYTES);
        let mut copied = 0;
        for mut span in spans {
            if !blocks.is_sparse(span) {
                self.push_copy(blocks, &mut copy);
                self.push(blocks, span);
                continue;
            }
            copied += span.len();
            while !span.is_empty() {
                let piece = span.split_front(BLOCK_BYTES - copy.len());
                copy.extend_from_slice(blocks.bytes(piece));
                blocks.release(piece);
                if copy.len() == BLOCK_BYTES {
                    self.push_copy(blocks, &mut copy);
                }
            }
        }
        self.push_copy(blocks, &mut copy);
        copied
    }

    /// Moves the bytes of `copy` to a block that has no room to spare, and queues them.
    fn push_copy(&mut self, blocks: &mut Blocks, copy: &mut Vec<u8>) {
        let span = match copy.len() {
            0 => return,
            1..LEAST_BLOCK_BYTES => blocks.store_scrap(copy),
            _ => blocks.adopt(copy.to_vec()),
        };
        self.push(blocks, span);
        copy.clear();
    }

    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.earlier
            .iter()
            .copied()
            .chain(Some(self.last).filter(|span| !span.is_empty()))
    }
}

#[cfg(test)]
mod tests {
    use super::super::blocks::Bin;
    use super::*;

    fn broadcast(blocks: &mut Blocks, bin: usize, bytes: &[u8], outputs: &mut [Output]) {
        let span = blocks.store(Bin::of(bin), bytes.len(), |out| {
            out.extend_from_slice(bytes)
        });
        outputs
            .iter_mut()
            .for_each(|output| output.share(blocks, span));
        blocks.release(span);
    }

    fn contents(output: &Output, blocks: &Blocks) -> Vec<u8> {
        let mut slices = vec![IoSlice::new(&[]); output.span_count() + 1];
        output
            .gather(blocks, &mut slices)
            .iter()
            .map(|slice| &**slice)
            .collect::<Vec<_>>()
            .concat()
    }

    #[test]
    fn outputs_behave_like_byte_queues() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut blocks = Blocks::default();
        let (mut outputs, mut models) = <([Output; 3], [Vec<u8>; 3])>::default();
        for step in 0..3000 {
            let who = random.usize(..3);
            let bytes = vec![step as u8; random.choice([1, 10, 100, 20_000, 70_000]).unwrap()];
            match random.u8(..4) {
                0 => {
                    outputs[who].append(&mut blocks, |out| out.extend_from_slice(&bytes));
                    models[who].extend_from_slice(&bytes);
                }
                1 => {
                    broadcast(&mut blocks, random.usize(..2), &bytes, &mut outputs[who..]);
                    models[who..]
                        .iter_mut()
                        .for_each(|model| model.extend_from_slice(&bytes));
                }
                2 => {
                    let length = random
                        .usize(..=models[who].len() * 5 / 4)
                        .min(models[who].len());
                    outputs[who].consume(&mut blocks, length);
                    models[who].drain(..length);
                }
                _ => {
                    outputs[who].repack(&mut blocks);
                    outputs[who].shrink(&mut blocks);
                }
            }
            assert!(
                contents(&outputs[who], &blocks) == models[who],
                "step {step}"
            );
            assert_eq!(outputs[who].len(), models[who].len());
            let private = outputs.iter().map(Output::private_bytes).sum();
            blocks.check_invariants(outputs.iter().flat_map(Output::spans), private);
        }
        outputs
            .iter_mut()
            .for_each(|output| output.clear(&mut blocks));
        assert_eq!(blocks.memory(), 0);
    }

    #[test]
    fn a_burst_is_stored_once_and_is_one_span() {
        let (mut blocks, mut outputs) = <(Blocks, [Output; 20])>::default();
        for _ in 0..500 {
            broadcast(&mut blocks, 0, &[1; 100], &mut outputs);
        }
        assert_eq!(blocks.memory(), BLOCK_BYTES);
        assert!(
            outputs
                .iter()
                .all(|output| output.len() == 50_000 && output.span_count() == 1)
        );
    }

    #[test]
    fn a_few_bytes_do_not_pin_many_blocks() {
        let (mut blocks, mut stalled) = <(Blocks, [Output; 1])>::default();
        for _ in 0..2000 {
            broadcast(&mut blocks, 0, b"rare", &mut stalled);
            broadcast(&mut blocks, 0, &[0; 60_000], &mut []);
            if blocks.is_wasteful() {
                stalled[0].repack(&mut blocks);
            }
            assert!(blocks.memory() < 10 << 20);
        }
        assert_eq!(contents(&stalled[0], &blocks), b"rare".repeat(2000));
    }

    #[test]
    fn a_backlog_takes_little_more_than_its_size_whatever_shares_its_blocks() {
        for (size, others) in [
            (17_000, 2),
            (17_000, 0),
            (33_000, 0),
            (5_000, 1),
            (70_000, 1),
        ] {
            let (mut blocks, mut stalled) = <(Blocks, [Output; 1])>::default();
            while stalled[0].len() < 60 << 20 {
                broadcast(&mut blocks, 0, &vec![1; size], &mut stalled);
                (0..others).for_each(|_| broadcast(&mut blocks, 0, &vec![2; size], &mut []));
                if blocks.is_wasteful() {
                    stalled[0].repack(&mut blocks);
                }
                let allowed = stalled[0].len() * 13 / 10 + (9 << 20);
                assert!(blocks.memory() < allowed, "{size} bytes, {others} others");
            }
        }
    }
}
