//! Which links there should be, and opening those that are missing.

use std::collections::BTreeMap;
use std::slice;

use super::Relay;
use super::link::{Link, LinkId, Role};
use super::reconnect::Reconnector;
use super::slots::SlotMap;
use crate::config::{Endpoint, UpstreamConfig};
use crate::time::Nanos;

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
    pub probes: BTreeMap<Endpoint, Reconnector>,
    /// When to look for shard subscriptions that a change of the slot map has left behind.
    pub audit_at: Option<Nanos>,
    /// The first attempt is under way. Publishes wait for it instead of failing.
    pub is_starting: bool,
    pub is_stopping: bool,
    last_link: LinkId,
}

impl Topology {
    pub fn new(config: &UpstreamConfig) -> Self {
        let has_sentinels = !config.sentinel_master.is_empty();
        Self {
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
            main: Reconnector::default(),
            discovery: Reconnector::default(),
            shards: BTreeMap::new(),
            probes: BTreeMap::new(),
            audit_at: None,
            is_starting: true,
            is_stopping: false,
            last_link: 0,
        }
    }

    pub fn reconnector_of(&mut self, link: &Link) -> &mut Reconnector {
        match link.role {
            Role::Main => &mut self.main,
            Role::Discovery => &mut self.discovery,
            Role::Shard => self.shards.entry(link.endpoint.clone()).or_default(),
            Role::Probe => self.probes.entry(link.endpoint.clone()).or_default(),
        }
    }
}

impl Relay {
    pub fn is_up(&self) -> bool {
        self.up_link(&self.topology.main).is_some()
    }

    /// Whether there are subscriptions that no link can take for now.
    pub fn is_cut_off(&self) -> bool {
        self.topics.counts.unrouted > 0
    }

    pub(super) fn up_link(&self, reconnector: &Reconnector) -> Option<LinkId> {
        reconnector.link.filter(|id| self.links[id].is_up())
    }

    pub(super) fn main_link(&self) -> Option<&Link> {
        self.topology.main.link.map(|id| &self.links[&id])
    }

    pub(super) fn open_links(&mut self) {
        if self.topology.is_stopping {
            return;
        }
        // Nobody may get a message from a new link before being told that the last one was lost.
        if !self.reviews.is_sweeping()
            && let Some(master) = self.topology.main.due(self.now, &self.topology.masters)
        {
            self.open(Role::Main, master.clone());
            // The map may have lost the node by the time that the link is up.
            self.note_node_id();
        }
        let guides = self.discovery_endpoints();
        if let Some(guide) = self.topology.discovery.due(self.now, &guides) {
            self.open(Role::Discovery, guide.clone());
        }
        for master in due_among(&self.topology.shards, self.now) {
            self.open(Role::Shard, master);
        }
        self.choose_probes();
        for other in due_among(&self.topology.probes, self.now) {
            self.open(Role::Probe, other);
        }
    }

    /// Who may know where the masters are.
    pub(super) fn discovery_endpoints(&self) -> Vec<Endpoint> {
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

    fn open(&mut self, role: Role, endpoint: Endpoint) {
        let link = self.new_link(role, endpoint.clone());
        self.topology.last_link = self.topology.last_link.wrapping_add(1);
        let id = self.topology.last_link;
        self.topology.reconnector_of(&link).link = Some(id);
        self.to_connect.push_back((id, endpoint));
        self.links.insert(id, link);
    }
}

fn due_among(places: &BTreeMap<Endpoint, Reconnector>, now: Nanos) -> Vec<Endpoint> {
    let due = places
        .iter()
        .filter_map(|(to, reconnector)| reconnector.due(now, slice::from_ref(to)));
    due.cloned().collect()
}

/// The server that has the data.
pub enum Master<'a> {
    At(&'a Endpoint),
    /// The relay's first attempt to link is under way.
    Pending,
    Unknown,
    Cluster,
}

impl Relay {
    pub fn master(&self) -> Master<'_> {
        let topology = &self.topology;
        match (self.up_link(&topology.main), &topology.masters[..]) {
            _ if self.is_cluster() => Master::Cluster,
            (Some(link), _) => Master::At(&self.links[&link].endpoint),
            _ if topology.is_starting => Master::Pending,
            // The link may be down for reasons of its own, such as its login.
            (None, [only]) => Master::At(only),
            (None, _) => Master::Unknown,
        }
    }
}
