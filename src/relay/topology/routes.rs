//! Which link carries a topic, as a value that the relay's other parts can keep.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::reconnect::Reconnector;
use super::slots::SlotMap;
use super::{Mode, Topology};
use crate::client::Kind;
use crate::config::Endpoint;
use crate::hash_slot::{Slot, slot_of};
use crate::relay::link::LinkId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Route {
    Up(LinkId),
    /// The first attempt to link is under way.
    #[default]
    Coming,
    Down,
}

impl Route {
    pub fn link(self) -> Option<LinkId> {
        match self {
            Self::Up(id) => Some(id),
            Self::Coming | Self::Down => None,
        }
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Routes {
    pub main: Route,
    shards: Option<Shards>,
}

/// The routes of a Cluster's shard channels.
#[derive(Clone, PartialEq)]
struct Shards {
    map: Rc<SlotMap>,
    masters: BTreeMap<Endpoint, Route>,
    /// For a slot that has no master.
    unowned: Route,
    /// The map is believed over a master that disagrees.
    is_settled: bool,
}

impl Routes {
    /// For a topic that is routed by its slot.
    pub fn slot_for(&self, kind: Kind, name: &[u8]) -> Option<Slot> {
        (kind == Kind::Shard && self.shards.is_some()).then(|| slot_of(name))
    }

    #[inline]
    pub fn find(&self, kind: Kind, name: &[u8]) -> Route {
        let (Some(shards), Kind::Shard) = (&self.shards, kind) else {
            return self.main;
        };
        let master = shards.map.owner(slot_of(name));
        let route = master.and_then(|master| shards.masters.get(master));
        route.copied().unwrap_or(shards.unowned)
    }

    /// The links that are up and carry messages, the main one first.
    pub fn links(&self) -> impl Iterator<Item = LinkId> {
        let shards = self.shards.iter().flat_map(|it| it.masters.values());
        let routes = [&self.main].into_iter().chain(shards);
        routes.filter_map(|route| route.link())
    }

    /// Whether a shard channel is held at a node that should no longer have it.
    pub fn is_misplaced(&self, name: &[u8], id: LinkId) -> bool {
        let is_settled = self.shards.as_ref().is_some_and(|it| it.is_settled);
        is_settled && self.find(Kind::Shard, name) != Route::Up(id)
    }

    #[cfg(test)]
    pub fn single(main: Route) -> Self {
        Self { main, shards: None }
    }
}

impl Topology {
    pub fn routes(&self) -> Routes {
        let without_link = |is_new: bool| match (self.is_starting || is_new) && !self.is_stopping {
            true => Route::Coming,
            false => Route::Down,
        };
        let route = |place: &Reconnector, is_new| {
            self.up_link(place).map_or(without_link(is_new), Route::Up)
        };
        let masters = self.shards.iter();
        let masters = masters.map(|(to, place)| (to.clone(), route(place, place.is_new())));
        let shards = match &self.mode {
            Mode::Standalone | Mode::Sentinel => None,
            Mode::Cluster(map) => Some(Shards {
                map: map.clone(),
                masters: masters.collect(),
                unowned: without_link(false),
                is_settled: self.settles_at.is_none(),
            }),
        };
        Routes {
            main: route(&self.main, false),
            shards,
        }
    }
}
