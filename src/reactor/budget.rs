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
use crate::time::{MILLISECOND, Nanos};

const SLICE: Nanos = MILLISECOND;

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
}

impl Round {
    /// Whether publishers have to wait for the next round.
    pub fn is_full(&self, server: &Server) -> bool {
        self.input >= server.clients.limits.input_per_round || server.clients.needs_writes()
    }

    pub fn add_input(&mut self, bytes: usize) {
        self.input += bytes;
    }

    /// Begins a new round if the last is over. Returns how many writes are left to make.
    pub fn begin_or_continue(&mut self, server: &mut Server) -> usize {
        if self.is_over() {
            self.writes_left = server.clients.pending_messages.len();
            self.input = 0;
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
