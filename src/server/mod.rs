//! The state of the whole server (Redis: `redisServer`).
//!
//! There are no sockets in here and no clock: bytes are handed in, and the time comes from the
//! [`Host`]. The files beside this one add the server's duties to the same struct.
//!
//! | File | Job |
//! |---|---|
//! | `lifecycle` | a client arrives, and leaves |
//! | `handler` | what a command's code is, and how it can end |
//! | `cron`, `meter` | what happens as time passes, and cutting long work into slices |
//! | `room`, `memory`, `throttle` | the limits on subscriptions, on buffers, and on input |
//! | `settings`, `review`, `pause`, `shutdown` | what an operator can make happen |
//! | `events`, `views` | the server's part in presence events, history and groups |
//! | `extension` | the seam to what is built around the core |

mod cron;
mod events;
mod extension;
mod handler;
mod lifecycle;
mod memory;
mod meter;
mod pause;
mod review;
mod room;
mod settings;
mod shutdown;
mod throttle;
mod views;

use std::collections::{BTreeSet, VecDeque};

use crate::acl::Acl;
use crate::client::{ClientId, Clients, Limits};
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

    /// The work between reading and writing (Redis: `beforeSleep`).
    pub fn before_sleep(&mut self) {
        self.continue_leaving();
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
