//! A non-blocking stream and what is known of its readiness (Redis: `connection`).
//!
//! Clients, links and conduits are all read and written here. Their owners decide when, and what
//! the bytes mean.
//!
//! Events are edge-triggered: the kernel says once that a socket has become ready, and not again
//! until a call has found it empty or full. So readiness has to be remembered.

use std::io::{self, ErrorKind, IoSlice};

use ae::Ready;

use super::transport::Transport;

/// One visit writes about this much at most, so that a fast reader cannot hold the loop.
const BYTES_PER_VISIT: usize = 4 << 20;
/// The most slices in one write: Linux's `IOV_MAX`.
const MOST_SLICES: usize = 1024;

pub struct Socket<T> {
    pub transport: T,
    /// A read may give something.
    readable: bool,
    /// A write may take something.
    writable: bool,
    /// The end of the input is waiting, perhaps behind data, and raises no further event.
    peer_closed: bool,
    /// An urgent byte has come. A read stops short at it, though more is waiting (see tcp(7)).
    has_urgent_mark: bool,
    /// The peer has been told that nothing more will come.
    is_finished: bool,
}

/// What a read came to.
pub enum Read {
    /// So many bytes are at the start of the buffer.
    Bytes(usize),
    /// Nothing for now. [`Socket::is_readable`] says whether to try again without an event.
    Nothing,
    /// The peer will send no more. It may still be listening.
    Ended,
    Failed(io::Error),
}

/// What a visit's writes came to.
pub struct Written {
    pub bytes: usize,
    /// How many writes took them.
    pub calls: u64,
    pub stop: Stop,
}

/// Why a visit wrote no more.
pub enum Stop {
    /// Nothing is left.
    Done,
    /// The visit has had its share, and the socket may take more.
    ShareUsed,
    /// The socket is full, and an event will say when it has room.
    Full,
    Failed(io::Error),
}

/// Bytes that wait to be written, in one piece or in many.
pub trait Outgoing {
    /// How many pieces are left.
    fn pieces(&self) -> usize;

    /// Points `slices` at the first pieces, and returns those in use.
    fn gather<'a, 's>(&'a self, slices: &'s mut [IoSlice<'a>]) -> &'s [IoSlice<'a>];

    /// Drops the first `length` bytes, which the kernel has taken.
    fn consume(&mut self, length: usize);
}

impl Outgoing for &[u8] {
    fn pieces(&self) -> usize {
        usize::from(!self.is_empty())
    }

    fn gather<'a, 's>(&'a self, slices: &'s mut [IoSlice<'a>]) -> &'s [IoSlice<'a>] {
        slices[0] = IoSlice::new(self);
        &slices[..1]
    }

    fn consume(&mut self, length: usize) {
        *self = &self[length..];
    }
}

impl<T: Transport> Socket<T> {
    /// For a connection that is made. It can be written to, and an event will announce its input.
    pub fn connected(transport: T) -> Self {
        Self {
            writable: true,
            ..Self::connecting(transport)
        }
    }

    /// For a connection that is still being made. An event will say when it is.
    pub fn connecting(transport: T) -> Self {
        Self {
            transport,
            readable: false,
            writable: false,
            peer_closed: false,
            has_urgent_mark: false,
            is_finished: false,
        }
    }

    /// Takes note of an event.
    pub fn event(&mut self, ready: Ready) {
        // TLS may need room to write before it can read, so any event may let it go on.
        let may_go_on = self.transport.is_buffered() || self.transport.is_handshaking();
        self.readable |= ready.readable || may_go_on;
        self.writable |= ready.writable;
        self.peer_closed |= ready.peer_closed;
    }

    /// Takes note that an urgent byte has come.
    pub fn urgent_data(&mut self) {
        self.has_urgent_mark = true;
    }

    /// Has the next read tried, though no event has asked for it.
    pub fn expect_input(&mut self) {
        self.readable = true;
    }

    pub fn is_readable(&self) -> bool {
        self.readable
    }

    pub fn is_writable(&self) -> bool {
        self.writable
    }

    pub fn peer_has_closed(&self) -> bool {
        self.peer_closed
    }

    /// Reads once into `buffer`. The caller comes back for as long as the socket is readable.
    pub fn read(&mut self, buffer: &mut [u8]) -> Read {
        let was_handshaking = self.transport.is_handshaking();
        let result = self.transport.read(buffer);
        // A write that waited for the handshake gets no event of its own.
        self.writable |= was_handshaking && !self.transport.is_handshaking();
        match result {
            Ok(0) => {
                self.readable = false;
                self.peer_closed = true;
                Read::Ended
            }
            Ok(length) => {
                // A short read mostly shows that the socket is empty, which saves a call.
                let may_hide_more =
                    self.peer_closed || self.has_urgent_mark || self.transport.is_buffered();
                self.readable = length == buffer.len() || may_hide_more;
                Read::Bytes(length)
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => Read::Nothing,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.readable = false;
                self.has_urgent_mark = false;
                Read::Nothing
            }
            Err(error) => {
                self.readable = false;
                Read::Failed(error)
            }
        }
    }

    /// Writes until nothing is left, the socket is full, or the visit has had its share.
    #[inline]
    pub fn write(&mut self, outgoing: &mut impl Outgoing) -> Written {
        let mut bytes = 0;
        let mut calls = 0;
        let stop = loop {
            // Clearing room for a thousand slices would cost more than a short write's copy.
            let result = match outgoing.pieces() {
                0 => break Stop::Done,
                _ if !self.writable => break Stop::Full,
                _ if bytes >= BYTES_PER_VISIT => break Stop::ShareUsed,
                1..=8 => self.write_slices::<8>(outgoing),
                9..=64 => self.write_slices::<64>(outgoing),
                _ => self.write_slices::<MOST_SLICES>(outgoing),
            };
            match result {
                Ok(length) => {
                    outgoing.consume(length);
                    bytes += length;
                    calls += 1;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
                Err(error) => {
                    // What the peer sent before it left can still be read, and then a read fails.
                    self.writable = false;
                    self.readable = true;
                    self.peer_closed = true;
                    break Stop::Failed(error);
                }
            }
        };
        Written { bytes, calls, stop }
    }

    fn write_slices<const N: usize>(&mut self, outgoing: &impl Outgoing) -> io::Result<usize> {
        let mut slices = [IoSlice::new(&[]); N];
        self.transport.write(outgoing.gather(&mut slices))
    }

    /// Tells the peer, once, that nothing more will come.
    pub fn finish(&mut self) {
        if !std::mem::replace(&mut self.is_finished, true) {
            self.transport.finish();
        }
    }
}
