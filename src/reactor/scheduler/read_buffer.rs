//! What a link has brought and the server has not come to yet.
//!
//! It can grow to hundreds of megabytes. So only its front, which is being parsed, lies in one
//! piece. The rest waits in chunks, and is never moved as a whole.

use std::collections::VecDeque;

use crate::time::Nanos;

/// Short reads share a chunk of up to this size.
const CHUNK_BYTES: usize = 64 * 1024;
/// The front keeps this much room, after a message that needed more.
const KEPT_BYTES: usize = 1 << 20;

struct Chunk {
    bytes: Vec<u8>,
    arrived: Nanos,
}

#[derive(Default)]
pub struct ReadBuffer {
    front: Vec<u8>,
    /// The bytes of the front before this are dealt with.
    start: usize,
    /// When the bytes that were last added to the front arrived.
    front_arrived: Nanos,
    /// The front may begin with a whole value. Otherwise there are no chunks.
    is_ready: bool,
    chunks: VecDeque<Chunk>,
    chunk_bytes: usize,
}

impl ReadBuffer {
    pub fn len(&self) -> usize {
        self.front().len() + self.chunk_bytes
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    pub fn front(&self) -> &[u8] {
        &self.front[self.start..]
    }

    /// When the oldest whole value arrived, if the buffer is ready.
    pub fn waiting_since(&self) -> Nanos {
        self.front_arrived
    }

    pub fn push(&mut self, bytes: &[u8], now: Nanos) {
        if !std::mem::replace(&mut self.is_ready, true) {
            self.front_arrived = now;
            return self.front.extend_from_slice(bytes);
        }
        self.chunk_bytes += bytes.len();
        match self.chunks.back_mut() {
            Some(last) if last.bytes.len() + bytes.len() <= CHUNK_BYTES => {
                last.bytes.extend_from_slice(bytes);
            }
            _ => self.chunks.push_back(Chunk {
                bytes: bytes.into(),
                arrived: now,
            }),
        }
    }

    pub fn consume(&mut self, length: usize) {
        self.start += length;
    }

    /// Takes note that the front has no whole value left, and adds the next chunk to it.
    pub fn refill(&mut self) {
        self.front.drain(..std::mem::take(&mut self.start));
        self.front.shrink_to(KEPT_BYTES.max(2 * self.front.len()));
        let next = self.chunks.pop_front();
        self.is_ready = next.is_some();
        if let Some(chunk) = next {
            self.front_arrived = chunk.arrived;
            self.chunk_bytes -= chunk.bytes.len();
            self.front.extend_from_slice(&chunk.bytes);
        }
    }
}
