//! Which links there should be, and opening those that are missing.

use std::collections::BTreeMap;
use std::slice;

use super::Topology;
use super::reconnect::Reconnector;
use crate::config::{Endpoint, UpstreamConfig};
use crate::relay::link::{LinkId, Role};
use crate::time::Nanos;

impl Topology {
    /// Opens the links that are due, and returns them: each needs a connection. The main link waits
    /// while the last one `is_clearing_up`.
    pub fn open_links(&mut self, is_clearing_up: bool) -> Vec<(LinkId, Endpoint)> {
        let mut opened = self.start_pause_probes();
        self.close_companions();
        opened.extend(self.open_standbys());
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
        for (role, server) in due_among(&self.sides, self.now) {
            opened.push(self.open(role, server));
        }
        opened
    }

    fn open(&mut self, role: Role, endpoint: Endpoint) -> (LinkId, Endpoint) {
        let id = self.add_link(role, endpoint.clone());
        let place = self.reconnector_of(role, &endpoint);
        place.link = Some(id);
        let address = place.address.take();
        self.links.get_mut(&id).expect("it was added").address = address;
        (id, endpoint)
    }

    /// Takes the settings after CONFIG SET. Redis closes the connections of a user that is deleted,
    /// so the links must not stay with an old login.
    pub fn reconfigure(&mut self, config: &UpstreamConfig) {
        self.config = config.clone();
        for id in Vec::from_iter(self.links.keys().copied()) {
            // An AUTH would disturb a probe. If a standby's user is deleted, a new one is opened.
            if self.links[&id].role.is_for_pauses() {
                continue;
            }
            let login = self.login_for(self.links[&id].role);
            self.links
                .get_mut(&id)
                .expect("it was listed")
                .log_in(login);
        }
    }
}

fn due_among<To: Clone>(places: &BTreeMap<To, Reconnector>, now: Nanos) -> Vec<To> {
    let due = places
        .iter()
        .filter_map(|(to, reconnector)| reconnector.due(now, slice::from_ref(to)));
    due.cloned().collect()
}
