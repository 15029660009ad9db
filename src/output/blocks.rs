//! Reference-counted blocks of bytes that many clients' output can point into (Redis: `robj`).
//!
//! A message for several subscribers is appended to a block once, and each of them queues a
//! [`Span`] of it. Messages for the same audience go to the same *bin*, one after another, so a
//! subscriber's span usually just grows: many messages cost it one entry and no copy.
//!
//! Invariant: a block's `wanted` is the total length of all spans of it. At zero it is freed.

use slab::Slab;

/// The usual size of a block. A larger message gets a block of its own size.
pub const BLOCK_BYTES: usize = 64 * 1024;
const AUDIENCE_BINS: usize = 32;
/// A block is sparse when more than this part of it is not wanted. All sparse blocks together may
/// waste the same part of all blocks.
const SPARSE: usize = 8;
/// So much waste is always tolerated, and so much growth between two looks for it.
const TOLERATED_WASTE: usize = 4 << 20;
/// The most that each pool of spare buffers holds.
const POOL_BYTES: usize = 4 << 20;

/// Some bytes of a block. Whoever has a span that is not empty must release it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    block: u32,
    start: u32,
    end: u32,
}

impl Span {
    #[inline]
    pub fn len(self) -> usize {
        (self.end - self.start) as usize
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    /// Grows by `next` if that comes straight after it in the same block.
    #[inline]
    pub fn try_extend(&mut self, next: Span) -> bool {
        let continues = self.end == next.start && self.block == next.block;
        if continues {
            self.end = next.end;
        }
        continues
    }

    /// Cuts off up to `length` bytes at the front.
    pub fn split_front(&mut self, length: usize) -> Span {
        let front = Span {
            end: self.start + length.min(self.len()) as u32,
            ..*self
        };
        self.start = front.end;
        front
    }
}

/// A span that does not keep its block alive.
pub struct WeakSpan {
    span: Span,
    serial: u64,
}

/// One of the few blocks that are being filled at any time.
#[derive(Clone, Copy)]
pub struct Bin(usize);

impl Bin {
    /// For small things that belong to one client and must not hold a buffer of their own.
    pub const SCRAPS: Bin = Bin(AUDIENCE_BINS);
    pub const MONITORS: Bin = Bin(AUDIENCE_BINS + 1);

    /// The bin for an audience, given any number that tends to tell audiences apart.
    pub fn of(audience: usize) -> Bin {
        Bin(audience % AUDIENCE_BINS)
    }
}

struct Block {
    bytes: Vec<u8>,
    /// The reference count, in bytes, so that it also tells how much of the block is of use.
    wanted: usize,
    /// The bin that is still filling it.
    bin: Option<Bin>,
    /// Tells it from the other blocks that have had its number.
    serial: u64,
}

pub struct Blocks {
    blocks: Slab<Block>,
    bins: [Option<u32>; AUDIENCE_BINS + 2],
    /// The capacity of all blocks: shared bytes count once here.
    allocated: usize,
    /// The length of all spans: shared bytes count here for each client that is owed them.
    wanted: usize,
    /// What outputs hold outside of blocks: the capacity of their chunks, and their queues
    /// of spans.
    private: usize,
    /// All blocks that were opened, and all bytes that were put in chunks, ever.
    queued: u64,
    last_serial: u64,
    next_waste_check: usize,
    spare_blocks: Pool,
    spare_chunks: Pool,
    /// A client is charged with all of its chunk, so a larger one is not kept for the next.
    pub largest_spare_chunk: usize,
}

impl Default for Blocks {
    fn default() -> Self {
        Self {
            blocks: Slab::new(),
            bins: [None; AUDIENCE_BINS + 2],
            allocated: 0,
            wanted: 0,
            private: 0,
            queued: 0,
            last_serial: 0,
            next_waste_check: TOLERATED_WASTE,
            spare_blocks: Pool::default(),
            spare_chunks: Pool::default(),
            largest_spare_chunk: usize::MAX,
        }
    }
}

impl Blocks {
    /// The memory of all clients' output. Shared bytes count once.
    #[inline]
    pub fn memory(&self) -> usize {
        self.allocated + self.private
    }

