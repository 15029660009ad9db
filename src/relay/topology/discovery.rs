//! Where the masters are, as a Sentinel or the nodes of a Cluster tell it.
//!
//! A Cluster does not put plain messages in one order: each node has its own. So every relay makes
//! its main link to the same node, the master of the lowest slot that it can reach.

use std::rc::Rc;

use super::slots::{SlotMap, endpoint, parse_moved, parse_replicas};
use super::{Mode, News, Topology};
use crate::config::Endpoint;
use crate::relay::link::{LinkId, Question};
use crate::resp::reply::Value;

impl Topology {
    pub fn ask_for_masters(&mut self) {
        let Some(id) = self.up_link(&self.discovery) else {
            return;
        };
        let link = self.links.get_mut(&id).expect("it is up");
        if let Mode::Cluster(_) = self.mode {
            link.ask(&[b"CLUSTER", b"SLOTS"], Question::Slots);
        } else {
            let name = self.config.sentinel_master.as_bytes();
            link.ask(
                &[b"SENTINEL", b"GET-MASTER-ADDR-BY-NAME", name],
                Question::Master,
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
        if self.masters.first() != Some(&master) {
            self.move_main_link(vec![master], 0);
        }
        Ok(())
    }

    /// Takes the answer to CLUSTER SLOTS.
    pub(super) fn learn_slots(&mut self, id: LinkId, reply: Value) -> Result<(), String> {
        let new = SlotMap::parse(reply, &self.links[&id].endpoint);
        let new = new.filter(|_| reply.items().len() > 0);
        let new = new.ok_or_else(|| complaint(reply, "its Cluster has no slots"))?;
        self.replicas = parse_replicas(reply, &self.links[&id].endpoint);
        if let Mode::Cluster(map) = &mut self.mode
            && **map != new
        {
            let old = std::mem::replace(map, Rc::new(new));
            let losers = Vec::from_iter(old.losers(map).into_iter().cloned());
            self.slots_changed(&losers);
        }
        Ok(())
    }

    /// Learns from an error, if it is a MOVED.
    pub fn learn_from_error(&mut self, id: LinkId, error: &[u8]) {
        if let Mode::Cluster(map) = &mut self.mode
            && let Some((slot, owner)) = parse_moved(error, &self.links[&id].endpoint)
            && map.owner(slot) != Some(&owner)
        {
            let loser = map.owner(slot).cloned();
            Rc::make_mut(map).assign(slot, owner);
            self.slots_changed(loser.as_slice());
        }
    }

    /// `losers` are the masters that have lost a slot.
    fn slots_changed(&mut self, losers: &[Endpoint]) {
        let Mode::Cluster(map) = &self.mode else {
            return;
        };
        self.masters = map.masters();
        self.settles_at = Some(self.now + self.timeout());
        let link_to = |loser| self.shards.get(loser)?.link;
        self.news.push_back(News::SlotsMoved {
            from: losers.iter().filter_map(link_to).collect(),
            is_failover: losers.iter().any(|loser| !self.masters.contains(loser)),
        });
        for master in &self.masters {
            self.shards.entry(master.clone()).or_default();
        }
        self.shards
            .retain(|to, reconnector| reconnector.link.is_some() || self.masters.contains(to));
    }

    /// A master that loses a slot ends its subscriptions there, unless it is cut off from the rest
    /// and does not know. So once the map has stood for a while, it is believed over the master.
    pub(super) fn settle_slots(&mut self) {
        if self.settles_at.take_if(|due| self.now >= *due).is_some() {
            self.news.push_back(News::SlotsSettled);
        }
    }

    /// Closes the links to former masters. They must have no subscription left.
    pub fn close_unused_shards(&mut self) {
        if self.settles_at.is_some() {
            return;
        }
        self.shards.retain(|to, reconnector| {
            let is_busy = |id| self.links[&id].publishes > 0;
            let stays = self.masters.contains(to) || reconnector.link.is_some_and(is_busy);
            if !stays && let Some(id) = reconnector.link {
                self.links.remove(&id);
            }
            stays
        });
    }
}

fn complaint(reply: Value, otherwise: &str) -> String {
    match reply {
        Value::Error(error) => format!("{:.200}", error.escape_ascii().to_string()),
        _ => otherwise.into(),
    }
}
