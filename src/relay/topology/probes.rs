//! Notices that the main link leads to a server that answers, and yet is the wrong one.
//!
//! A master that has become a replica keeps to itself what is published there. A node that has left
//! its Cluster hears nothing of what is published elsewhere. Neither closes the link, so the server
//! is asked at each heartbeat. So are others, over *probe* links, for what it cannot know itself.
//! `roles` judges the answers of standalone servers.

use super::members::{denies, empty_masters};
use super::{Mode, Topology};
use crate::config::Endpoint;
use crate::relay::link::{HEARTBEAT, Link, LinkId, Question, Stage, is_passing};
use crate::resp::reply::Value;

/// Two, so that one of them may be down.
const PROBED_NODES: usize = 2;
/// News takes a moment to go round a Cluster, so one denial is not believed.
const DENIALS: u8 = 2;

/// Asking.
impl Topology {
    /// Keeps a place for each probe link that there should be, and closes the others.
    pub(super) fn choose_probes(&mut self) {
        let targets = self.probe_targets();
        self.probes.retain(|to, reconnector| {
            let stays = targets.contains(to);
            if !stays && let Some(id) = reconnector.link {
                self.links.remove(&id);
            }
            stays
        });
        for target in targets {
            self.probes.entry(target).or_default();
        }
    }

    fn probe_targets(&self) -> Vec<Endpoint> {
        let Some(main) = self.main_link() else {
            return Vec::new();
        };
        let masters = self.masters.iter();
        let others = masters.filter(|&other| *other != main.endpoint).cloned();
        let is_settled = |since| self.now >= since + HEARTBEAT;
        match self.mode {
            _ if main.stage == Stage::Greeting => Vec::new(),
            // Its own URL may lead to the master by now.
            Mode::Standalone if main.peer.is_replica => self.masters.clone(),
            Mode::Standalone => others.collect(),
            Mode::Cluster(_) if main.up_since().is_some_and(is_settled) => {
                others.take(PROBED_NODES).collect()
            }
            _ => Vec::new(),
        }
    }

    pub(super) fn question_main_link(&mut self, id: LinkId) {
        self.note_node_id();
        let link = self.links.get_mut(&id).expect("it is up");
        match self.mode {
            Mode::Cluster(_) => link.ask(&[b"CLUSTER", b"SLOTS"], Question::OwnSlots),
            Mode::Standalone | Mode::Sentinel => link.ask(&[b"HELLO", b"3"], Question::Role),
        }
    }

    pub(super) fn probe(&mut self, id: LinkId) {
        let is_cluster = self.is_cluster();
        let link = self.links.get_mut(&id).expect("it is up");
        match (is_cluster, link.peer.hides_nodes) {
            (false, _) => link.ask(&[b"HELLO", b"3"], Question::Role),
            (true, false) => link.ask(&[b"CLUSTER", b"NODES"], Question::Members),
            (true, true) => link.ask(&[b"CLUSTER", b"SLOTS"], Question::Members),
        }
    }
}

/// Membership of a Cluster.
impl Topology {
    /// A node that was reset knows of no slots.
    pub(super) fn learn_own_slots(&mut self, id: LinkId, reply: Value) {
        if matches!(reply, Value::List(ranges) if ranges.len() == 0) {
            self.leave_node(id);
        }
    }

    /// Takes another master's answer to CLUSTER NODES, or else to CLUSTER SLOTS.
    pub(super) fn learn_members(&mut self, id: LinkId, reply: Value) {
        if let Some(found) = empty_masters(reply, &self.links[&id].endpoint) {
            self.empty_masters = found;
        }
        let node_id = self.main_link().and_then(|main| main.peer.node_id.clone());
        // One that only a MOVED has named cannot be looked up, so the slot map alone decides.
        let is_no_master = |main: &Link| !self.masters.contains(&main.endpoint);
        let is_off_the_map = self.main_link().is_some_and(is_no_master);
        let peer = &mut self.links.get_mut(&id).expect("it replied").peer;
        if let Value::Error(error) = reply {
            peer.hides_nodes |= !is_passing(error);
        }
        let is_denied = node_id.map_or(is_off_the_map, |node_id| denies(reply, &node_id));
        peer.denials = if is_denied { peer.denials + 1 } else { 0 };
        if peer.denials >= DENIALS
            && let Some(main) = self.main.link
        {
            self.leave_node(main);
        }
    }

    fn leave_node(&mut self, main: LinkId) {
        const REASON: &str = "it is no longer part of the Cluster";
        let node = self.links[&main].endpoint.clone();
        self.fail(main, REASON);
        self.choose_probes();
        // Its slot map cannot be trusted either, and may still name it first.
        if let Some(guide) = self.discovery.link
            && self.links[&guide].endpoint == node
        {
            self.fail(guide, REASON);
        }
        if self.masters.first() == Some(&node) {
            self.main.go_to(1);
        }
    }
}
