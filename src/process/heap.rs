//! Gives freed memory back to the kernel, so that the resident size falls after a peak.

use crate::sys;

/// Less than this is not worth the system calls, nor the page faults if the load returns.
const WORTH_RELEASING: usize = 4 << 20;

pub struct HeapTrimmer {
    heap_bytes: fn() -> usize,
    /// The most that was allocated since the last trim.
    peak: usize,
}

impl HeapTrimmer {
    pub fn new(heap_bytes: fn() -> usize) -> Self {
        Self {
            heap_bytes,
            peak: 0,
        }
    }

    /// Cheap enough for every turn. `foreign_bytes` are those that a C library has allocated.
    pub fn observe(&mut self, foreign_bytes: usize) {
        self.peak = self.peak.max((self.heap_bytes)() + foreign_bytes);
    }

    pub fn trim(&mut self, foreign_bytes: usize) {
        let allocated = (self.heap_bytes)() + foreign_bytes;
        if self.peak >= allocated + WORTH_RELEASING {
            self.peak = allocated;
            sys::release_free_memory();
        }
    }
}
