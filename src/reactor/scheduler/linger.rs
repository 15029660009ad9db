//! Closing without losing the last bytes.
//!
//! A closed socket answers input with a reset, and a reset throws away what the kernel had yet to
//! deliver. So a connection whose client is already forgotten stays open a little longer, its
//! input read and dropped, until the peer has everything.

use std::collections::BTreeMap;

use super::connection::Connection;
use super::headway::Headway;
use crate::client::ClientId;
use crate::reactor::socket::{Read, Socket};
use crate::reactor::transport::Transport;
use crate::time::{Nanos, SECOND};

/// Past this many, or this long, a connection is closed anyway. Not so in a shutdown.
const MOST_CONNECTIONS: usize = 256;
const LONGEST: Nanos = 10 * SECOND;
/// A reader that was behind may still be working through its own buffer and sending PINGs.
const SLOW_READER_GRACE: Nanos = SECOND;
const READS_PER_VISIT: usize = 4;

struct Lingerer<T> {
    socket: Socket<T>,
    since: Nanos,
    /// When there was last a reason to wait.
    active: Nanos,
    grace: Nanos,
    headway: Headway,
}

impl<T: Transport> Lingerer<T> {
    fn is_done(&mut self, now: Nanos, scrap: &mut [u8]) -> bool {
        let mut busy = self.socket.transport.has_unacknowledged();
        for _ in 0..READS_PER_VISIT {
            self.socket.expect_input();
            match self.socket.read(scrap) {
                Read::Nothing if !self.socket.is_readable() => break,
                Read::Nothing | Read::Bytes(_) => busy = true,
                // No more input can come, so nothing can cause a reset.
                Read::Ended | Read::Failed(_) => return true,
            }
        }
        if busy {
            self.active = now;
        }
        !busy && now - self.active >= self.grace
    }
}

pub struct Lingering<T> {
    connections: BTreeMap<ClientId, Lingerer<T>>,
    /// A shutdown has its own deadline, and no new connections to make room for.
    pub unlimited: bool,
}

impl<T> Default for Lingering<T> {
    fn default() -> Self {
        Self {
            connections: BTreeMap::new(),
            unlimited: false,
        }
    }
}

impl<T: Transport> Lingering<T> {
    pub fn is_empty(&self) -> bool {
        self.connections.is_empty()
    }

    /// Closes a connection, now if that is safe.
    pub fn close(&mut self, connection: Connection<T>, now: Nanos, scrap: &mut [u8]) {
        let Connection {
            id,
            socket,
            was_slow,
            headway,
            input_has_ended,
            ..
        } = connection;
        let grace = if was_slow { SLOW_READER_GRACE } else { 0 };
        let mut lingerer = Lingerer {
            socket,
            since: now,
            active: now,
            grace,
            headway,
        };
        let is_done = input_has_ended || lingerer.is_done(now, scrap);
        lingerer.socket.finish();
        if !is_done && (self.unlimited || self.connections.len() < MOST_CONNECTIONS) {
            self.connections.insert(id, lingerer);
        }
    }

    pub fn event(&mut self, id: ClientId, now: Nanos, scrap: &mut [u8]) {
        if self
            .connections
            .get_mut(&id)
            .is_some_and(|lingerer| lingerer.is_done(now, scrap))
        {
            self.connections.remove(&id);
        }
    }

    /// An acknowledgement raises no event, so it has to be looked for. A peer that has taken
    /// nothing for as long as `patience` is given up.
    pub fn cron(&mut self, now: Nanos, patience: Option<Nanos>, scrap: &mut [u8]) {
        self.connections.retain(|_, lingerer| {
            lingerer.headway.look(&lingerer.socket.transport, now);
            let is_stalled = patience.is_some_and(|most| lingerer.headway.stalled_for(now) >= most);
            let is_overdue = !self.unlimited && now - lingerer.since >= LONGEST;
            !(lingerer.is_done(now, scrap) || is_stalled || is_overdue)
        });
    }
}
