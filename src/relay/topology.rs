//! Keeps the links that there should be: opens them, greets, checks for life, and clears up.

use std::collections::BTreeMap;
use std::slice;

use log::{debug, info, warn};

use super::Relay;
use super::link::{Link, LinkId, Role};
use super::reconnect::Reconnector;
use super::repair::Repairer;
use super::request::Expect;
use super::slots::SlotMap;
use crate::config::{Credentials, Endpoint, UpstreamConfig};
use crate::resp::reply::Value;
use crate::time::{Nanos, SECOND};

/// How the client name of every relay's links begins.
pub const NAME_PREFIX: &str = "aecast-relay-";
const HEARTBEAT: Nanos = SECOND;
/// While the upstream stays away, about one attempt a minute is logged.
const FAILURES_PER_WARNING: usize = 25;
const REACHES_ITSELF: &str = "ERR This relay has reached itself";
const NOT_LINKED: &str = "ERR This relay is not linked to its own upstream";

pub enum Mode {
    /// Also a Cluster, until a seed has said that it is one.
    Standalone,
    Sentinel,
    Cluster(SlotMap),
}

pub struct Topology {
    pub mode: Mode,
    /// Where the main link may lead, best first.
    pub masters: Vec<Endpoint>,
    pub main: Reconnector,
    pub discovery: Reconnector,
    pub shards: BTreeMap<Endpoint, Reconnector>,
    /// When to look for shard subscriptions that a change of the slot map has left behind.
    pub audit_at: Option<Nanos>,
    /// The first attempt is under way. Publishes wait for it instead of failing.
    pub is_starting: bool,
    pub is_stopping: bool,
    last_link: LinkId,
}

impl Topology {
    pub fn new(config: &UpstreamConfig) -> Self {
        let (mode, masters) = match config.sentinel_master.is_empty() {
            true => (Mode::Standalone, config.seeds.clone()),
            false => (Mode::Sentinel, Vec::new()),
        };
        Self {
            mode,
            masters,
            main: Reconnector::default(),
            discovery: Reconnector::default(),
            shards: BTreeMap::new(),
            audit_at: None,
            is_starting: true,
            is_stopping: false,
            last_link: 0,
        }
    }

    fn reconnector_of(&mut self, link: &Link) -> &mut Reconnector {
        match link.role {
            Role::Main => &mut self.main,
            Role::Discovery => &mut self.discovery,
            Role::Shard => self.shards.entry(link.endpoint.clone()).or_default(),
        }
    }
}

/// Opening.
impl Relay {
    pub fn is_up(&self) -> bool {
        self.up_link(&self.topology.main).is_some()
    }

    /// Whether there are subscriptions that no link can take for now.
    pub fn is_cut_off(&self) -> bool {
        self.subscriptions.has_unrouted()
    }

    pub(super) fn up_link(&self, reconnector: &Reconnector) -> Option<LinkId> {
        reconnector.link.filter(|id| self.links[id].is_up())
    }

    pub(super) fn open_links(&mut self) {
        let (topology, now, discovery_endpoints) =
            (&self.topology, self.now, self.discovery_endpoints());
        let main = topology
            .main
            .due(now, &topology.masters)
            .map(|to| (Role::Main, to));
        let discovery = topology
            .discovery
            .due(now, &discovery_endpoints)
            .map(|to| (Role::Discovery, to));
        let shards = topology
            .shards
            .iter()
            .filter_map(|(to, reconnector)| reconnector.due(now, slice::from_ref(to)));
        let due = main
            .into_iter()
            .chain(discovery)
            .chain(shards.map(|to| (Role::Shard, to)));
        let due = due.filter(|_| !topology.is_stopping);
        for link in Vec::from_iter(due.map(|(role, to)| Link::new(role, to.clone()))) {
            self.open(link);
        }
    }

    /// Who may know where the masters are.
    fn discovery_endpoints(&self) -> Vec<Endpoint> {
        match self.topology.mode {
            Mode::Standalone => Vec::new(),
            Mode::Sentinel => self.config.seeds.clone(),
            Mode::Cluster(_) => {
                let seeds = &self.config.seeds;
                let others = self
                    .topology
                    .masters
                    .iter()
                    .filter(|it| !seeds.contains(it));
                seeds.iter().chain(others).cloned().collect()
            }
        }
    }

