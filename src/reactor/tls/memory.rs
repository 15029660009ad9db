//! An estimate of the memory that OpenSSL holds for connections.
//!
//! OpenSSL allocates behind the back of the server's allocator. Without an estimate, nothing would
//! notice that a crowd of handshakes has ended, and give their buffers back to the kernel.

use std::cell::Cell;

thread_local! {
    static TOTAL: Cell<usize> = const { Cell::new(0) };
}

pub fn estimated_bytes() -> usize {
    TOTAL.get()
}

/// One connection's share of the total, for as long as this value lives.
pub struct Footprint(usize);

impl Footprint {
    pub fn handshaking() -> Self {
        Self::new(56 * 1024)
    }

    pub fn established() -> Self {
        Self::new(16 * 1024)
    }

    fn new(bytes: usize) -> Self {
        TOTAL.set(TOTAL.get() + bytes);
        Self(bytes)
    }
}

impl Drop for Footprint {
    fn drop(&mut self) {
        TOTAL.set(TOTAL.get().saturating_sub(self.0));
    }
}
