//! `maxmemory-clients`: the limit on all clients' buffers together.
//!
//! Finding whom to cut takes a look at every client. So each look ends by working out how far the
//! total may grow before the next is needed: the *ceiling*. Publishers wait while the total is at
//! the ceiling, which is what makes the limit hold at every moment.

use std::cmp::Reverse;

use super::Server;
use crate::client::{Client, Flush, Reason};

/// Cutting goes on until this part of the limit is free. Without that room, stalled clients just
/// under the limit would let each round have only one message.
const HEADROOM: usize = 64;
/// Replies that have yet to be offered to their sockets may always go this far past the limit.
const TOLERATED_REPLIES: usize = 16 << 20;

/// Who may be cut.
#[derive(Clone, Copy, PartialEq)]
enum Victims {
    /// Those who make the server hold on to bytes: their socket is full, or they have input here.
    Holders,
    /// Also those who have yet to be offered their output.
    Anyone,
}

impl Server {
    /// Cuts the largest clients until all fit in `maxmemory-clients` (Redis: `evictClients`).
    ///
    /// A reader that keeps up is never chosen: the publishers wait until it has been written to.
    #[inline]
    pub fn limit_clients_memory(&mut self) {
        if let Some(room) = self.clients.quota.memory_room {
            self.lower_memory_ceiling(room);
        }
        if self.clients.is_at_memory_ceiling() {
            self.evict_clients(Victims::Holders);
        }
    }

    /// The same inside a transaction, which can wait for no write and so must cut any client.
    #[inline]
    pub fn limit_clients_memory_now(&mut self) {
        if self.clients.is_at_memory_ceiling() {
            self.evict_clients(Victims::Anyone);
        }
    }

    /// The same after large replies. They are not held back as messages are, so the requests of one
    /// turn could make any amount. Far past the limit, a client is cut before it is written to.
    pub fn limit_replies_memory(&mut self) {
        let ceiling = self.clients.quota.memory_ceiling;
        let excess = self.clients.weight().saturating_sub(ceiling);
        if excess > (ceiling / 4).max(TOLERATED_REPLIES) {
            self.evict_clients(Victims::Anyone);
        }
    }

    /// What has been freed since the last look may be what the ceiling was raised for. So the
    /// ceiling follows the total down, or others could take that memory over unseen.
    fn lower_memory_ceiling(&mut self, room: usize) {
        let lowest = self.config.maxmemory_clients_bytes().saturating_add(1);
        let following = lowest.max(self.clients.weight() + room);
        let ceiling = &mut self.clients.quota.memory_ceiling;
        *ceiling = following.min(*ceiling);
    }

    /// Sets the ceiling back to the limit, as the reason for a higher one may have passed.
    pub(super) fn reset_memory_ceiling(&mut self) {
        self.clients.quota.memory_room = None;
        self.clients.quota.memory_ceiling = match self.config.maxmemory_clients_bytes() {
            0 => usize::MAX,
            limit => limit.saturating_add(1),
        };
        let ceiling = self.clients.quota.memory_ceiling;
        self.clients.limit_spare_chunks(ceiling / HEADROOM);
    }

    #[cold]
    fn evict_clients(&mut self, victims: Victims) {
        let limit = self.config.maxmemory_clients_bytes();
        let target = limit - limit / HEADROOM;
        let may_be_cut = |client: &Client| {
            let holds_on = client.flush() == Flush::Blocked || client.buffer_bytes() > 0;
            holds_on || victims == Victims::Anyone
        };

        // Nobody is cut for room that it does not use.
        for id in self.clients.select(|client| client.has_spare_room()) {
            self.clients.shrink(id);
        }

        self.evict_protected_clients();

        // Others do not pay for a NO-EVICT client, nor for what is about to be written.
        let mut candidates = Vec::new();
        let mut held = 0;
        let mut about_to_be_written = 0;
        for (id, client) in self.clients.iter() {
            if client.no_evict || client.memory() == 0 {
                continue;
            }
            if may_be_cut(client) {
                candidates.push(id);
                held += client.memory();
            } else {
                about_to_be_written += client.memory();
            }
        }
        // `held` counts shared bytes many times, the total only once: the lesser is the truth.
        if held.min(self.clients.weight()) > target {
            candidates.sort_by_cached_key(|&id| Reverse(self.clients[id].memory()));
        }
        for id in candidates {
            if held.min(self.clients.weight()) <= target {
                break;
            }
            held -= self.clients[id].memory();
            self.clients.evict(id, Reason::ClientsMemory, limit);
        }

        let total = self.clients.weight();
        let counted = total.min(held + about_to_be_written);
        let spared = total - counted;
        self.clients.quota.memory_ceiling = spared + limit + 1;
        self.clients.quota.memory_room = (spared > 0).then(|| (limit + 1).saturating_sub(counted));
    }

    /// NO-EVICT exempts a client from `maxmemory-clients`, but not from the memory that there is.
    fn evict_protected_clients(&mut self) {
        let limit = self.config.protected_memory();
        let mut protected = self.clients.select(|client| client.no_evict);
        let mut held: usize = protected.iter().map(|&id| self.clients[id].memory()).sum();
        protected.sort_by_cached_key(|&id| self.clients[id].memory());
        while (1..held.min(self.clients.memory())).contains(&limit)
            && let Some(id) = protected.pop()
        {
            held -= self.clients[id].memory();
            self.clients.evict(id, Reason::ClientsMemory, limit);
        }
    }
}
