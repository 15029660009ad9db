//! Growing and emptying a buffer of requests, of which every client may have one.

/// An empty buffer may keep this much room.
pub const IDLE_BYTES: usize = 1024;

/// Makes room for `more` bytes. A `Vec` doubles, and could so take twice what a large request
/// needs. Growing by a quarter still keeps the copying linear.
#[inline]
pub fn reserve_gently(out: &mut Vec<u8>, more: usize) {
    /// Below this, doubling wastes little and saves time.
    const LARGE: usize = 256 * 1024;
    if out.capacity() - out.len() < more && out.len() >= LARGE {
        out.reserve_exact(more.max(out.len() / 4));
    }
}

/// Drops the first `length` bytes of a buffer, and the room that a large request has left in it.
///
/// The rest moves to a new allocation. Shrinking in place would leave a hole just too small for the
/// next request of that size, and a crowd of those would use up the address space.
#[inline]
pub fn drop_front(buffer: &mut Vec<u8>, length: usize) {
    if buffer.capacity() > IDLE_BYTES.max(2 * (buffer.len() - length)) {
        *buffer = buffer[length..].to_vec();
    } else {
        buffer.drain(..length);
    }
}
