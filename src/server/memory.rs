//! The limits on the server as a whole: on subscriptions, and on all clients' buffers together.
//!
//! Finding whom to cut takes a look at every client. So each look ends by working out how far the
//! total may grow before the next is needed: the *ceiling*. Publishers wait while the total is at
//! the ceiling, which is what makes the limit hold at every moment.

use std::cmp::Reverse;

use super::Server;
use super::handler::Outcome;
use crate::client::{Client, ClientId, Flush, Kind, Reason};
use crate::pubsub::PubSub;
use crate::resp::Argv;

/// Cutting goes on until this part of the limit is free. Without that room, stalled clients just
/// under the limit would let each round have only one message.
const HEADROOM: usize = 64;
/// At each look, NO-EVICT clients may together keep this part of `memory-limit`.
const PROTECTED: usize = 8;
/// Replies that have yet to be offered to their sockets may always go this far past the limit.
const TOLERATED_REPLIES: usize = 16 << 20;

/// This part of the subscriptions' memory is kept for modest clients, so that the greedy cannot
/// lock everyone out.
const RESERVE: usize = 8;
/// A modest client has no more subscriptions than this, and asks for no more bytes at once.
const MODEST_SUBSCRIPTIONS: usize = 16;
const MODEST_BYTES: usize = 16 * 1024;
/// More than the subscriptions of one batch can take.
const MOST_UNCHECKED_BYTES: usize = 128 * 1024;

/// Who may be cut.
#[derive(Clone, Copy, PartialEq)]
enum Victims {
    /// Those who make the server hold on to bytes: their socket is full, or they have input here.
    Holders,
    /// Also those who have yet to be offered their output.
    Anyone,
}

/// Subscriptions.
impl Server {
    /// Refuses a request that would subscribe, if memory is short.
    #[inline]
    pub fn check_room_to_subscribe(&self, id: ClientId, kind: Kind, argv: &Argv) -> Outcome {
        if self.is_over_maxmemory() {
            return Err("OOM command not allowed when used memory > 'maxmemory'.".into());
        }
        let bytes = PubSub::memory_for(kind, argv.from(1));
        if self.has_room_to_subscribe(bytes) {
            return Ok(());
        }
        let held: usize = self.clients[id]
            .subscriptions
            .iter()
            .map(|it| it.len())
            .sum();
        let is_modest = held + argv.len() - 1 <= MODEST_SUBSCRIPTIONS && bytes <= MODEST_BYTES;
        if is_modest && self.pubsub.memory() + bytes <= self.config.subscription_memory {
            return Ok(());
        }
        Err(
            "OOM command not allowed when subscriptions have used their share of 'memory-limit'."
                .into(),
        )
    }

    /// Whether a short cut that subscribes without [`Self::check_room_to_subscribe`] must not.
    pub fn is_out_of_memory(&self) -> bool {
        self.is_over_maxmemory() || !self.has_room_to_subscribe(MOST_UNCHECKED_BYTES)
    }

    /// Whether any client may add `bytes` of subscriptions.
    #[inline]
    fn has_room_to_subscribe(&self, bytes: usize) -> bool {
        let bound = self.config.subscription_memory;
        bound == 0 || self.pubsub.memory() + bytes <= bound - bound / RESERVE
    }

    fn is_over_maxmemory(&self) -> bool {
        self.config.maxmemory > 0 && self.host.used_memory() > self.config.maxmemory
    }

    /// Cuts a client that is about to subscribe past the bound, and returns whether it did.
    ///
    /// Long commands take turns, and a transaction's are checked when they are queued. So each may
    /// have been allowed by itself, and it is too late for a refusal.
    #[inline]
    pub fn cut_if_oversubscribing(&mut self, id: ClientId) -> bool {
        let bound = self.config.subscription_memory;
        let is_over = bound > 0 && self.pubsub.memory() > bound;
        if is_over {
            self.clients.evict(id, Reason::Subscriptions, bound);
        }
        is_over
    }
}

/// Buffers.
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
            let holds_on = client.flush() == Flush::Blocked || client.held_bytes() > 0;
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
        let limit = self.config.memory_limit_bytes() / PROTECTED;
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