    /// The same, or what it would be with a copy for each client, if that is less. So the unused
    /// part of the blocks counts only as far as sharing has saved as much.
    #[inline]
    pub fn weight(&self) -> usize {
        self.allocated.min(self.wanted) + self.private
    }

    /// All the memory that output has ever taken. It only grows.
    #[inline]
    pub fn ever_queued(&self) -> u64 {
        self.queued
    }

    /// Takes note that an output has grown by `length`, and taken `memory` more for that.
    #[inline]
    pub(super) fn add_private(&mut self, length: usize, memory: usize) {
        self.queued += length as u64;
        self.private += memory;
    }

    #[inline]
    pub(super) fn free_private(&mut self, memory: usize) {
        self.private -= memory;
    }

    #[inline]
    pub fn bytes(&self, span: Span) -> &[u8] {
        &self.blocks[span.block as usize].bytes[span.start as usize..span.end as usize]
    }

    /// Lets `encode` append between one and `most` bytes to the bin's block.
    #[inline]
    pub fn store(&mut self, bin: Bin, most: usize, encode: impl FnOnce(&mut Vec<u8>)) -> Span {
        let has_room = |&number: &u32| {
            let bytes = &self.blocks[number as usize].bytes;
            bytes.capacity() - bytes.len() >= most
        };
        let number = self.bins[bin.0]
            .filter(has_room)
            .unwrap_or_else(|| self.open(bin, most));
        let block = &mut self.blocks[number as usize];
        let start = block.bytes.len();
        encode(&mut block.bytes);
        debug_assert!((1..=most).contains(&(block.bytes.len() - start)));
        block.wanted += block.bytes.len() - start;
        self.wanted += block.bytes.len() - start;
        Span {
            block: number,
            start: start as u32,
            end: block.bytes.len() as u32,
        }
    }

    /// Copies `bytes` to the scraps.
    pub fn store_scrap(&mut self, bytes: &[u8]) -> Span {
        self.store(Bin::SCRAPS, bytes.len(), |out| out.extend_from_slice(bytes))
    }

    /// Makes a block of bytes that one client has collected, without a copy.
    pub fn adopt(&mut self, bytes: Vec<u8>) -> Span {
        let wanted = bytes.len();
        Span {
            block: self.insert(bytes, None),
            start: 0,
            end: wanted as u32,
        }
    }

    /// Counts one more holder of `span` (Redis: `incrRefCount`).
    #[inline]
    pub fn retain(&mut self, span: Span) {
        self.blocks[span.block as usize].wanted += span.len();
        self.wanted += span.len();
    }

    /// Counts one holder less (Redis: `decrRefCount`).
    #[inline]
    pub fn release(&mut self, span: Span) {
        if span.is_empty() {
            return;
        }
        let block = &mut self.blocks[span.block as usize];
        block.wanted -= span.len();
        self.wanted -= span.len();
        if block.wanted == 0 {
            self.free(span.block);
        }
    }

    pub fn downgrade(&self, span: Span) -> WeakSpan {
        let serial = self.blocks[span.block as usize].serial;
        WeakSpan { span, serial }
    }

    /// The span with one more holder, unless its block has been freed.
    pub fn upgrade(&mut self, weak: &WeakSpan) -> Option<Span> {
        let block = self.blocks.get(weak.span.block as usize)?;
        (block.serial == weak.serial).then(|| {
            self.retain(weak.span);
            weak.span
        })
    }

    fn open(&mut self, bin: Bin, room: usize) -> u32 {
        if let Some(full) = self.bins[bin.0] {
            self.blocks[full as usize].bin = None;
        }
        let bytes = self.spare_blocks.take(room.max(BLOCK_BYTES));
        self.queued += bytes.capacity() as u64;
        let number = self.insert(bytes, Some(bin));
        *self.bins[bin.0].insert(number)
    }

    fn insert(&mut self, bytes: Vec<u8>, bin: Option<Bin>) -> u32 {
        self.allocated += bytes.capacity();
        self.wanted += bytes.len();
        self.last_serial += 1;
        let block = Block {
            wanted: bytes.len(),
            bytes,
            bin,
            serial: self.last_serial,
        };
        self.blocks.insert(block) as u32
    }

