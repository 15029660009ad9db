//! A link is made, comes up, and is lost.

use log::{debug, info, warn};

use super::{Mode, News, Topology};
use crate::config::{Credentials, Endpoint};
use crate::relay::link::{HEARTBEAT, Link, LinkId, NAME_PREFIX, Role, STANDBY_NAME_PREFIX, Stage};

/// While the upstream stays away, about one attempt a minute is logged.
const FAILURES_PER_WARNING: usize = 25;
/// It lets an operator tell the side links from those that carry messages.
const SIDE_NAME_PREFIX: &str = "aecast-counts-";

impl Topology {
    pub(super) fn add_link(&mut self, role: Role, endpoint: Endpoint) -> LinkId {
        let name = match role {
            Role::Exchange | Role::Query => &self.name.replace(NAME_PREFIX, SIDE_NAME_PREFIX),
            Role::Standby | Role::Canary => &self.name.replace(NAME_PREFIX, STANDBY_NAME_PREFIX),
            _ => &self.name,
        };
        let link = Link::open(role, endpoint, self.login_for(role), name);
        self.last_link = self.last_link.wrapping_add(1);
        self.links.insert(self.last_link, link);
        self.last_link
    }

    /// A Sentinel without a login of its own is offered the master's password, for its default
    /// user. One that asks for no password accepts any.
    pub(super) fn login_for(&self, role: Role) -> Credentials {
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

    pub(super) fn bring_up(&mut self, id: LinkId) {
        let link = self.links.get_mut(&id).expect("it is ready");
        link.stage = Stage::Up(self.now);
        let role = link.role;
        let endpoint = link.endpoint.clone();
        let reconnector = self.reconnector_of(role, &endpoint);
        let is_again = std::mem::replace(&mut reconnector.has_been_up, true);
        if !role.carries_messages() {
            return;
        }
        info!("Linked to the upstream {endpoint}");
        self.counters.reconnects += u64::from(is_again);
        self.is_starting &= role != Role::Main;
        if role == Role::Main {
            self.server_changes += u64::from(std::mem::take(&mut self.is_changing_server));
        }
        self.note_node_id();
    }

    /// Remembers the name of the main link's node, which the slot map has only while it is a master.
    pub(super) fn note_node_id(&mut self) {
        if let Mode::Cluster(map) = &self.mode
            && let Some(id) = self.main.link
            && let Some(link) = self.links.get_mut(&id)
            && let Some(node_id) = map.node_id(&link.endpoint)
        {
            link.peer.node_id.get_or_insert_with(|| node_id.into());
        }
    }

    /// Leaves the main link's server at once, for the one of `masters` at the place `best`.
    pub(super) fn move_main_link(&mut self, masters: Vec<Endpoint>, best: usize) {
        if let Some(main) = self.main.link {
            self.fail(main, &format!("the master is now {}", masters[best]));
        }
        self.masters = masters;
        self.main.go_to(best);
        self.main.hurry();
    }

    /// Gives a link up.
    pub fn fail(&mut self, id: LinkId, reason: &str) {
        let link = self.links.remove(&id);
        let Some(link) = link.filter(|link| !link.role.is_for_pauses()) else {
            return;
        };
        let is_news = self.plan_reconnection(&link);
        let is_loss = link.is_up() && link.role.carries_messages();
        let error = format!("{}: {reason}", link.endpoint);
        if link.role == Role::Probe {
            return debug!("Can't probe the upstream {error}");
        } else if link.role.is_side() {
            debug!("Lost a side link to the upstream {error}");
            return self.news.push_back(News::Lost(Box::new(link)));
        } else if is_loss {
            warn!("Lost the upstream {error}");
        } else if is_news {
            warn!("Can't use the upstream {error}");
        } else {
            debug!("Still can't use the upstream {error}");
        }
        self.counters.last_error = error;
        self.counters.losses += u64::from(is_loss);
        self.news.push_back(News::Lost(Box::new(link)));
    }

    /// Returns whether the failure is worth a warning.
    fn plan_reconnection(&mut self, link: &Link) -> bool {
        let choices = match link.role {
            Role::Main => self.masters.len(),
            Role::Discovery => self.discovery_endpoints().len(),
            _ => 1,
        };
        // A discovery link has done its job only if it has led somewhere.
        let was_useful = link.role != Role::Discovery || self.main.link.is_some();
        let up_since = link.up_since().filter(|_| was_useful);
        let uptime = up_since.map(|since| self.now - since);
        let now = self.now;
        let mut random = self.random.fork();
        let reconnector = self.reconnector_of(link.role, &link.endpoint);
        reconnector.lost(now, uptime, choices, &mut random);
        if link.role == Role::Main && link.is_up() {
            reconnector.go_to(0);
        }
        if link.role == Role::Probe {
            reconnector.rest_until(now + HEARTBEAT);
        }
        let failures = reconnector.failures;
        if matches!(link.role, Role::Main | Role::Discovery) && failures >= choices {
            self.is_starting = false;
        }
        failures <= choices || failures.is_multiple_of(FAILURES_PER_WARNING)
    }
}
