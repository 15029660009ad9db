//! Where the links lead: to one of several URLs, to a Sentinel's master, or to a Cluster's nodes.
//!
//! [`Topology`] opens the links and gives them up. The relay's other parts learn of that from its
//! [`News`], and find the link for a topic in its [`Routes`].
//!
//! | File | Job |
//! |---|---|
//! | `opening`, `reconnect` | which links there should be, and when to try again |
//! | `answers` | which of the next files judges a reply |
//! | `greeting` | whether the server that answers will do |
//! | `identity` | what that server says of itself |
//! | `discovery`, `slots` | finding the masters of a Sentinel or a Cluster |
//! | `probes`, `roles`, `members` | noticing that a server which answers is the wrong one |
//! | `pauses`, `standby` | noticing that one which is silent is only paused |
//! | `heartbeats` | asking again each second, and giving up on silence |
//! | `lifecycle` | a link comes up, and is lost |
//! | `side` | further links to the same servers, which carry no messages |
//! | `routes` | which link carries a topic |

mod answers;
mod discovery;
mod greeting;
mod heartbeats;
mod identity;
mod lifecycle;
mod members;
mod opening;
mod pauses;
mod probes;
mod reconnect;
mod roles;
mod routes;
mod side;
mod slots;
mod standby;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use super::link::{Link, LinkId, Links, NAME_PREFIX, Role};
use crate::config::{Endpoint, UpstreamConfig};
use crate::time::{Nanos, SECOND};
pub use identity::Identity;
use reconnect::Reconnector;
pub use routes::{Route, Routes};
use slots::SlotMap;

/// What has happened to the links, beyond a change of the [`Routes`].
pub enum News {
    /// A link was given up, with the requests that it had not answered.
    Lost(Box<Link>),
    /// A Cluster's slots have moved away from these links.
    SlotsMoved {
        from: Vec<LinkId>,
        is_failover: bool,
    },
    /// The slot map has stood long enough to be believed over a master that disagrees.
    SlotsSettled,
}

#[derive(Default)]
pub struct Counters {
    pub reconnects: u64,
    pub losses: u64,
    pub last_error: String,
}

/// The server that has the data.
pub enum Master<'a> {
    At(&'a Endpoint),
    /// The relay's first attempt to link is under way.
    Pending,
    Unknown,
    Cluster,
}

enum Mode {
    /// Also a Cluster, until a seed has said that it is one.
    Standalone,
    Sentinel,
    Cluster(Rc<SlotMap>),
}

pub struct Topology {
    pub links: Links,
    pub news: VecDeque<News>,
    /// Why the server must not go on. Only its first attempts to connect can set this.
    pub fatal: Option<String>,
    pub counters: Counters,
    /// Of the server that the main link last led to.
    pub identity: Option<Identity>,
    /// How often the main link has come up at another server behind the same URL.
    pub server_changes: u64,

    config: UpstreamConfig,
    /// The client name of the links, by which a server knows them for its own.
    name: String,
    /// The time of the last tick.
    now: Nanos,
    random: fastrand::Rng,
    mode: Mode,
    /// Where the main link may lead, best first.
    masters: Vec<Endpoint>,
    /// A Cluster's replicas. Only side links lead there.
    replicas: BTreeSet<Endpoint>,
    /// Its masters that have no slots, by node id. Another relay's main link may lead there.
    empty_masters: BTreeMap<Box<[u8]>, Endpoint>,
    main: Reconnector,
    discovery: Reconnector,
    shards: BTreeMap<Endpoint, Reconnector>,
    probes: BTreeMap<Endpoint, Reconnector>,
    pause_probes: BTreeMap<LinkId, pauses::PauseProbe>,
    /// The listed servers that are masters beside the main link's.
    other_masters: Vec<Endpoint>,
    /// The main link is being made again, because its URL now leads to another server.
    is_changing_server: bool,
    sides: BTreeMap<(Role, Endpoint), Reconnector>,
    /// When the slot map, which has changed, will have stood long enough to be believed.
    settles_at: Option<Nanos>,
    /// The first attempt is under way. Publishes wait for it instead of failing.
    is_starting: bool,
    is_stopping: bool,
    last_link: LinkId,
}

