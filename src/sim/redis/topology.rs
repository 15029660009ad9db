//! Makes the one model play all the nodes of an upstream: masters, replicas, Sentinels or a Cluster.
//!
//! They share its keys and its pub/sub, so that there is one true order to check against. What
//! differs is how it answers, which depends on the host that a connection was made to.

use fastrand::Rng;

use super::{Cause, Id, Outcome, Redis, Reply};
use crate::client::Kind;
use crate::hash_slot::{SLOTS, slot_of};
use crate::sim::model::Words;

const NODES: [&str; 3] = ["node0", "node1", "node2"];
const PORT: usize = 6379;
/// Slots move in ranges of this many.
const RANGE: usize = 2048;
const SWITCH_MASTER: &str = "+switch-master";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Shape {
    #[default]
    Single,
    /// A master and its replicas, which the relays all have URLs for.
    Replicated,
    Sentinel,
    Cluster,
}

pub struct Topology {
    pub shape: Shape,
    /// Outside a Cluster.
    master: &'static str,
    /// In a Cluster, by range of slots.
    owners: [&'static str; SLOTS / RANGE],
    removal: Option<Removal>,
}

#[derive(Clone, Copy)]
struct Removal {
    node: &'static str,
    /// Otherwise the others have only forgotten it, and it does not know.
    is_reset: bool,
}

impl Default for Topology {
    fn default() -> Self {
        Self {
            shape: Shape::Single,
            master: NODES[0],
            owners: std::array::from_fn(|range| NODES[range % NODES.len()]),
            removal: None,
        }
    }
}

impl Topology {
    /// Whether what is published at `host` would reach everybody, and the other way round.
    pub fn is_fit_for_main_link(&self, host: &str) -> bool {
        match self.shape {
            Shape::Cluster => self.members().any(|member| member == host),
            _ => host == self.master,
        }
    }

    pub(super) fn mode(&self, host: &str) -> &'static str {
        match self.shape {
            Shape::Cluster => "cluster",
            _ if host.starts_with("sentinel") => "sentinel",
            _ => "standalone",
        }
    }

    pub(super) fn role(&self, host: &str) -> &'static str {
        if self.shape == Shape::Cluster || host == self.master {
            "master"
        } else {
            "replica"
        }
    }

    /// Whether the node `asker` knows of a subscription that was made at `host`. A client of no node
    /// in particular is taken to be where the channel's slot is.
    pub(super) fn is_seen_at(&self, asker: &str, host: &str, channel: &[u8]) -> bool {
        let owner = self.owners[usize::from(slot_of(channel)) / RANGE];
        match (self.shape, host) {
            (Shape::Cluster, "") => asker == owner,
            (Shape::Cluster, _) => asker == host,
            _ => self.mode(host) != "sentinel",
        }
    }

    fn members(&self) -> impl Iterator<Item = &'static str> + use<> {
        let removed = self.removal.map(|removal| removal.node);
        NODES.into_iter().filter(move |&node| Some(node) != removed)
    }

    /// Refuses a shard channel at a node that does not own it.
    fn check_owner(&self, host: &str, channel: &[u8]) -> Outcome {
        let slot = usize::from(slot_of(channel));
        let owner = self.owners[slot / RANGE];
        if self.shape == Shape::Cluster && !host.is_empty() && host != owner {
            return Err(format!("MOVED {slot} {owner}:{PORT}"));
        }
        Ok(())
    }
}

impl Redis {
    /// A link names one shard channel in each request.
    pub(super) fn check_slot(&self, id: Id, words: &Words) -> Outcome {
        let host = &self.connections[id].host;
        match &words[0].to_ascii_lowercase()[..] {
            b"spublish" | b"ssubscribe" | b"sunsubscribe" => {
                self.topology.check_owner(host, &words[1])
            }
            b"eval" if words[2] != b"0" => self.topology.check_owner(host, &words[3]),
            _ => Ok(()),
        }
    }

