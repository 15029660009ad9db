//! The relay: with `upstream` set, another server orders the messages and this one fans them out.
//!
//! This is a state machine, with no sockets and no clock. Bytes, requests and ticks go in. Out come
//! bytes, wishes to connect, messages and [`Event`]s. Of local clients it knows only their ids.
//!
//! | File | Job |
//! |---|---|
//! | `link`, `request` | one connection: its bytes, and what each reply will answer |
//! | `limits`, `window` | the upstream's limits, and staying within them |
//! | `receive`, `repair` | what each reply and message means |
//! | `forward` | publishes on their way up |
//! | `batch` | the same two, for many values at once |
//! | `topics`, `subscriptions`, `review` | what is held upstream, and keeping that in step with what is wanted |
//! | `reservations` | which commands wait for it |
//! | `folding`, `cover` | holding many patterns by a few |
//! | `topology`, `greeting`, `health`, `reconnect` | a link's life: opening, logging in, heartbeats, loss |
//! | `discovery`, `slots` | finding the masters of a Sentinel or a Cluster |
//! | `probes` | noticing that a server which answers is the wrong one |
//! | `passthrough` | the commands that we lack, sent up a connection of the client's own |

mod batch;
mod cover;
mod discovery;
mod folding;
mod forward;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod greeting;
pub mod handlers;
mod health;
mod install;
mod limits;
mod link;
pub mod passthrough;
mod probes;
mod receive;
mod reconnect;
mod repair;
mod request;
mod reservations;
mod review;
mod shims;
mod slots;
mod status;
mod subscriptions;
mod topics;
mod topology;
mod window;

use std::collections::{BTreeMap, VecDeque};

use crate::client::{ClientId, Kind};
use crate::config::{Endpoint, UpstreamConfig};
use crate::dict::Seed;
use crate::name::Name;
use crate::time::Nanos;
pub use batch::{Download, Model};
pub use forward::{LINK_DOWN, LINK_LOST, Publish, Readiness};
pub use greeting::is_relay;
pub use install::install;
pub use limits::{Limit, Limits};
use link::Link;
pub use link::LinkId;
pub use passthrough::ConduitId;
pub use receive::{Message, Received};
pub use request::Ticket;
pub use reservations::{ReservationId, ReservationStatus};
pub use topology::Master;
pub use window::Load;

/// Queues and buffers that have been larger keep room for this many items.
const IDLE_ROOM: usize = 1024;

/// What the server has to act on, in order, and before it hands in more bytes.
pub enum Event {
    /// The upstream has accepted `count` publishes, from that of `ticket` on.
    Accepted {
        ticket: Ticket,
        count: usize,
        kind: Kind,
        channel: Name,
    },
    /// A publish has failed, with the text of an error reply.
    Failed { ticket: Ticket, error: Box<[u8]> },
    /// What a client waits for may have come about.
    Wake(ClientId),
    /// A topic's subscribers may have missed a message, and are to be disconnected.
    Gap { kind: Kind, name: Name },
    /// The main link is lost. The gaps follow later.
    Down,
}

impl Event {
    fn accepted(forward: request::Forward) -> Self {
        Self::Accepted {
            ticket: forward.ticket,
            count: forward.count,
            kind: forward.kind,
            channel: forward.channel,
        }
    }
}

pub struct Relay {
    pub config: UpstreamConfig,
    events: VecDeque<Event>,
    /// Links that need a connection. Its failure is reported with [`Self::fail`].
    pub to_connect: VecDeque<(LinkId, Endpoint)>,
    /// Why the server must not go on. Only its first attempts to connect can set this.
    pub fatal: Option<String>,
    /// What has been read from the links and not handed in yet. It is only shown.
    pub buffered_bytes: usize,

    /// The client name of its links, by which a server knows them for its own.
    name: String,
    /// The time of the last tick.
    now: Nanos,
    random: fastrand::Rng,
    links: BTreeMap<LinkId, Link>,
    topology: topology::Topology,
    topics: topics::Topics,
    reviews: review::Reviews,
    folding: folding::Folding,
    reservations: reservations::Reservations,
    waiting: forward::Waiting,
    deduplicator: receive::Deduplicator,
    counters: status::Counters,
}

impl Relay {
    /// `run_id` tells this process from all others.
    pub fn new(config: UpstreamConfig, seed: &Seed, run_id: &str) -> Self {
        // The jitter can be observed, so it comes from the public id and not from the secret seed.
        let jitter = run_id
            .bytes()
            .fold(0_u64, |sum, byte| sum.rotate_left(5) ^ u64::from(byte));
        Self {
            events: VecDeque::new(),
            to_connect: VecDeque::new(),
            fatal: None,
            buffered_bytes: 0,
            name: format!("{}{run_id}", greeting::NAME_PREFIX),
            now: 0,
            random: fastrand::Rng::with_seed(jitter),
            links: BTreeMap::new(),
            topology: topology::Topology::new(&config),
            topics: topics::Topics::new(seed),
            reviews: Default::default(),
            folding: Default::default(),
            reservations: Default::default(),
            waiting: Default::default(),
            deduplicator: Default::default(),
            counters: Default::default(),
            config,
        }
    }

    /// Takes the settings after CONFIG SET.
    pub fn reconfigure(&mut self, config: UpstreamConfig) {
        self.config = config;
        self.waiting.has_news = true;
        self.renew_logins();
    }

    /// Lets time pass. It is due about ten times a second.
    pub fn tick(&mut self, now: Nanos) {
        self.waiting.has_news |= self.now < self.waiting.quiet_until;
        self.now = now;
        self.events.shrink_to(IDLE_ROOM);
        self.check_links();
        self.audit_shards();
        self.open_links();
        self.use_main_link_if_best();
        self.retry_subscriptions();
        self.plan_covers_if_stale();
        self.advance();
    }

    /// Sends what was waiting for a link or for room, and wakes the publishers that were.
    pub fn advance(&mut self) {
        self.advance_folding();
        self.send_subscriptions();
        self.resend_redirected();
        self.wake_publishers();
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// The upstream's limits on the main link.
    pub fn limits(&self) -> Limits {
        let link = self.main_link();
        link.map(|link| link.peer.limits).unwrap_or_default()
    }

    /// The most that the upstream sends back for a publish with `bytes` of channel and payload.
    pub fn echo(&mut self, kind: Kind, channel: &[u8], bytes: usize) -> usize {
        self.topics.echo(kind, channel, bytes)
    }

    /// Counts a publish that has gone up a conduit.
    pub fn count_forwarded(&mut self) {
        self.counters.forwarded += 1;
    }

    /// Whether the relay still wants the connection of this link.
    pub fn has_link(&self, id: LinkId) -> bool {
        self.links.contains_key(&id)
    }

    pub fn is_main_link(&self, id: LinkId) -> bool {
        self.topology.main.link == Some(id)
    }

    /// What is to be written to a link.
    pub fn output(&self, id: LinkId) -> &[u8] {
        self.links.get(&id).map_or(&[], Link::output)
    }

    pub fn written(&mut self, id: LinkId, length: usize) {
        if let Some(link) = self.links.get_mut(&id) {
            link.consume_output(length);
        }
    }

    /// Notes a sign of life from a link's peer.
    pub fn heard(&mut self, id: LinkId) {
        if let Some(link) = self.links.get_mut(&id) {
            link.silent_since = None;
        }
    }
}