    fn free(&mut self, number: u32) {
        let Block { bytes, bin, .. } = self.blocks.remove(number as usize);
        self.allocated -= bytes.capacity();
        self.next_waste_check = self.next_waste_check.min(self.waste_check_from_here());
        match bin {
            Some(bin) => self.bins[bin.0] = None,
            None if bytes.capacity() < BLOCK_BYTES => return self.give_chunk(bytes),
            None => {}
        }
        self.spare_blocks.give(bytes);
    }
}

/// Waste: a stalled client that wants a few bytes of each of many blocks keeps them all alive.
impl Blocks {
    /// Whether it is time to move spans out of sparse blocks. Cheap enough to ask every turn.
    pub fn is_wasteful(&mut self) -> bool {
        if self.allocated < self.next_waste_check {
            return false;
        }
        self.next_waste_check = self.waste_check_from_here();
        let sparse = self.blocks.iter().filter(|(_, block)| block.is_sparse());
        let wasted: usize = sparse.map(|(_, it)| it.bytes.capacity() - it.wanted).sum();
        wasted > (self.allocated / SPARSE).max(TOLERATED_WASTE)
    }

    /// Whether copies of all spans of its block would take much less than the block.
    pub fn is_sparse(&self, span: Span) -> bool {
        self.blocks[span.block as usize].is_sparse()
    }

    fn waste_check_from_here(&self) -> usize {
        self.allocated + (self.allocated / SPARSE).max(TOLERATED_WASTE)
    }
}

impl Block {
    fn is_sparse(&self) -> bool {
        let capacity = self.bytes.capacity();
        // A spare that a large message has left behind may never fill up.
        let may_fill_up = self.bin.is_some() && capacity <= BLOCK_BYTES;
        !may_fill_up && self.wanted < capacity - capacity / SPARSE
    }
}

/// Spare buffers, so that steady traffic allocates nothing.
impl Blocks {
    pub fn take_chunk(&mut self) -> Vec<u8> {
        let chunk = self.spare_chunks.take(256);
        self.private += chunk.capacity();
        chunk
    }

    pub fn give_chunk(&mut self, chunk: Vec<u8>) {
        if chunk.capacity() <= self.largest_spare_chunk {
            self.spare_chunks.give(chunk);
        }
    }

    /// Frees the spares that were not needed since the last call.
    pub fn drop_unused_spares(&mut self) {
        self.spare_blocks.drop_unused();
        self.spare_chunks.drop_unused();
    }

    /// Panics unless the reference counts are those of `spans`, and the rest is `private` bytes.
    #[cfg(test)]
    pub fn check_invariants(&self, spans: impl Iterator<Item = Span>, private: usize) {
        assert_eq!(self.private, private);
        let mut wanted = std::collections::BTreeMap::new();
        for span in spans.filter(|span| !span.is_empty()) {
            *wanted.entry(span.block as usize).or_default() += span.len();
        }
        assert_eq!(self.wanted, wanted.values().sum());
        assert_eq!(
            wanted,
            self.blocks
                .iter()
                .map(|(at, block)| (at, block.wanted))
                .collect()
        );
        assert_eq!(
            self.allocated,
            self.blocks.iter().map(|(_, b)| b.bytes.capacity()).sum()
        );
    }
}

/// A stack of empty buffers: the one used last is the likeliest to be in the cache.
#[derive(Default)]
struct Pool {
    buffers: Vec<Vec<u8>>,
    bytes: usize,
    /// This many, at the bottom, have not been taken since `drop_unused`.
    unused: usize,
}

impl Pool {
    fn take(&mut self, capacity: usize) -> Vec<u8> {
        let buffer = self.buffers.pop().unwrap_or_default();
        self.bytes -= buffer.capacity();
        self.unused = self.unused.min(self.buffers.len());
        if buffer.capacity() >= capacity {
            buffer
        } else {
            Vec::with_capacity(capacity)
        }
    }

    fn give(&mut self, mut buffer: Vec<u8>) {
        if buffer.capacity() > 0 && self.bytes + buffer.capacity() <= POOL_BYTES {
            buffer.clear();
            self.bytes += buffer.capacity();
            self.buffers.push(buffer);
        }
    }

    fn drop_unused(&mut self) {
        self.bytes -= self
            .buffers
            .drain(..self.unused)
            .map(|b| b.capacity())
            .sum::<usize>();
        self.unused = self.buffers.len();
    }
}
