//! A clock and sockets that exist only in memory. They know nothing of the model.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::rc::Rc;
use std::time::Duration;

use ae::Ready;
use fastrand::Rng;

use crate::config::Config;
use crate::host::{Host, Refusal, Reload, Usage};
use crate::reactor::Transport;
use crate::time::{MILLISECOND, Nanos};

/// A host whose time creeps with each look, and now and then leaps past the end of a slice.
pub struct VirtualHost {
    pub now: Rc<Cell<Nanos>>,
    pub random: RefCell<Rng>,
    pub looks_per_leap: u32,
}

impl Host for VirtualHost {
    fn now(&self) -> Nanos {
        let leaps = self.random.borrow_mut().u32(..self.looks_per_leap) == 0;
        self.now
            .update(|now| now + if leaps { MILLISECOND } else { 100 });
        self.now.get()
    }

    fn unix_time(&self) -> Duration {
        Duration::from_nanos(self.now.get())
    }

    fn used_memory(&self) -> usize {
        0
    }

    fn usage(&self) -> Usage {
        Usage::default()
    }

    fn reconfigure(&mut self, _: &Config, _: &Config, _: Reload) -> Result<(), Refusal> {
        Ok(())
    }
}

/// How a peer has ended its side of a connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// It sends no more, and still reads.
    HalfClose,
    Reset,
}

/// What the kernel knows of one connection. Like epoll, it raises one event for each change.
#[derive(Default)]
pub struct Wire {
    random: Rng,
    /// As with TLS, a read may be short although more is waiting.
    buffered: bool,
    /// The most bytes that can be on their way to the peer.
    pub window: usize,
    pub in_flight: usize,
    pub arrived: VecDeque<u8>,
    pub ending: Option<Ending>,
    has_event: bool,
    /// A write was refused, and the server has not been told since that there is room.
    pub blocked: bool,

    /// What the server did: the caller takes these as it checks them.
    pub written: Vec<u8>,
    pub ending_seen: Option<Ending>,
    pub bytes_read: usize,
    pub finished: bool,
    pub closed: bool,
}

impl Wire {
    pub fn new(seed: u64, window: usize, buffered: bool) -> Self {
        Self {
            random: Rng::with_seed(seed),
            window,
            buffered,
            has_event: true,
            ..Self::default()
        }
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.arrived.extend(bytes);
        self.has_event |= !bytes.is_empty() && !self.closed;
    }

    /// The peer reads up to `most` bytes.
    pub fn receive(&mut self, most: usize) {
        let length = most.min(self.in_flight);
        self.in_flight -= length;
        self.has_event |= self.blocked && length > 0 && !self.closed;
    }

    /// Doubles the window, as TCP does for a reader who keeps up.
    pub fn widen(&mut self) {
        self.window = self.window.saturating_mul(2);
        self.has_event |= self.blocked && !self.closed;
    }

    pub fn end(&mut self, ending: Ending) {
        self.has_event |= self.ending != Some(ending) && !self.closed;
        self.ending = Some(ending);
    }

    pub fn has_event(&self) -> bool {
        self.has_event
    }

    /// The event that is due. It may have been raised before the server closed the socket.
    pub fn take_event(&mut self) -> Option<Ready> {
        std::mem::take(&mut self.has_event).then(|| {
            let peer_closed = self.ending.is_some();
            let is_spurious = self.random.u8(..32) == 0;
            let readable = !self.arrived.is_empty() || peer_closed || is_spurious;
            let writable = self.in_flight < self.window || self.is_reset() || is_spurious;
            self.blocked &= !writable;
            Ready {
                readable,
                writable,
                peer_closed,
            }
        })
    }

    fn is_reset(&self) -> bool {
        self.ending == Some(Ending::Reset)
    }

    fn report_reset(&mut self) -> io::Result<usize> {
        self.ending_seen = self.ending;
        Err(ErrorKind::ConnectionReset.into())
    }

    /// All of `length` or, one time in four, a part of it.
    fn some_of(&mut self, length: usize) -> usize {
        if self.random.u8(..4) == 0 {
            self.random.usize(1..=length)
        } else {
            length
        }
    }
}

pub type Shared = Rc<RefCell<Wire>>;

/// The server's end of a [`Wire`].
pub struct Socket(pub Rc<RefCell<Wire>>);

impl Transport for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wire = &mut *self.0.borrow_mut();
        let mut length = wire.arrived.len().min(buffer.len());
        match wire.ending {
            Some(Ending::Reset) if length == 0 || wire.random.bool() => {
                // No kernel hands over more data once a read has reported the reset.
                wire.arrived.clear();
                return wire.report_reset();
            }
            Some(_) if length == 0 => wire.ending_seen = wire.ending,
            None if length == 0 => return Err(ErrorKind::WouldBlock.into()),
            _ if wire.buffered => length = wire.some_of(length),
            _ => {}
        }
        wire.arrived.read_exact(&mut buffer[..length])?;
        wire.bytes_read += length;
        Ok(length)
    }

    fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        let wire = &mut *self.0.borrow_mut();
        let offered: usize = slices.iter().map(|slice| slice.len()).sum();
        assert!(
            offered > 0 && !wire.finished,
            "a write of nothing, or after the end"
        );
        if wire.is_reset() {
            return wire.report_reset();
        }
        if wire.in_flight == wire.window {
            wire.blocked = true;
            return Err(ErrorKind::WouldBlock.into());
        }
        let length = wire.some_of(offered.min(wire.window - wire.in_flight));
        let end = wire.written.len() + length;
        for slice in slices {
            wire.written
                .extend_from_slice(&slice[..slice.len().min(end - wire.written.len())]);
        }
        wire.in_flight += length;
        Ok(length)
    }

    fn is_buffered(&self) -> bool {
        self.0.borrow().buffered
    }

    fn is_handshaking(&self) -> bool {
        false
    }

    fn finish(&mut self) {
        self.0.borrow_mut().finished = true;
    }

    fn untaken_bytes(&self) -> usize {
        self.0.borrow().in_flight
    }

    fn has_unacknowledged(&self) -> bool {
        self.0.borrow().in_flight > 0
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.0.borrow_mut().closed = true;
    }
}
