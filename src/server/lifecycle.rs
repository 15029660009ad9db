//! A client's arrival and departure (Redis: `acceptCommonHandler`, `freeClient`).
//!
//! Redis frees a client in one call. Here one with a million subscriptions would stall the others,
//! so it loses them a slice at a time, and its slot is freed with the last.

use log::debug;

use super::Server;
use crate::client::{ClientId, Kind, Life, Peer};
use crate::work::Work;

const PROTECTED_MODE: &str = "DENIED Redis is running in protected mode because protected mode is \
    enabled and no password is set for the default user. Only connections from this machine are \
    accepted. To allow others, set 'requirepass' or an ACL password, or else, on a network that \
    you trust, set 'protected-mode no'.";

impl Server {
    /// Makes a client of a new connection, or gives the error to refuse it with.
    pub fn accept(&mut self, peer: Peer) -> Result<ClientId, &'static str> {
        let unprotected = self.config.protected_mode && self.acl.default_is_nopass();
        let refusal = if self.clients.len() >= self.config.maxclients {
            "ERR max number of clients reached"
        } else if unprotected && !peer.remote.is_local() {
            PROTECTED_MODE
        } else {
            debug!("Accepted {}", peer.remote);
            self.stats.connections_received += 1;
            return Ok(self.clients.create(peer, self.acl.default_is_open()));
        };
        self.stats.rejected_connections += 1;
        Err(refusal)
    }

    /// Closes a client once it has been sent what is queued. It gets no more messages.
    pub fn close_after_reply(&mut self, id: ClientId) {
        self.clients.close_after_reply(id);
        self.stop_listening(id);
    }

    /// Closes a client now or, if it is the one whose command is running, after its reply.
    pub fn kill(&mut self, id: ClientId) {
        if self.clients.current == Some(id) {
            return self.close_after_reply(id);
        }
        self.clients.close_async(id);
        self.stop_listening(id);
    }

    /// Forgets a client whose connection has been closed (Redis: `freeClient`).
    pub fn free_client(&mut self, id: ClientId) {
        self.clients.evictions.log_next();
        debug!("Closed {}", self.clients[id]);
        self.tell_extensions(|hooks, server| hooks.client_freed(server, id));
        self.clients.disconnected(id);
        self.stop_listening(id);
    }

    /// Ends the subscriptions of a client that is closing. A huge one takes several turns.
    fn stop_listening(&mut self, id: ClientId) {
        self.reviews.abandon(&mut self.clients, id);
        self.end_large_request(id);
        self.tell_extensions(|hooks, server| hooks.client_stopped(server, id));
        if !self.drop_subscriptions(id) {
            self.leaving.push_back(id);
        } else if self.clients[id].life() == Life::Gone {
            self.clients.remove(id);
        }
    }

    /// Ends a client's subscriptions and its MONITOR in silence, for as long as the turn allows
    /// (Redis: `pubsubUnsubscribeAllChannels`). Returns whether none is left.
    pub fn drop_subscriptions(&mut self, id: ClientId) -> bool {
        /// So that a client of ordinary size is gone by the next command, unless a crowd goes.
        const ALWAYS_PER_CLIENT: usize = 1000;
        const ALWAYS_PER_SLICE: usize = 5000;
        if std::mem::take(&mut self.clients[id].monitor) {
            self.monitors.retain(|&monitor| monitor != id);
        }
        let mut dropped = 0;
        for kind in Kind::ALL {
            while self.pubsub.unsubscribe_oldest(&mut self.clients, id, kind) {
                dropped += 1;
                self.dropped_in_slice += 1;
                let may_stop =
                    dropped >= ALWAYS_PER_CLIENT || self.dropped_in_slice >= ALWAYS_PER_SLICE;
                let is_late = self.charge(Work::SUBSCRIPTION) && may_stop;
                if is_late || self.has_much_to_announce() {
                    return false;
                }
            }
        }
        true
    }

    /// Goes on with the clients that had too many subscriptions to end in one turn.
    pub(super) fn continue_leaving(&mut self) {
        while !self.is_past_deadline()
            && let Some(id) = self.leaving.pop_front()
        {
            if self.clients.get(id).is_some() {
                self.stop_listening(id);
            }
            if self.has_much_to_announce() {
                break;
            }
        }
    }
}