impl Topology {
    /// `run_id` tells this process from all others.
    pub fn new(config: &UpstreamConfig, run_id: &str) -> Self {
        // The jitter can be observed, so it comes from the public id and not from the secret seed.
        let jitter = run_id
            .bytes()
            .fold(0_u64, |sum, byte| sum.rotate_left(5) ^ u64::from(byte));
        let has_sentinels = !config.sentinel_master.is_empty();
        Self {
            links: Links::new(),
            news: VecDeque::new(),
            fatal: None,
            counters: Counters::default(),
            identity: None,
            config: config.clone(),
            name: format!("{NAME_PREFIX}{run_id}"),
            now: 0,
            random: fastrand::Rng::with_seed(jitter),
            mode: if has_sentinels {
                Mode::Sentinel
            } else {
                Mode::Standalone
            },
            masters: if has_sentinels {
                Vec::new()
            } else {
                config.seeds.clone()
            },
            replicas: BTreeSet::new(),
            empty_masters: BTreeMap::new(),
            main: Reconnector::default(),
            discovery: Reconnector::default(),
            shards: BTreeMap::new(),
            probes: BTreeMap::new(),
            pause_probes: BTreeMap::new(),
            other_masters: Vec::new(),
            is_changing_server: false,
            server_changes: 0,
            sides: BTreeMap::new(),
            settles_at: None,
            is_starting: true,
            is_stopping: false,
            last_link: 0,
        }
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.mode, Mode::Cluster(_))
    }

    pub fn is_main_link(&self, id: LinkId) -> bool {
        self.main.link == Some(id)
    }

    fn timeout(&self) -> Nanos {
        Nanos::from(self.config.timeout) * SECOND
    }

    fn reconnector_of(&mut self, role: Role, to: &Endpoint) -> &mut Reconnector {
        match role {
            Role::Main => &mut self.main,
            Role::Discovery => &mut self.discovery,
            Role::Shard => self.shards.entry(to.clone()).or_default(),
            Role::PauseProbe | Role::Standby | Role::Canary => {
                unreachable!("it belongs to another link")
            }
            Role::Probe => self.probes.entry(to.clone()).or_default(),
            Role::Exchange | Role::Query => self.sides.entry((role, to.clone())).or_default(),
        }
    }

    pub fn is_up(&self) -> bool {
        self.up_link(&self.main).is_some()
    }

    fn up_link(&self, reconnector: &Reconnector) -> Option<LinkId> {
        reconnector.link.filter(|id| self.links[id].is_up())
    }

    pub fn main_link(&self) -> Option<&Link> {
        self.main.link.map(|id| &self.links[&id])
    }

    /// Who may know where the masters are.
    fn discovery_endpoints(&self) -> Vec<Endpoint> {
        match self.mode {
            Mode::Standalone => Vec::new(),
            Mode::Sentinel => self.config.seeds.clone(),
            Mode::Cluster(_) => {
                let seeds = &self.config.seeds;
                let others = self.masters.iter().filter(|it| !seeds.contains(it));
                seeds.iter().chain(others).cloned().collect()
            }
        }
    }

    pub fn master(&self) -> Master<'_> {
        match (self.up_link(&self.main), &self.masters[..]) {
            _ if self.is_cluster() => Master::Cluster,
            (Some(link), _) => Master::At(&self.links[&link].endpoint),
            _ if self.is_starting => Master::Pending,
            // The link may be down for reasons of its own, such as its login.
            (None, [only]) => Master::At(only),
            (None, _) => Master::Unknown,
        }
    }

    /// The first fields of INFO.
    pub fn status(&self) -> [(&'static str, String); 6] {
        let state = match self.is_up() {
            true => "up",
            false if self.is_starting => "connecting",
            false => "down",
        };
        let mode = match self.mode {
            Mode::Standalone => "standalone",
            Mode::Sentinel => "sentinel",
            Mode::Cluster(_) => "cluster",
        };
        let main = self.main.link.map(|id| &self.links[&id].endpoint);
        let address = main
            .or(self.masters.first())
            .unwrap_or(&self.config.seeds[0]);
        let is_shard = |link: &&Link| link.role == Role::Shard && link.is_up();
        let shards_up = self.links.values().filter(is_shard).count();
        [
            ("state", state.into()),
            ("mode", mode.into()),
            ("address", address.to_string()),
            ("shards", self.shards.len().to_string()),
            ("shards_up", shards_up.to_string()),
            ("other_masters", self.other_masters.len().to_string()),
        ]
    }
}