    fn open(&mut self, mut link: Link) {
        let (user, password) = self.login_for(link.role);
        let mut hello: Vec<&[u8]> = vec![b"HELLO", b"3", b"SETNAME", self.name.as_bytes()];
        if !user.is_empty() || !password.is_empty() {
            let user: &[u8] = if user.is_empty() { b"default" } else { user };
            hello.splice(2..2, [b"AUTH", user, password]);
        }
        link.send(&hello, Expect::Greeting);
        if link.role != Role::Discovery {
            link.send(
                &[b"CONFIG", b"GET", b"proto-max-bulk-len"],
                Expect::LongestArgument,
            );
        }
        self.topology.last_link = self.topology.last_link.wrapping_add(1);
        let id = self.topology.last_link;
        self.topology.reconnector_of(&link).link = Some(id);
        self.to_connect.push_back((id, link.endpoint.clone()));
        self.links.insert(id, link);
    }

    /// A Sentinel without a login of its own is offered the master's password, for its default
    /// user. One that asks for no password accepts any.
    fn login_for(&self, role: Role) -> (&[u8], &[u8]) {
        let (main, own) = (&self.config.credentials, &self.config.sentinel_credentials);
        match (role, &self.topology.mode) {
            (Role::Discovery, Mode::Sentinel) if *own == Credentials::default() => {
                (b"", &main.password)
            }
            (Role::Discovery, Mode::Sentinel) => (&own.user, &own.password),
            _ => (&main.user, &main.password),
        }
    }

    /// This server's objection to a client that says HELLO under `name`. A relay takes another's
    /// link only while its own is up, so a ring of relays never closes.
    pub fn objection_to(&self, name: &[u8]) -> Option<&'static str> {
        if name == self.name.as_bytes() {
            return Some(REACHES_ITSELF);
        }
        (name.starts_with(NAME_PREFIX.as_bytes()) && !self.is_up()).then_some(NOT_LINKED)
    }

    /// Takes the answer to HELLO.
    pub(super) fn greeted(&mut self, id: LinkId, reply: Value) -> Result<(), String> {
        if let Value::Error(error) = reply {
            return Err(self.explain_refusal(id, error));
        }
        let kind = reply
            .field("mode")
            .ok_or("it does not answer HELLO as Redis does")?;
        let (topology, link) = (
            &mut self.topology,
            self.links.get_mut(&id).expect("it replied"),
        );
        match (&topology.mode, link.role, kind) {
            (Mode::Standalone, _, b"cluster") => {
                (topology.mode, link.role) = (Mode::Cluster(SlotMap::default()), Role::Discovery);
                topology.discovery.link = std::mem::take(&mut topology.main).link;
                topology.masters.clear();
            }
            (Mode::Standalone, _, b"sentinel") => {
                return Err("it is a Sentinel: set upstream-sentinel-master".into());
            }
            (Mode::Sentinel, Role::Discovery, b"sentinel") => {
                link.send(&[b"SUBSCRIBE", b"+switch-master"], Expect::Anything);
            }
            (Mode::Sentinel, Role::Discovery, _) => return Err("it is no Sentinel".into()),
            (Mode::Sentinel, ..) if reply.field("role") != Some(b"master") => {
                return Err("it is not a master".into());
            }
            (Mode::Cluster(_), _, b"cluster") | (Mode::Standalone | Mode::Sentinel, ..) => {}
            (Mode::Cluster(_), ..) => return Err("it is no longer part of a Cluster".into()),
        }
        (link.up_since, link.next_heartbeat) = (Some(self.now), self.now + HEARTBEAT);
        link.repairer = Repairer::for_server(reply);
        let is_again = std::mem::replace(&mut topology.reconnector_of(link).has_been_up, true);
        if link.role == Role::Discovery {
            self.ask_for_masters();
            return Ok(());
        }
        info!("Linked to the upstream {}", link.endpoint);
        self.counters.reconnects += u64::from(is_again);
        topology.is_starting &= link.role != Role::Main;
        self.waiting.has_news = true;
        self.route_subscriptions();
        Ok(())
    }

    /// Never the error's own text: a server that does not know HELLO repeats its arguments.
    fn explain_refusal(&mut self, id: LinkId, error: &[u8]) -> String {
        let reason = match error.split(|&byte| byte == b' ').next().unwrap_or_default() {
            _ if error == REACHES_ITSELF.as_bytes() => "it is this server itself",
            _ if error == NOT_LINKED.as_bytes() => "it is a relay whose own upstream is down",
            _ if error.starts_with(b"ERR max number of clients") => "it has too many clients",
            b"WRONGPASS" => "it refuses the user or the password (WRONGPASS)",
            b"NOAUTH" => "it asks for a password (NOAUTH)",
            b"DENIED" => "it runs in protected mode (DENIED)",
            _ => "it refuses HELLO 3, which needs Redis 6 or later",
        };
        if error == REACHES_ITSELF.as_bytes() && !self.topology.main.has_been_up {
            let endpoint = &self.links[&id].endpoint;
            self.fatal = Some(format!(
                "Can't relay from the upstream {endpoint}: {reason}"
            ));
        }
        reason.into()
    }
}

