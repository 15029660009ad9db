//! Which master of a Redis Cluster serves a shard channel.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::config::Endpoint;
use crate::hash_slot::{SLOTS, Slot};
use crate::resp::reply::{Items, Value};

#[derive(Clone, PartialEq, Eq)]
pub struct SlotMap {
    owners: Vec<Option<Rc<Endpoint>>>,
    node_ids: BTreeMap<Rc<Endpoint>, Box<[u8]>>,
}

impl Default for SlotMap {
    fn default() -> Self {
        Self {
            owners: vec![None; SLOTS],
            node_ids: BTreeMap::new(),
        }
    }
}

impl SlotMap {
    /// From the answer of the node `source` to CLUSTER SLOTS.
    pub fn parse(reply: Value, source: &Endpoint) -> Option<Self> {
        let Value::List(ranges) = reply else {
            return None;
        };
        let mut map = Self::default();
        for range in ranges {
            let mut range = range.items();
            let first = range.next()?.small_number()?;
            let last = range.next()?.small_number()?;
            let mut master = range.next()?.items();
            let owner = Rc::new(next_endpoint(&mut master, source)?);
            if let Some(id) = master.next_text() {
                map.node_ids.insert(owner.clone(), id.into());
            }
            map.owners
                .get_mut(first.into()..=last.into())?
                .fill(Some(owner));
        }
        Some(map)
    }

    pub fn owner(&self, slot: Slot) -> Option<&Endpoint> {
        self.owners[usize::from(slot)].as_deref()
    }

    pub fn node_id(&self, master: &Endpoint) -> Option<&[u8]> {
        self.node_ids.get(master).map(|id| &**id)
    }

    pub fn has_node(&self, node_id: &[u8]) -> bool {
        self.node_ids.values().any(|id| **id == *node_id)
    }

    pub fn assign(&mut self, slot: Slot, owner: Endpoint) {
        self.owners[usize::from(slot)] = Some(Rc::new(owner));
    }

    /// Each once, in the order of their first slots.
    pub fn masters(&self) -> Vec<Endpoint> {
        let mut seen = BTreeSet::new();
        let ranges = self
            .owners
            .chunk_by(|a, b| a == b)
            .filter_map(|range| range[0].as_deref());
        ranges
            .filter(|&owner| seen.insert(owner))
            .cloned()
            .collect()
    }

    /// The masters that have a slot here that they lack in `newer`.
    pub fn losers(&self, newer: &Self) -> BTreeSet<&Endpoint> {
        let changed = self
            .owners
            .iter()
            .zip(&newer.owners)
            .filter(|(old, new)| old != new);
        changed.filter_map(|(old, _)| old.as_deref()).collect()
    }
}

/// The replicas in the answer of the node `source` to CLUSTER SLOTS.
pub fn parse_replicas(reply: Value, source: &Endpoint) -> BTreeSet<Endpoint> {
    // A range begins with its first slot, its last slot and its master.
    let nodes = reply.items().flat_map(|range| range.items().skip(3));
    nodes
        .filter_map(|node| next_endpoint(&mut node.items(), source))
        .collect()
}

fn next_endpoint(node: &mut Items, source: &Endpoint) -> Option<Endpoint> {
    let host = node.next()?.text().unwrap_or_default();
    endpoint(host, node.next()?.small_number()?, source)
}

/// The slot and its owner in the error `MOVED slot host:port`, which came from `source`.
pub fn parse_moved(error: &[u8], source: &Endpoint) -> Option<(Slot, Endpoint)> {
    let (slot, address) = str::from_utf8(error)
        .ok()?
        .strip_prefix("MOVED ")?
        .split_once(' ')?;
    let slot = slot
        .parse()
        .ok()
        .filter(|&slot| usize::from(slot) < SLOTS)?;
    Some((slot, parse_address(address, source)?))
}

pub fn parse_address(address: &str, source: &Endpoint) -> Option<Endpoint> {
    let (host, port) = address.rsplit_once(':')?;
    endpoint(host.as_bytes(), port.parse().ok()?, source)
}

/// A node that leaves the host out means the one by which it was reached.
pub fn endpoint(host: &[u8], port: u16, source: &Endpoint) -> Option<Endpoint> {
    let host = if host.is_empty() {
        &source.host
    } else {
        str::from_utf8(host).ok()?
    };
    Some(Endpoint {
        host: host.into(),
        port,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirection_names_a_slot_and_an_address() {
        let source = Endpoint {
            host: "seed".into(),
            port: 1,
        };
        let moved = |text: &str| {
            parse_moved(text.as_bytes(), &source).map(|(slot, owner)| format!("{slot} {owner}"))
        };
        assert_eq!(moved("MOVED 7 ::1:6380").unwrap(), "7 [::1]:6380");
        assert_eq!(moved("MOVED 7 :6380").unwrap(), "7 seed:6380");
        assert_eq!(
            [moved("MOVED 16384 a:1"), moved("MOVED 1 a"), moved("ERR")],
            [None, None, None]
        );
    }
}
