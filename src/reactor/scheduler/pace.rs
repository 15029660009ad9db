//! Fans a relay's read buffer out no faster than its healthy subscribers read.
//!
//! The buffer holds a burst once, and each subscriber's output would hold all of it too. So the
//! fan-out pauses while a subscriber is half way to its limit. That delays everybody, so it has
//! three bounds, past which the subscriber meets its limits as usual:
//!
//! - A subscriber is waited for only while it reads briskly.
//! - It is waited for once. Then it has to catch up before it is waited for again.
//! - No message is held back for longer than [`LONGEST_DELAY`], whoever it is held back for.

use std::collections::BTreeMap;

use crate::client::{Client, ClientId, Flush};
use crate::server::Server;
use crate::time::{MILLISECOND, Nanos, SECOND};

/// A subscriber whose socket fills up is waited for this long. Then it has to earn more by reading.
const GRACE: Nanos = 400 * MILLISECOND;
/// Reading this much earns a second.
const HEALTHY_BYTES_PER_SECOND: u64 = 4 << 20;
/// No more than this can be earned in advance.
const MOST_CREDIT: Nanos = SECOND;
/// The manual promises a second. The cron may end a pause 100 ms late, and then what has
/// piled up has to be fanned out.
pub const LONGEST_DELAY: Nanos = 750 * MILLISECOND;
/// There may be thousands of readers to look at, so that is done only once in so many bytes.
const BYTES_PER_LOOK: usize = 16 * 1024;

/// A subscriber that has not taken all that it was offered.
struct Reader {
    bytes_read: u64,
    /// Until when its reading has earned it a wait.
    credit_until: Nanos,
    /// When the first pause began that found it behind.
    first_pause: Option<Nanos>,
}

impl Reader {
    fn deserves_wait(&self, now: Nanos) -> bool {
        let has_had_its_wait = self.first_pause.is_some_and(|it| now - it >= LONGEST_DELAY);
        now < self.credit_until && !has_had_its_wait
    }
}

#[derive(Default)]
pub struct Pace {
    readers: BTreeMap<ClientId, Reader>,
    bytes_since_look: usize,
    /// The last look found one to wait for, and nothing has happened since.
    is_paused: bool,
}

impl Pace {
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Makes the next turn look again.
    pub fn resume(&mut self) {
        self.is_paused = false;
    }

    /// Takes note of a write to a client, and of how it ended.
    pub fn note_write(&mut self, server: &Server, id: ClientId, flush: Flush) {
        let client = &server.clients[id];
        if flush == Flush::Idle || !client.is_subscribed() {
            return self.forget(id);
        }
        let now = server.now();
        let reader = self.readers.entry(id).or_insert(Reader {
            bytes_read: client.traffic.bytes_out,
            credit_until: now + GRACE,
            first_pause: None,
        });
        let progress = client.traffic.bytes_out.saturating_sub(reader.bytes_read);
        let earned = progress * SECOND / HEALTHY_BYTES_PER_SECOND;
        reader.bytes_read = client.traffic.bytes_out;
        reader.credit_until = (reader.credit_until + earned).min(now + MOST_CREDIT);
        self.resume();
    }

    pub fn forget(&mut self, id: ClientId) {
        self.is_paused &= self.readers.remove(&id).is_none();
    }

    /// Whether about `bytes` of messages may be fanned out now. If not, it is paused.
    pub fn admits(&mut self, server: &Server, bytes: usize) -> bool {
        self.bytes_since_look = self.bytes_since_look.saturating_add(bytes);
        if self.bytes_since_look < BYTES_PER_LOOK {
            return true;
        }
        let holds_up = |(&id, reader): (&ClientId, &Reader)| {
            let is_full = |client| is_near_limit(server, client, bytes);
            reader.deserves_wait(server.now()) && server.clients.get(id).is_some_and(is_full)
        };
        if self.is_paused {
            return false;
        }
        if self.readers.iter().any(holds_up) {
            self.pause(server.now());
            return false;
        }
        self.bytes_since_look = 0;
        true
    }

    /// A pause serves all who are behind, so that they cannot have their waits one after another.
    fn pause(&mut self, now: Nanos) {
        self.is_paused = true;
        for reader in self.readers.values_mut() {
            reader.first_pause.get_or_insert(now);
        }
    }
}

fn is_near_limit(server: &Server, client: &Client, coming: usize) -> bool {
    let limit = server.clients.limits.of(client);
    // A soft limit counts only if it can strike during one burst.
    let nearest = match limit.soft_time {
        ..LONGEST_DELAY => limit.lowest(),
        _ => limit.hard,
    };
    let is_near_own = client.backlog() + coming >= nearest / 2;
    // `maxmemory-clients` is a limit of them all.
    let is_near_common =
        server.clients.memory() + coming >= server.clients.quota.memory_ceiling / 2;
    client.is_open() && (is_near_own || is_near_common)
}
