//! How much the server does of one kind of work before it turns to the next.
//!
//! Two budgets keep one client from crowding out the others.
//!
//! A *slice* bounds time. In a turn of the loop, each kind of work (accepting, reading, writing,
//! closing) gets one millisecond, and what is left waits for the next turn.
//!
//! A *round* bounds bytes. The server queues a batch of messages and then writes them all, one
//! write to each client. Publishers may add only so much before those writes are done. Without
//! that they could outrun the server's own writes, and fill its memory or get a healthy subscriber
//! cut. What they send is counted here, and what that makes the server queue in its clients' quota.

use crate::server::Server;
use crate::time::{MICROSECOND, MILLISECOND, Nanos};

const SLICE: Nanos = MILLISECOND;
/// A poll costs a small part of this many writes. The simulation has only a few clients.
const MANY_WRITES: usize = if cfg!(test) { 3 } else { 8 };
/// A round gathers for no longer than its writes will take, at about this much each.
const WRITE_TIME: Nanos = 10 * MICROSECOND;
const LONGEST_GATHERING: Nanos = 3 * SLICE;

/// Gives the work that follows one slice of time.
pub fn start_slice(server: &mut Server) {
    server.read_clock();
    server.set_deadline(server.now() + SLICE);
}

#[derive(Default)]
pub struct Round {
    /// How many of the clients that wait for a write belong to this round.
    writes_left: usize,
    /// The bytes that publishers have sent since it began.
    input: usize,
    gathering: Option<Gathering>,
}

/// The next round is being put off, because more messages keep coming for it.
struct Gathering {
    since: Nanos,
    /// [`Round::input`] before the last poll.
    input: usize,
}

impl Round {
    /// Whether publishers have to wait for the next round.
    pub fn is_full(&self, server: &Server) -> bool {
        self.input >= server.clients.limits.input_per_round || server.clients.needs_writes()
    }

    pub fn add_input(&mut self, bytes: usize) {
        self.input += bytes;
    }

    /// Whether to poll once more before the next round begins.
    ///
    /// A round costs a write for each receiver, however few messages it has. So one with many
    /// receivers takes in whatever else has arrived meanwhile. It never waits for input: the first
    /// poll that brings no message ends this.
    #[inline]
    pub fn gathers(&mut self, server: &Server) -> bool {
        let writes = server.clients.pending_messages.len();
        if writes < MANY_WRITES || !self.is_over() || self.is_full(server) {
            return false;
        }
        let gathering = self.gathering.get_or_insert(Gathering {
            since: server.now(),
            input: 0,
        });
        let has_grown = self.input > gathering.input;
        gathering.input = self.input;
        let longest = LONGEST_GATHERING.min(WRITE_TIME * writes as Nanos);
        has_grown && server.now() - gathering.since < longest
    }

    /// Begins a new round if the last is over. Returns how many writes are left to make.
    pub fn begin_or_continue(&mut self, server: &mut Server) -> usize {
        if self.is_over() {
            self.writes_left = server.clients.pending_messages.len();
            self.input = 0;
            self.gathering = None;
            server.clients.renew_quota();
        }
        self.writes_left
    }

    pub fn count_write(&mut self) {
        self.writes_left -= 1;
    }

    pub fn is_over(&self) -> bool {
        self.writes_left == 0
    }
}
