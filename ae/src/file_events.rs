//! File events: the sources that the loop watches, and what it reports about them.

use std::io;
use std::rc::Rc;

use mio::event::{Event, Source};
use mio::{Interest, Registry, Token, Waker};

/// What became possible on a source.
///
/// Redis's `ae` repeats an event for as long as it holds; mio reports only the change. So:
///
/// - Remember the flags, and clear one only when the operation fails with `WouldBlock`. A handler
///   that stops earlier, to be fair to others, returns [`Sleep::No`](crate::Sleep::No).
/// - A flag can be spurious, and its source may have been deleted earlier in the same turn.
/// - An error or a hang-up sets `readable` and `writable`, so that the next operation reports it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ready {
    /// A read or an accept may succeed.
    pub readable: bool,
    /// A write may succeed.
    pub writable: bool,
    /// The peer will send no more. Its last data may be waiting, and no other event will follow.
    pub peer_closed: bool,
}

impl Ready {
    pub(crate) fn of(event: &Event) -> Self {
        let broken = event.is_error() || event.is_write_closed();
        let peer_closed = broken || event.is_read_closed();
        Self {
            readable: peer_closed || event.is_readable(),
            writable: broken || event.is_writable(),
            peer_closed,
        }
    }
}

/// Adds sources to a loop and removes them. Clones are cheap and refer to the same loop.
#[derive(Clone, Debug)]
pub struct FileEvents(Rc<Registry>);

impl FileEvents {
    pub(crate) fn new(registry: Registry) -> Self {
        Self(Rc::new(registry))
    }

    /// Reports changes of `source` under `token` (Redis: `aeCreateFileEvent`).
    ///
    /// An interest costs nothing while nothing changes, so a socket asks for both, once.
    pub fn create(
        &self,
        source: &mut (impl Source + ?Sized),
        token: Token,
        interest: Interest,
    ) -> io::Result<()> {
        self.0.register(source, token, interest)
    }

    /// Stops watching `source` (Redis: `aeDeleteFileEvent`).
    ///
    /// Closing a source's last descriptor has the same effect.
    pub fn delete(&self, source: &mut (impl Source + ?Sized)) -> io::Result<()> {
        self.0.deregister(source)
    }

    /// A handle with which another thread raises a file event under `token`. One per loop.
    pub fn waker(&self, token: Token) -> io::Result<Waker> {
        Waker::new(&self.0, token)
    }
}
