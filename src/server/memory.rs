//! The limits on the server as a whole: `maxmemory` and `maxmemory-clients`.

use std::cmp::Reverse;

use super::Server;
use crate::client::{Client, Flush, Reason};

impl Server {
    pub fn is_out_of_memory(&self) -> bool {
        self.config.maxmemory > 0 && self.host.used_memory() > self.config.maxmemory
    }

    /// Cuts the largest clients until all fit in `maxmemory-clients` (Redis: `evictClients`).
    ///
    /// It runs after the writes, so a reader that keeps up holds nothing and is never chosen.
    pub fn limit_clients_memory(&mut self) {
        self.clients.repack_if_wasteful();
        let limit = self.config.maxmemory_clients_bytes();
        if limit == 0 || self.clients.memory() <= limit {
            return;
        }
        // Others do not pay for a NO-EVICT client's backlog, nor for what is about to be written.
        let holds_on =
            |client: &Client| client.flush() == Flush::Blocked || client.input_bytes() > 0;
        let mut victims = self
            .clients
            .select(|client| !client.no_evict && holds_on(client));
        victims.sort_by_cached_key(|&id| Reverse(self.clients[id].memory()));
        let mut held: usize = victims.iter().map(|&id| self.clients[id].memory()).sum();
        for id in victims {
            // `held` counts shared bytes many times, the total only once: the lesser is the truth.
            if held.min(self.clients.memory()) <= limit {
                break;
            }
            held -= self.clients[id].memory();
            self.clients.evict(id, Reason::ClientsMemory, limit);
        }
    }
}
