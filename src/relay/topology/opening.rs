//! Which links there should be, and opening those that are missing.

use std::collections::BTreeMap;
use std::slice;

use super::reconnect::Reconnector;
use super::{Mode, Topology};
use crate::config::{Credentials, Endpoint, UpstreamConfig};
use crate::relay::link::{Link, LinkId, Role};
use crate::time::Nanos;

impl Topology {
    /// Opens the links that are due, and returns them: each needs a connection. The main link waits
    /// while the last one `is_clearing_up`.
    pub fn open_links(&mut self, is_clearing_up: bool) -> Vec<(LinkId, Endpoint)> {
        let mut opened = Vec::new();
        if self.is_stopping {
            return opened;
        }
        // Nobody may get a message from a new link before being told that the last one was lost.
        if !is_clearing_up && let Some(master) = self.main.due(self.now, &self.masters) {
            opened.push(self.open(Role::Main, master.clone()));
            // The map may have lost the node by the time that the link is up.
            self.note_node_id();
        }
        let guides = self.discovery_endpoints();
        if let Some(guide) = self.discovery.due(self.now, &guides) {
            opened.push(self.open(Role::Discovery, guide.clone()));
        }
        for master in due_among(&self.shards, self.now) {
            opened.push(self.open(Role::Shard, master));
        }
        self.choose_probes();
        for other in due_among(&self.probes, self.now) {
            opened.push(self.open(Role::Probe, other));
        }
        opened
    }

    fn open(&mut self, role: Role, endpoint: Endpoint) -> (LinkId, Endpoint) {
        let link = Link::open(role, endpoint.clone(), self.login_for(role), &self.name);
        self.last_link = self.last_link.wrapping_add(1);
        let id = self.last_link;
        self.reconnector_of(role, &endpoint).link = Some(id);
        self.links.insert(id, link);
        (id, endpoint)
    }

    /// A Sentinel without a login of its own is offered the master's password, for its default
    /// user. One that asks for no password accepts any.
    fn login_for(&self, role: Role) -> Credentials {
        let main = &self.config.credentials;
        let own = &self.config.sentinel_credentials;
        match (role, &self.mode) {
            (Role::Discovery, Mode::Sentinel) if *own == Credentials::default() => Credentials {
                user: Vec::new(),
                password: main.password.clone(),
            },
            (Role::Discovery, Mode::Sentinel) => own.clone(),
            _ => main.clone(),
        }
    }

    /// Takes the settings after CONFIG SET. Redis closes the connections of a user that is deleted,
    /// so the links must not stay with an old login.
    pub fn reconfigure(&mut self, config: &UpstreamConfig) {
        self.config = config.clone();
        for id in Vec::from_iter(self.links.keys().copied()) {
            let login = self.login_for(self.links[&id].role);
            self.links
                .get_mut(&id)
                .expect("it was listed")
                .log_in(login);
        }
    }
}

fn due_among(places: &BTreeMap<Endpoint, Reconnector>, now: Nanos) -> Vec<Endpoint> {
    let due = places
        .iter()
        .filter_map(|(to, reconnector)| reconnector.due(now, slice::from_ref(to)));
    due.cloned().collect()
}
