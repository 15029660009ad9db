//! How much the server does of one kind of work before it turns to the next.
//!
//! Three budgets keep one client from crowding out the others.
//!
//! A *slice* bounds time. In a turn of the loop, each kind of work (accepting, reading, writing,
//! closing) gets one millisecond, and what is left waits for the next turn.
//!
//! A *round* bounds bytes. The server queues a batch of messages and then writes them all, one
//! write to each client. Publishers may add only so much before those writes are done. Without
//! that they could outrun the server's own writes, and fill its memory or get a healthy subscriber
//! cut. What they send is counted here, and what that makes the server queue in its clients' quota.
//!
//! A *stretch* is the part of a round that is written between two polls. Most publishers wait for
//! each reply. If that came only after the whole round, as in Redis, a write would carry at most one
//! message of each publisher, and writes are nearly all of the cost. So stretches are short, and
//! publishers are answered and read between them. A subscriber's write then carries all that was
//! published since its last one: batches grow with the load, and need no timer.

use crate::relay::Relay;
use crate::server::Server;
use crate::time::{MICROSECOND, MILLISECOND, Nanos, SECOND};

const SLICE: Nanos = MILLISECOND;

/// About as long as a publisher on the same machine takes to send again.
const SHORTEST_STRETCH: Nanos = 30 * MICROSECOND;
/// A message that finds the server idle reaches a small audience before its publisher is answered.
const FIRST_STRETCH: Nanos = 100 * MICROSECOND;
/// A write of this size costs little more than copying it. A larger batch would only add delay.
const AMPLE_WRITE: usize = 32 * 1024;
/// Messages on many channels are slow to make large writes. This bounds the delay that they add.
const AMPLE_INPUT: usize = 128 * 1024;
/// A subscriber that is far behind holds publishers back for this long after each write to it.
const SLOW_READER_TIME: Nanos = 2 * SECOND;

/// So much input in one poll comes from pipelines, or from a crowd of publishers.
const WORTH_GATHERING: usize = 4 * 1024;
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
    /// When they last sent any.
    last_input: Nanos,
    /// When the last stretch ended, if it left clients waiting for a write.
    interrupted_at: Option<Nanos>,
    /// Until then publishers wait for whole rounds, for the sake of a slow reader.
    slow_reader_until: Nanos,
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

    pub fn add_input(&mut self, bytes: usize, now: Nanos) {
        self.input += bytes;
        self.last_input = now;
    }

    /// Whether publishers are answered between stretches, ahead of the subscribers that still wait.
    #[inline]
    pub fn answers_early(&self, server: &Server) -> bool {
        let clients = &server.clients;
        let next = clients
            .pending_messages
            .front()
            .and_then(|&id| clients.get(id));
        let is_ample = next.is_some_and(|client| client.backlog() >= AMPLE_WRITE);
        !is_ample && self.input < AMPLE_INPUT && server.now() >= self.slow_reader_until
    }

    /// Takes note of a subscriber that is reading, and is still on its way to its output limit.
    /// Early answers may be what lets publishers outrun it, so there are none for a while.
    pub fn note_slow_reader(&mut self, now: Nanos) {
        self.slow_reader_until = now + SLOW_READER_TIME;
    }

    /// Whether the last stretch left clients waiting for a write.
    pub fn is_interrupted(&self) -> bool {
        self.interrupted_at.is_some()
    }

    /// How long the stretch that begins now may last.
    pub fn stretch(&self, server: &Server) -> Nanos {
        if !self.answers_early(server) {
            return SLICE;
        }
        let Some(interrupted_at) = self.interrupted_at else {
            return FIRST_STRETCH;
        };
        // Subscribers get at least half of the time, so publishers can at most double a round.
        // In a relay they get a third, since a publish takes one gap to go up and one to come down.
        let gaps_per_publish = if Relay::find(server).is_some() { 2 } else { 1 };
        let share = (server.now() - interrupted_at) / gaps_per_publish;
        // The longer publishers have been quiet, the less often it pays to look for them.
        let backoff = (server.now() - self.last_input) / 4;
        share.max(backoff).clamp(SHORTEST_STRETCH, SLICE)
    }

    pub fn end_stretch(&mut self, server: &Server) {
        let leaves_writes = !server.clients.pending_messages.is_empty();
        self.interrupted_at = leaves_writes.then_some(server.now());
    }

    /// Whether to poll once more before the next round begins.
    ///
    /// A round costs a write for each receiver, however few messages it has. So one with many
    /// receivers takes in the other pipelines that have arrived meanwhile. It never waits for input:
    /// the first poll that brings little ends this.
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
        let has_grown = self.input >= gathering.input + WORTH_GATHERING;
        gathering.input = self.input;
        let longest = LONGEST_GATHERING.min(WRITE_TIME * writes as Nanos);
        has_grown && server.now() - gathering.since < longest
    }

    /// Begins a new round, of all the clients that wait for a write.
    pub fn begin(&mut self, server: &mut Server) {
        self.writes_left = server.clients.pending_messages.len();
        self.input = 0;
        self.gathering = None;
        server.clients.renew_quota();
    }

    pub fn count_write(&mut self) {
        self.writes_left -= 1;
    }

    pub fn is_over(&self) -> bool {
        self.writes_left == 0
    }
}
