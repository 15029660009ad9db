//! Where the masters are, as a Sentinel or the nodes of a Cluster tell it.
//!
//! A Cluster does not put plain messages in one order: each node has its own. So every relay makes
//! its main link to the same node, the master of the lowest slot that it can reach.

use super::Relay;
use super::link::LinkId;
use super::request::Expect;
use super::slots::{SlotMap, endpoint, parse_moved};
use super::topology::Mode;
use crate::client::Kind;
use crate::config::Endpoint;
use crate::hash_slot::slot_of;
use crate::resp::reply::Value;
use crate::time::{MILLISECOND, Nanos};

/// A replaced master passes what it still accepts on to the new one. This is the head start that
/// those messages get over later ones, which go there directly.
const AFTER_FAILOVER: Nanos = 200 * MILLISECOND;

impl Relay {
    pub(super) fn ask_for_masters(&mut self) {
        let Some(id) = self.up_link(&self.topology.discovery) else {
            return;
        };
        let link = self.links.get_mut(&id).expect("it is up");
        if let Mode::Cluster(_) = self.topology.mode {
            link.send(&[b"CLUSTER", b"SLOTS"], Expect::Slots);
        } else {
            let name = self.config.sentinel_master.as_bytes();
            link.send(
                &[b"SENTINEL", b"GET-MASTER-ADDR-BY-NAME", name],
                Expect::Master,
            );
        }
    }

    /// Takes a Sentinel's answer. A master that it has replaced is left at once, though it may
    /// still work: what is published at the new one does not reach it.
    pub(super) fn learn_master(&mut self, id: LinkId, reply: Value) -> Result<(), String> {
        let mut address = reply.items();
        let host = address.next_text();
        let port = address.next().and_then(Value::small_number);
        let source = &self.links[&id].endpoint;
        let master = host
            .zip(port)
            .and_then(|(host, port)| endpoint(host, port, source));
        let master = master.ok_or_else(|| complaint(reply, "it knows no master of that name"))?;
        if self.topology.masters.first() != Some(&master) {
            self.move_main_link(vec![master]);
        }
        Ok(())
    }

    /// Leaves the main link's server at once, for the first of `masters`.
    pub(super) fn move_main_link(&mut self, masters: Vec<Endpoint>) {
        if let Some(main) = self.topology.main.link {
            self.fail(main, &format!("the master is now {}", masters[0]));
        }
        self.topology.masters = masters;
        self.topology.main.go_to(0);
        self.topology.main.hurry();
        self.open_links();
    }

    /// Asks a master that has lost a slot who has it. MOVED cannot be relied on to tell: after a
    /// failover the old master is a replica, and a replica takes its shard's channels too.
    pub(super) fn doubt(&mut self, id: LinkId) {
        let link = self.links.get_mut(&id).expect("it replied");
        if !std::mem::replace(&mut link.is_in_doubt, true) {
            link.send(&[b"CLUSTER", b"SLOTS"], Expect::Slots);
        }
    }

    /// Takes the answer to CLUSTER SLOTS.
    pub(super) fn learn_slots(&mut self, id: LinkId, reply: Value) -> Result<(), String> {
        let link = self.links.get_mut(&id).expect("it replied");
        self.reviews.retries |= std::mem::take(&mut link.is_in_doubt);
        let new = SlotMap::parse(reply, &self.links[&id].endpoint);
        let new = new.filter(|_| reply.items().len() > 0);
        let new = new.ok_or_else(|| complaint(reply, "its Cluster has no slots"))?;
        if let Mode::Cluster(map) = &mut self.topology.mode
            && *map != new
        {
            let old = std::mem::replace(map, new);
            let losers = Vec::from_iter(old.losers(map).into_iter().cloned());
            self.slots_changed(&losers);
        }
        Ok(())
    }

    /// Learns from an error, if it is a MOVED.
    pub(super) fn learn_from_error(&mut self, id: LinkId, error: &[u8]) {
        if let Mode::Cluster(map) = &mut self.topology.mode
            && let Some((slot, owner)) = parse_moved(error, &self.links[&id].endpoint)
            && map.owner(slot) != Some(&owner)
        {
            let loser = map.owner(slot).cloned();
            map.assign(slot, owner);
            self.slots_changed(loser.as_slice());
        }
    }

    fn slots_changed(&mut self, losers: &[Endpoint]) {
        let audit_at = self.now + self.timeout();
        let topology = &mut self.topology;
        let Mode::Cluster(map) = &topology.mode else {
            return;
        };
        topology.masters = map.masters();
        topology.audit_at = Some(audit_at);
        if losers.iter().any(|loser| !topology.masters.contains(loser)) {
            self.waiting.quiet_until = self.now + AFTER_FAILOVER;
        }
        for id in losers
            .iter()
            .filter_map(|loser| topology.shards.get(loser)?.link)
        {
            self.links
                .entry(id)
                .and_modify(|link| link.redirecting = link.publishes > 0);
        }
        for master in &topology.masters {
            topology.shards.entry(master.clone()).or_default();
        }
        topology
            .shards
            .retain(|to, reconnector| reconnector.link.is_some() || topology.masters.contains(to));
        self.waiting.has_news = true;
        self.reviews.retries = true;
        self.open_links();
    }

    /// A master that loses a slot ends its subscriptions there, unless it is cut off from the rest
    /// and does not know. So once the map has stood for a while, it is believed over the master.
    pub(super) fn audit_shards(&mut self) {
        let topology = &mut self.topology;
        if topology.audit_at.take_if(|due| self.now >= *due).is_some() {
            self.reviews.sweep(Kind::Shard);
        }
        if topology.audit_at.is_some() || self.reviews.is_sweeping() {
            return;
        }
        // The links to former masters have no subscription left by now.
        topology.shards.retain(|to, reconnector| {
            let is_busy = |id| self.links[&id].publishes > 0;
            let stays = topology.masters.contains(to) || reconnector.link.is_some_and(is_busy);
            if !stays && let Some(id) = reconnector.link {
                self.links.remove(&id);
            }
            stays
        });
    }

    /// Whether a shard channel is held at a node that should no longer have it.
    pub(super) fn is_misplaced(&self, name: &[u8], id: LinkId) -> bool {
        let Mode::Cluster(map) = &self.topology.mode else {
            return false;
        };
        let owner = map.owner(slot_of(name));
        self.topology.audit_at.is_none() && owner != Some(&self.links[&id].endpoint)
    }
}

/// Whether an error says that the request may do better later, or elsewhere.
pub fn is_redirection(error: &[u8]) -> bool {
    ["MOVED ", "ASK ", "TRYAGAIN "]
        .iter()
        .any(|code| error.starts_with(code.as_bytes()))
}

/// Whether an error is about the upstream's present state, and not about the request.
pub fn is_passing(error: &[u8]) -> bool {
    ["CLUSTERDOWN ", "LOADING ", "BUSY ", "MASTERDOWN "]
        .iter()
        .any(|code| error.starts_with(code.as_bytes()))
}

fn complaint(reply: Value, otherwise: &str) -> String {
    match reply {
        Value::Error(error) => format!("{:.200}", error.escape_ascii().to_string()),
        _ => otherwise.into(),
    }
}
