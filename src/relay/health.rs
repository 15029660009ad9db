//! Checks the links for life, and clears up after one that is lost.

use log::{debug, warn};

use super::greeting::{HEARTBEAT, ask_for};
use super::limits::Limit;
use super::link::{Link, LinkId, Role};
use super::request::Expect;
use super::{Event, Relay};
use crate::client::Kind;
use crate::time::{Nanos, SECOND};

/// While the upstream stays away, about one attempt a minute is logged.
const FAILURES_PER_WARNING: usize = 25;

impl Relay {
    pub(super) fn timeout(&self) -> Nanos {
        Nanos::from(self.config.timeout) * SECOND
    }

    /// Sends heartbeats, and gives up on links that owe an answer for too long.
    pub(super) fn check_links(&mut self) {
        let now = self.now;
        let timeout = self.timeout();
        if self.topology.is_starting && now > timeout {
            self.topology.is_starting = false;
            self.waiting.has_news = true;
        }
        for id in Vec::from_iter(self.links.keys().copied()) {
            let link = self.links.get_mut(&id).expect("it was listed");
            link.shrink_if_idle();
            let is_idle = link.next_expected().is_none();
            if !is_idle && now - *link.silent_since.get_or_insert(now) >= timeout {
                self.fail(id, &format!("no answer in {} s", self.config.timeout));
            } else if link.is_up() && now >= link.next_heartbeat && !self.topology.is_stopping {
                link.next_heartbeat = now + HEARTBEAT;
                self.send_heartbeat(id, is_idle);
            }
        }
    }

    /// Asks again for whatever can change at the server. Any answer is also a sign of life.
    fn send_heartbeat(&mut self, id: LinkId, is_idle: bool) {
        match self.links[&id].role {
            Role::Discovery if is_idle => self.ask_for_masters(),
            Role::Probe if is_idle => self.probe(id),
            Role::Main => self.question_main_link(id),
            _ => {}
        }
        let link = self.links.get_mut(&id).expect("it is up");
        if link.role.carries_messages() && !link.peer.hides_limits {
            ask_for(link, Limit::Argument);
        }
        if link.next_expected().is_none() {
            link.send(&[b"PING"], Expect::Anything);
        }
    }

    /// Gives a link up, with all that depended on it.
    pub fn fail(&mut self, id: LinkId, reason: &str) {
        let Some(mut link) = self.links.remove(&id) else {
            return;
        };
        let is_news = self.plan_reconnection(&link);
        let is_loss = link.is_up() && link.role.carries_messages();
        let error = format!("{}: {reason}", link.endpoint);
        if link.role == Role::Probe {
            return debug!("Can't probe the upstream {error}");
        } else if is_loss {
            warn!("Lost the upstream {error}");
        } else if is_news {
            warn!("Can't use the upstream {error}");
        } else {
            debug!("Still can't use the upstream {error}");
        }
        self.counters.last_error = error;
        self.fail_publishes(&mut link);
        if !is_loss {
            return;
        }
        self.counters.losses += 1;
        self.reviews.sweep(Kind::Shard);
        if link.role == Role::Main {
            self.events.push_back(Event::Down);
            self.forget_covers();
            self.reviews.sweep(Kind::Channel);
            self.reviews.sweep(Kind::Pattern);
        }
    }

    /// Returns whether the failure is worth a warning.
    fn plan_reconnection(&mut self, link: &Link) -> bool {
        let choices = match link.role {
            Role::Main => self.topology.masters.len(),
            Role::Discovery => self.discovery_endpoints().len(),
            Role::Shard | Role::Probe => 1,
        };
        // A discovery link has done its job only if it has led somewhere.
        let was_useful = link.role != Role::Discovery || self.topology.main.link.is_some();
        let up_since = link.up_since().filter(|_| was_useful);
        let uptime = up_since.map(|since| self.now - since);
        let reconnector = self.topology.reconnector_of(link);
        reconnector.lost(self.now, uptime, choices, &mut self.random);
        if link.role == Role::Main && link.is_up() {
            reconnector.go_to(0);
        }
        let failures = reconnector.failures;
        if matches!(link.role, Role::Main | Role::Discovery) && failures >= choices {
            self.topology.is_starting = false;
        }
        failures <= choices || failures.is_multiple_of(FAILURES_PER_WARNING)
    }

    /// Starts a shutdown. The heartbeats come back behind all that was published so far.
    pub fn wind_down(&mut self) {
        self.topology.is_stopping = true;
        self.waiting.has_news = true;
        for link in self.links.values_mut().filter(|link| link.is_up()) {
            link.send(&[b"PING"], Expect::Anything);
        }
    }

    /// Whether no answer is owed that matters to a client.
    pub fn is_settled(&self) -> bool {
        let mut links = self
            .links
            .values()
            .filter(|link| link.is_up() && link.role.carries_messages());
        links.all(|link| link.next_expected().is_none()) && self.waiting.len() == 0
    }
}