    /// Promotes a node. The old master keeps running, and a Sentinel may fail to announce it.
    pub fn fail_over(&mut self, random: &mut Rng) {
        self.topology.master = random.choice(NODES).unwrap();
        for id in 0..self.connections.len() {
            let channels = &self.connections[id].subscriptions[Kind::Channel as usize];
            if channels.contains(SWITCH_MASTER.as_bytes()) && random.bool() {
                let items = ["message", SWITCH_MASTER, "main"].map(Reply::bulk);
                self.send(id, Reply::Push(items.into()), Cause::Message);
            }
        }
        self.flush();
    }

    pub fn some_member(&self, random: &mut Rng) -> &'static str {
        let members = Vec::from_iter(self.topology.members());
        random.choice(members).unwrap()
    }

    /// Gives the slot of `channel` to a member of the Cluster, and returns who had it.
    pub fn migrate(&mut self, channel: &str, owner: &'static str) -> &'static str {
        let range = usize::from(slot_of(channel.as_bytes())) / RANGE;
        let former = std::mem::replace(&mut self.topology.owners[range], owner);
        self.end_misplaced_subscriptions();
        former
    }

    /// Takes a node out of the Cluster, unless one has left already. It goes on answering.
    pub fn remove_node(&mut self, random: &mut Rng) {
        let topology = &mut self.topology;
        let removal = *topology.removal.get_or_insert(Removal {
            node: random.choice([NODES[0], NODES[0], NODES[1]]).unwrap(),
            is_reset: random.bool(),
        });
        let heir = topology.members().next().unwrap();
        for owner in topology.owners.iter_mut().filter(|it| **it == removal.node) {
            *owner = heir;
        }
        self.end_misplaced_subscriptions();
    }

    /// As Redis does, with a confirmation that nobody asked for.
    fn end_misplaced_subscriptions(&mut self) {
        for id in 0..self.connections.len() {
            for name in self.connections[id].subscriptions[Kind::Shard as usize].clone() {
                let host = &self.connections[id].host;
                if self.topology.check_owner(host, &name).is_err() {
                    self.leave(id, Kind::Shard, &name);
                }
            }
        }
        self.flush();
    }
}

pub fn master_address(redis: &mut Redis, id: Id, _: &Words) -> Outcome {
    let address = [redis.topology.master, &PORT.to_string()].map(Reply::bulk);
    redis.answer(id, Reply::Array(address.into()))
}

/// A node's id is its host.
pub fn slots(redis: &mut Redis, id: Id, _: &Words) -> Outcome {
    let topology = &redis.topology;
    let host = &redis.connections[id].host;
    let is_reset = |removal: Removal| removal.is_reset && removal.node == host;
    let mut ranges = Vec::new();
    if !topology.removal.is_some_and(is_reset) {
        for (range, owner) in topology.owners.into_iter().enumerate() {
            let node = [Reply::bulk(owner), Reply::Integer(PORT), Reply::bulk(owner)];
            ranges.push(Reply::Array(vec![
                Reply::Integer(range * RANGE),
                Reply::Integer((range + 1) * RANGE - 1),
                Reply::Array(node.into()),
            ]));
        }
    }
    redis.answer(id, Reply::Array(ranges))
}

pub fn nodes(redis: &mut Redis, id: Id, _: &Words) -> Outcome {
    let topology = &redis.topology;
    let host = &redis.connections[id].host;
    let line = |node| {
        let myself = if node == host { "myself," } else { "" };
        let range = topology.owners.iter().position(|&owner| owner == node);
        let slot = range.map_or(String::new(), |range| format!(" {}", range * RANGE));
        format!("{node} {node}:{PORT}@1 {myself}master - 0 0 1 connected{slot}\n")
    };
    let listing = String::from_iter(topology.members().map(line));
    redis.answer(id, Reply::bulk(listing))
}
