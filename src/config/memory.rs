//! `memory-limit`, and the bounds that follow from it. Redis has no such setting.
//!
//! Each bound that the user has not set gets a share of the limit. The shares leave room for what
//! the bounds do not count: the allocator's waste, the copies of one large message on its way
//! through, the connections themselves, and the kernel's socket buffers. TLS and an upstream add
//! shares, and then all shrink, so that the room is there even if every bound is reached at once.
//!
//! The fields of a [`Config`] hold the values in force, so their users need know none of this.

use super::fields::Config;
use super::values::{ClientMemory, KIB, LEAST_MEMORY_LIMIT};

/// What the server as a whole may hold. The [shared memory](Config::shared_memory) is divided by these.
const CLIENTS: usize = 4;
const PROTECTED_CLIENTS: usize = 8;
const SUBSCRIPTIONS: usize = 4;
const TLS_SESSIONS: usize = 4;
const UPSTREAM_BUFFER: usize = 8;
const HISTORY: usize = 16;
/// Those shares add up to at most this many sixteenths of the limit.
const MOST_SIXTEENTHS: usize = 12;

/// What one client may take of the clients' share. The limit itself is divided by these.
const INPUT_OF_ONE_CLIENT: usize = 16;
const REPLIES_TO_ONE_CLIENT: usize = 16;
const ARGUMENT: usize = 32;

/// A bound as INFO and the log show it. A size of 0 is no bound.
pub struct Bound {
    pub name: &'static str,
    pub bytes: usize,
}

impl Config {
    /// The memory that the server has to stay within; 0 means no limit.
    pub fn memory_limit_bytes(&self) -> usize {
        match self.memory_limit.unwrap_or(self.available_memory) {
            0 => 0,
            bytes => bytes.max(LEAST_MEMORY_LIMIT),
        }
    }

    /// The limit, or as much less as makes the shares that are in use fit.
    fn shared_memory(&self) -> usize {
        let upstream = &self.upstream;
        let has_sessions = self.tls.port > 0 || (upstream.tls && upstream.passthrough);
        let always = [CLIENTS, PROTECTED_CLIENTS, SUBSCRIPTIONS, HISTORY];
        let divisors = always
            .into_iter()
            .chain(has_sessions.then_some(TLS_SESSIONS))
            .chain((!upstream.urls.is_empty()).then_some(UPSTREAM_BUFFER));
        let limit = self.memory_limit_bytes();
        match divisors.map(|divisor| 16 / divisor).sum() {
            ..=MOST_SIXTEENTHS => limit,
            sixteenths => limit / sixteenths * MOST_SIXTEENTHS,
        }
    }

    /// Gives each setting that the user has not set its share of the limit, or its default if
    /// that is less.
    pub fn derive_bounds(&mut self) {
        let defaults = Self::default();
        let limit = self.memory_limit_bytes();
        let shared = self.shared_memory();
        let at_most = |share, default: usize| match limit {
            0 => default,
            _ => default.min(share),
        };
        let is_unset = |name| !self.given_bounds.contains(name);

        if is_unset("proto-max-bulk-len") {
            self.proto_max_bulk_len = at_most(limit / ARGUMENT, defaults.proto_max_bulk_len);
        }
        if is_unset("client-query-buffer-limit") {
            // An argument of the size that the user has allowed must fit.
            let most = defaults.client_query_buffer_limit;
            let least = most.min(self.proto_max_bulk_len.saturating_mul(2));
            self.client_query_buffer_limit = at_most(limit / INPUT_OF_ONE_CLIENT, most).max(least);
        }
        if is_unset("client-reply-backlog") {
            let default = defaults.client_reply_backlog;
            self.client_reply_backlog = at_most(limit / REPLIES_TO_ONE_CLIENT, default);
        }
        if is_unset("maxmemory-clients") {
            self.maxmemory_clients = ClientMemory::Bytes(shared / CLIENTS);
        }
        if is_unset("history-memory") {
            self.history_memory = at_most(shared / HISTORY, defaults.history_memory);
        }
        if is_unset("upstream-read-buffer-limit") {
            let default = defaults.upstream.read_buffer_limit;
            self.upstream.read_buffer_limit = at_most(shared / UPSTREAM_BUFFER, default);
        }
        // `maxmemory` is the user's way to bound subscriptions.
        self.subscription_memory = match is_unset("maxmemory") {
            true => shared / SUBSCRIPTIONS,
            false => 0,
        };
    }

    /// The memory that all clients together may hold; 0 means no limit.
    pub fn maxmemory_clients_bytes(&self) -> usize {
        let bytes = match self.maxmemory_clients {
            ClientMemory::Bytes(bytes) => bytes,
            // A percentage of a `maxmemory` that was never set says nothing.
            ClientMemory::Percent(_) if !self.given_bounds.contains("maxmemory") => {
                self.shared_memory() / CLIENTS
            }
            ClientMemory::Percent(percent) => {
                (self.maxmemory as u128 * u128::from(percent) / 100) as usize
            }
        };
        // A tiny limit would evict even the operator who comes to correct it.
        if bytes == 0 { 0 } else { bytes.max(128 * KIB) }
    }

    /// What clients with NO-EVICT may hold together, beside that; 0 means no limit.
    pub fn protected_memory(&self) -> usize {
        self.shared_memory() / PROTECTED_CLIENTS
    }

    /// The memory that OpenSSL may hold for connections; 0 means no limit.
    pub fn tls_memory(&self) -> usize {
        /// An established session, which a user who has raised `maxclients` must want room for.
        const SESSION_BYTES: usize = 16 * KIB;
        const USUAL_MAXCLIENTS: usize = 10_000;
        let further_clients = self.maxclients.saturating_sub(USUAL_MAXCLIENTS);
        match self.shared_memory() {
            0 => 0,
            shared => shared / TLS_SESSIONS + further_clients * SESSION_BYTES,
        }
    }

    /// The bounds in force, whether they were set or derived.
    pub fn bounds(&self) -> Vec<Bound> {
        let bound = |name, bytes| Bound { name, bytes };
        let mut bounds = vec![
            bound("clients", self.maxmemory_clients_bytes()),
            bound(
                "subscriptions",
                self.subscription_memory.max(self.maxmemory),
            ),
            bound("argument", self.proto_max_bulk_len),
            bound("input", self.client_query_buffer_limit),
            bound("replies", self.client_reply_backlog),
            bound("history", self.history_memory),
        ];
        if self.tls.port > 0 {
            bounds.push(bound("tls", self.tls_memory()));
        }
        if !self.upstream.urls.is_empty() {
            bounds.push(bound("upstream", self.upstream.read_buffer_limit));
        }
        bounds
    }
}
