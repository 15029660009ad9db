//! What a socket needs from the stream under it. TCP, Unix and TLS streams provide it, and so does
//! the simulation.

use std::io::{self, IoSlice};

/// A non-blocking stream. After `WouldBlock`, an event says when to try again.
pub trait Transport {
    /// Zero bytes is the end of the input. A client's connection may say `Interrupted`: it has done
    /// a share of work, such as one step of a handshake, and wants another turn without an event.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize>;

    /// Returns how many bytes the kernel has taken. The rest must be offered again.
    fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize>;

    /// Whether buffers of its own may hold something. If so, a short read does not show that it is empty,
    /// and any event may let a read go on.
    fn is_buffered(&self) -> bool;

    /// How much those buffers hold.
    fn held_bytes(&self) -> usize {
        0
    }

    /// It stays true after a handshake that failed.
    fn is_handshaking(&self) -> bool;

    /// The common name in the certificate that the peer has proved to be its own.
    fn certified_name(&self) -> Option<Vec<u8>> {
        None
    }

    /// Tells the peer that nothing more will come, after what was written.
    fn finish(&mut self);

    /// Whether the kernel holds bytes that the peer has not acknowledged.
    fn has_unacknowledged(&self) -> bool;

    /// How much the kernel holds for the peer. It falls as the peer reads.
    fn untaken_bytes(&self) -> usize;
}
