//! Telling a slow reader from a dead one, so that a shutdown need not wait for the dead.
//!
//! A write that succeeds says little: the kernel buffers megabytes, and asks for more only when a
//! good part of that is gone. So the kernel is asked now and then how much it still holds.

use crate::reactor::transport::Transport;
use crate::time::Nanos;

#[derive(Default)]
pub struct Headway {
    /// What the kernel held at the last look, and what has been written since.
    outstanding: usize,
    /// When the peer last took something, or last had nothing to take.
    since: Nanos,
}

impl Headway {
    #[inline]
    pub fn wrote(&mut self, bytes: usize, now: Nanos) {
        if self.outstanding == 0 {
            self.since = now;
        }
        self.outstanding += bytes;
    }

    /// Costs a system call, unless the peer is known to have everything.
    pub fn look(&mut self, transport: &impl Transport, now: Nanos) {
        if self.outstanding > 0 {
            let held = transport.untaken_bytes();
            if held < self.outstanding {
                self.since = now;
            }
            self.outstanding = held;
        }
    }

    /// For how long, as of the last look, the peer has taken nothing of what waits for it.
    pub fn stalled_for(&self, now: Nanos) -> Nanos {
        if self.outstanding > 0 {
            now - self.since
        } else {
            0
        }
    }
}
