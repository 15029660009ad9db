//! Whether there is room for more subscriptions.

use super::Server;
use super::handler::Outcome;
use crate::client::{ClientId, Kind, Reason};
use crate::pubsub::PubSub;
use crate::resp::Argv;

/// This part of the subscriptions' memory is kept for modest clients, so that the greedy cannot
/// lock everyone out.
const RESERVE: usize = 8;
/// A modest client has no more subscriptions than this, and asks for no more bytes at once.
const MODEST_SUBSCRIPTIONS: usize = 16;
const MODEST_BYTES: usize = 16 * 1024;
/// More than the subscriptions of one batch can take.
const MOST_UNCHECKED_BYTES: usize = 128 * 1024;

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
