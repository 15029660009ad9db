//! The state of the whole server (Redis: `redisServer`), and a client's arrival and departure.
//!
//! There are no sockets in here and no clock: bytes are handed in, and the time comes from the
//! [`Host`]. The files beside this one add the server's other duties to the same struct.

mod cron;
mod events;
mod extension;
mod handler;
mod memory;
mod meter;
mod pause;
mod review;
mod settings;
mod shutdown;
mod throttle;
mod views;

use std::collections::{BTreeSet, VecDeque};

use log::debug;

use crate::acl::Acl;
use crate::client::{ClientId, Clients, Kind, Life, Limits, Peer};
use crate::command_table::{CommandTable, Family};
use crate::config::{Config, LoadError};
use crate::dict::Seed;
use crate::host::Host;
use crate::pubsub::PubSub;

use crate::stats::{LatencyMonitor, Slowlog, Stats};
use crate::time::Nanos;
use crate::work::Work;
pub use cron::HZ;
pub use events::EVENT_PREFIX;
pub use extension::{Extensions, Hooks, InfoSection};
pub use handler::{Command, Handler, Outcome, Progress, Ran, Stop, kind_of};
pub use review::LongCheck;

/// The version of Redis whose bytes we match. Clients decide by it what they may send.
pub const REDIS_VERSION: &str = "8.8.0";

const PROTECTED_MODE: &str = "DENIED Redis is running in protected mode because protected mode is \
    enabled and no password is set for the default user. Only connections from this machine are \
    accepted. To allow others, set 'requirepass' or an ACL password, or else, on a network that \
    you trust, set 'protected-mode no'.";

pub struct Server {
    pub clients: Clients,
    pub pubsub: PubSub,

    pub commands: CommandTable<Handler>,
    pub acl: Acl,
    pub config: Config,
    pub host: Box<dyn Host>,
    pub extensions: Extensions,

    pub stats: Stats,
    pub slowlog: Slowlog,
    pub latency: LatencyMonitor,
    pub monitors: Vec<ClientId>,
    /// Random, so that a restart can be told from a reconnect.
    pub run_id: String,
    /// When the last warning about an HTTP request was logged.
    pub http_warned: Option<Nanos>,
    /// The commands of Redis that we lack, and that the log has already told about.
    pub advised_commands: BTreeSet<Vec<u8>>,

    pub reviews: review::Reviews,
    /// What one of the changes that wait to be announced will cost, once that has been worked out.
    work_per_announcement: Option<Work>,
    meter: meter::Meter,
    cron: cron::Cron,
    throttle: throttle::Throttle,
    pause: Option<pause::Pause>,
    shutdown: Option<shutdown::Shutdown>,
    /// Clients that have stopped listening, and had more subscriptions than one turn could end.
    leaving: VecDeque<ClientId>,
    /// The subscriptions that closing clients have lost since the deadline was set.
    dropped_in_slice: usize,
}

impl Server {
    /// Redis: `initServer`. The seed keys the hash tables, and must be secret.
    pub fn new(
        mut config: Config,
        families: &[Family<Handler>],
        host: Box<dyn Host>,
        seed: &Seed,
        run_id: String,
    ) -> Result<Self, LoadError> {
        let commands = CommandTable::new(families, seed);
        config.available_memory = host.available_memory();

        let mut server = Self {
            clients: Clients::new(Limits::new(&config)),
            pubsub: PubSub::new(seed, &run_id),
            acl: Acl::new(commands.facts()),
            stats: Stats::new(commands.ids().len()),
            commands,
            config,
            host,
            extensions: Extensions::default(),
            slowlog: Slowlog::default(),
            latency: LatencyMonitor::default(),
            monitors: Vec::new(),
            run_id,
            http_warned: None,
            advised_commands: BTreeSet::new(),
            reviews: Default::default(),
            work_per_announcement: None,
            meter: Default::default(),
            cron: Default::default(),
            throttle: Default::default(),
            pause: None,
            shutdown: None,
            leaving: VecDeque::new(),
            dropped_in_slice: 0,
        };

        server.apply_settings();
        server.apply_directives()?;
        Ok(server)
    }

    /// Makes a client of a new connection, or gives the error to refuse it with
    /// (Redis: `acceptCommonHandler`).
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

    /// Whether a client must log in first (Redis: `authRequired`).
    #[inline]
    pub fn needs_auth(&self, id: ClientId) -> bool {
        !self.clients[id].authenticated && !self.acl.default_is_open()
    }

    /// Sends an error reply and counts it (Redis: `addReplyError`).
    pub fn reply_error(&mut self, id: ClientId, text: &[u8]) {
        if let Some(hooks) = self.extension_owing(id) {
            return hooks.defer_error(self, id, text);
        }
        self.stats.record_error(text);
        self.clients.reply(id).error(text);
    }

    /// Sends a status reply, behind those that the client is owed.
    #[inline]
    pub fn reply_status(&mut self, id: ClientId, text: &str) {
        if let Some(hooks) = self.extension_owing(id) {
            return hooks.defer_status(self, id, text);
        }
        self.clients.reply(id).status(text);
    }

    /// A client's line in CLIENT LIST.
    pub fn describe_client(&self, id: ClientId) -> String {
        let client = &self.clients[id];
        let command = client
            .last_command
            .map_or("NULL", |command| self.commands[command].name);
        client.describe(self.now(), command, self.acl.name(client.user))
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
        self.abandon_review(id);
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

    /// The work between reading and writing (Redis: `beforeSleep`).
    pub fn before_sleep(&mut self) {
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
        self.continue_reviews();
        self.wake_throttled();
        self.continue_history();
        self.tell_extensions(|hooks, server| hooks.before_sleep(server));
        self.announce_changes();
    }

    /// Whether [`Self::before_sleep`] has something to do.
    pub fn has_work(&self) -> bool {
        !self.leaving.is_empty()
            || self.has_reviews()
            || self.has_throttled_to_wake()
            || self.has_history_work()
            || self.has_changes_to_announce()
            || self.extensions.hooks().any(|hooks| hooks.has_work(self))
    }
}
