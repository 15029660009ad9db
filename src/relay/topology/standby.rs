//! Each link that carries messages has a *standby*: a connection to the same server that is logged
//! in and says nothing. It is there for a [pause probe](super::pauses), since a server that is full,
//! or whose password has changed, would not take a new one.
//!
//! The main link gets a second such *companion*, for canaries, once somebody asks for one.

use super::Topology;
use crate::config::Endpoint;
use crate::relay::link::{Companion, Link, LinkId, Role, Stage};
use crate::time::{Nanos, SECOND};

/// A refused login is a line in the upstream's ACL LOG, and a link does well without a standby.
const BETWEEN_ATTEMPTS: Nanos = 10 * SECOND;

impl Topology {
    /// Closes the companions of links that are gone.
    pub(super) fn close_companions(&mut self) {
        let companions = self.links.values().flat_map(|it| [it.standby, it.canary]);
        let in_use = Vec::from_iter(companions.filter_map(|it| it.link));
        self.links.retain(|id, link| {
            !matches!(link.role, Role::Standby | Role::Canary) || in_use.contains(id)
        });
    }

    /// Returns the standbys that need a connection.
    pub(super) fn open_standbys(&mut self) -> Vec<(LinkId, Endpoint)> {
        let is_due = |(_, link): &(&LinkId, &Link)| {
            link.role.carries_messages()
                && link.stage != Stage::Greeting
                && self.needs_opening(link.standby)
                && !self.is_stopping
        };
        let due = Vec::from_iter(self.links.iter().filter(is_due).map(|(&id, _)| id));
        let open = |id| {
            let (standby, endpoint) = self.add_link_beside(id, Role::Standby);
            let link = self.links.get_mut(&id).expect("it was listed");
            link.standby = Companion {
                link: Some(standby),
                next_attempt: self.now + BETWEEN_ATTEMPTS,
            };
            (standby, endpoint)
        };
        due.into_iter().map(open).collect()
    }

    pub(super) fn idle_standby(&self, id: LinkId) -> Option<LinkId> {
        let standby = self.links[&id].standby.link?;
        self.links.get(&standby)?.is_idle().then_some(standby)
    }

    pub fn canary_link(&self) -> Option<LinkId> {
        let id = self.main_link()?.canary.link?;
        self.links.contains_key(&id).then_some(id)
    }

    /// Returns a new link for canaries, which needs a connection, if one is missing and due.
    pub fn open_canary_link(&mut self) -> Option<(LinkId, Endpoint)> {
        let main = self.up_link(&self.main)?;
        if !self.needs_opening(self.links[&main].canary) {
            return None;
        }
        let (id, endpoint) = self.add_link_beside(main, Role::Canary);
        let link = self.links.get_mut(&main).expect("it is up");
        link.canary = Companion {
            link: Some(id),
            next_attempt: self.now + SECOND,
        };
        Some((id, endpoint))
    }

    fn needs_opening(&self, companion: Companion) -> bool {
        let is_open = companion
            .link
            .is_some_and(|id| self.links.contains_key(&id));
        !is_open && self.now >= companion.next_attempt
    }

    /// Adds a link to the very server that another leads to. What a second server behind the same
    /// name does would say nothing of that one.
    pub(super) fn add_link_beside(&mut self, other: LinkId, role: Role) -> (LinkId, Endpoint) {
        let endpoint = self.links[&other].endpoint.clone();
        let address = self.links[&other].address;
        let id = self.add_link(role, endpoint.clone());
        self.links.get_mut(&id).expect("it was added").address = address;
        (id, endpoint)
    }
}
