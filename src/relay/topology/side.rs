//! Side links: further links to the servers that the relay is linked to, for work that must neither
//! wait behind messages nor put them at risk. Losing one loses no message.

use super::reconnect::Reconnector;
use super::{Mode, News, Topology};
use crate::config::Endpoint;
use crate::hash_slot::slot_of;
use crate::relay::link::{Link, LinkId, Role, Stage};

impl Topology {
    /// The main link's server, from the moment that it has answered. A side link that is opened
    /// then is ready before any subscription is confirmed.
    fn main_server(&self) -> Option<&Endpoint> {
        let link = self.main_link().filter(|it| it.stage != Stage::Greeting)?;
        Some(&link.endpoint)
    }

    /// The server that carries a shard channel, while the relay is linked.
    pub fn home_of(&self, channel: &[u8]) -> Option<Endpoint> {
        let main = self.main_server()?;
        match &self.mode {
            Mode::Cluster(map) => map.owner(slot_of(channel)).cloned(),
            Mode::Standalone | Mode::Sentinel => Some(main.clone()),
        }
    }

    /// The servers that carry messages for the relay now, and a Cluster's other nodes.
    pub fn servers(&self) -> Vec<Endpoint> {
        let Some(main) = self.main_server() else {
            return Vec::new();
        };
        let is_linked = |place: &Reconnector| place.is_new() || self.up_link(place).is_some();
        let shards = self.shards.iter();
        let others = shards.filter(|&(to, place)| to != main && is_linked(place));
        let masters = others.map(|(to, _)| to).chain([main]);
        masters.chain(self.other_nodes()).cloned().collect()
    }

    /// The nodes of a Cluster that own no slots. A node that also goes by another name is left out,
    /// or its subscribers would count twice.
    fn other_nodes(&self) -> impl Iterator<Item = &Endpoint> {
        let main = self.main_link().and_then(|it| it.peer.node_id.as_deref());
        let is_known = move |id: &[u8]| {
            Some(id) == main || matches!(&self.mode, Mode::Cluster(map) if map.has_node(id))
        };
        let empty = self
            .empty_masters
            .iter()
            .filter(move |(id, _)| !is_known(id));
        empty.map(|(_, node)| node).chain(&self.replicas)
    }

    /// Whether a count may do without this server.
    pub fn is_optional(&self, server: &Endpoint) -> bool {
        self.other_nodes().any(|node| node == server)
    }

    /// Has a link of this role kept to each of `servers`, and closes the others.
    pub fn keep_side_links(&mut self, role: Role, servers: &[Endpoint]) {
        self.sides.retain(|(its_role, to), place| {
            let stays = *its_role != role || servers.contains(to);
            if !stays && let Some(link) = place.link.and_then(|id| self.links.remove(&id)) {
                self.news.push_back(News::Lost(Box::new(link)));
            }
            stays
        });
        for server in servers {
            self.sides.entry((role, server.clone())).or_default();
        }
    }

    /// An optional server that could not be reached is left out until it has answered again.
    fn side_places(&self, role: Role) -> impl Iterator<Item = &Reconnector> {
        let places = self.sides.iter().filter(move |((its_role, to), place)| {
            *its_role == role && !(self.has_failed(place) && self.is_optional(to))
        });
        places.map(|(_, place)| place)
    }

    fn has_failed(&self, place: &Reconnector) -> bool {
        place.failures > 0 && self.up_link(place).is_none()
    }

    /// Not so when one has just been lost, and has yet to be tried again.
    pub fn cannot_open_side_links(&self) -> bool {
        let roles = [Role::Exchange, Role::Query].into_iter();
        let mut places = roles.flat_map(|role| self.side_places(role));
        self.is_stopping || !self.is_up() || places.any(|place| self.has_failed(place))
    }

    /// Requests may be sent on these at once, behind their greetings.
    pub fn side_links(&self, role: Role) -> impl Iterator<Item = LinkId> {
        self.side_places(role).filter_map(|place| place.link)
    }

    pub fn lacks_side_link(&self, role: Role) -> bool {
        self.side_places(role).any(|place| place.link.is_none())
    }

    pub fn side_link_to(&mut self, role: Role, server: &Endpoint) -> Option<&mut Link> {
        let id = self.sides.get(&(role, server.clone()))?.link?;
        self.links.get_mut(&id)
    }
}