/// Watching and closing.
impl Relay {
    pub(super) fn timeout(&self) -> Nanos {
        Nanos::from(self.config.timeout) * SECOND
    }

    /// Sends heartbeats, and gives up on links that owe an answer for too long.
    pub(super) fn check_links(&mut self) {
        let (now, timeout) = (self.now, self.timeout());
        if self.topology.is_starting && now > timeout {
            (self.topology.is_starting, self.waiting.has_news) = (false, true);
        }
        for id in Vec::from_iter(self.links.keys().copied()) {
            let Some(link) = self.links.get_mut(&id) else {
                continue;
            };
            link.shrink_if_idle();
            if link.next_expected().is_some() {
                if now - *link.silent_since.get_or_insert(now) >= timeout {
                    self.fail(id, &format!("no answer in {} s", self.config.timeout));
                }
            } else if now >= link.next_heartbeat && !self.topology.is_stopping {
                link.next_heartbeat = now + HEARTBEAT;
                match link.role {
                    Role::Discovery => self.ask_for_masters(),
                    Role::Main | Role::Shard => link.send(&[b"PING"], Expect::Anything),
                }
            }
        }
    }

    /// Gives a link up, with all that depended on it.
    pub fn fail(&mut self, id: LinkId, reason: &str) {
        let Some(mut link) = self.links.remove(&id) else {
            return;
        };
        let choices = match link.role {
            Role::Main => self.topology.masters.len(),
            Role::Discovery => self.discovery_endpoints().len(),
            Role::Shard => 1,
        };
        // A discovery link has done its job only if it has led somewhere.
        let was_useful = link.role != Role::Discovery || self.topology.main.link.is_some();
        let uptime = link
            .up_since
            .filter(|_| was_useful)
            .map(|since| self.now - since);
        let reconnector = self.topology.reconnector_of(&link);
        reconnector.lost(self.now, uptime, choices, &mut self.random);
        if link.role == Role::Main && link.is_up() {
            reconnector.start_over();
        }
        let failures = reconnector.failures;
        self.topology.is_starting &= link.role == Role::Shard || failures < choices;

        let error = format!("{}: {reason}", link.endpoint);
        let is_loss = link.is_up() && link.role != Role::Discovery;
        if is_loss {
            warn!("Lost the upstream {error}");
        } else if failures <= choices || failures.is_multiple_of(FAILURES_PER_WARNING) {
            warn!("Can't use the upstream {error}");
        } else {
            debug!("Still can't use the upstream {error}");
        }
        self.counters.last_error = error;
        self.fail_publishes(&mut link);
        if is_loss {
            self.counters.losses += 1;
            self.lose_subscriptions(id);
        }
    }

    /// Starts a shutdown. The heartbeats come back behind all that was published so far.
    pub fn wind_down(&mut self) {
        (self.topology.is_stopping, self.waiting.has_news) = (true, true);
        for link in self.links.values_mut().filter(|link| link.is_up()) {
            link.send(&[b"PING"], Expect::Anything);
        }
    }

    /// Whether no answer is owed that matters to a client.
    pub fn is_settled(&self) -> bool {
        let mut links = self
            .links
            .values()
            .filter(|link| link.is_up() && link.role != Role::Discovery);
        links.all(|link| link.next_expected().is_none()) && self.waiting.len() == 0
    }
}
