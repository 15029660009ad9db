//! Chooses among standalone servers, so that all relays of one upstream meet at the same.
//!
//! - A master is better than a replica.
//! - Of two *hubs*, which are aecasts with no upstream, the one that is listed first is better. They
//!   hold no data, so a relay may move freely.
//! - Two masters that hold data are a fault that only an operator can mend. The relay stays, and
//!   says so.

use log::{info, warn};
use memchr::memmem;

use super::reconnect::Reconnector;
use super::{Mode, Topology};
use crate::config::Endpoint;
use crate::relay::link::{Link, LinkId, Question, Role, ServerKind, Stage};
use crate::resp::reply::Value;
use crate::time::{Nanos, SECOND};

/// How long a replica stays unused while other URLs have yet to say whether they are masters.
const WAIT_FOR_A_MASTER: Nanos = SECOND;
/// While the main link leads to a replica, the URLs are looked up and tried this often.
const LOOK_AGAIN: Nanos = 2 * SECOND;
/// A second master is believed once it has answered for this long. So a hub that keeps crashing
/// moves nobody, and a failover raises no alarm.
const STEADY: Nanos = 2 * SECOND;

impl Topology {
    /// Takes an answer to HELLO.
    pub(super) fn learn_role(&mut self, id: LinkId, reply: Value) -> Result<(), String> {
        let Some(role) = reply.field("role") else {
            return Ok(());
        };
        let link = self.links.get_mut(&id).expect("it replied");
        let is_replica = role != b"master";
        link.peer.is_replica = is_replica;
        if is_replica {
            link.peer.master_since = None;
        } else {
            link.peer.master_since.get_or_insert(self.now);
        }
        match (&self.mode, link.role) {
            (Mode::Sentinel, Role::Main) if is_replica => return Err("it is not a master".into()),
            (Mode::Standalone, Role::Probe) => self.compare_with_main(id),
            _ => {}
        }
        Ok(())
    }

    /// Acts on the role that a probe's server has just told.
    fn compare_with_main(&mut self, probe: LinkId) {
        let Some(main) = self.main.link else {
            return;
        };
        let other = self.links[&probe].endpoint.clone();
        match (
            self.links[&main].peer.is_replica,
            self.links[&probe].peer.is_replica,
        ) {
            (true, true) => {
                // A connection stays with its server when the name is pointed at another.
                self.links.remove(&probe);
                let next_try = self.now + LOOK_AGAIN;
                self.reconnector_of(Role::Probe, &other)
                    .rest_until(next_try);
                self.use_main_link_if_best();
            }
            (true, false) => {
                self.is_changing_server = other == self.links[&main].endpoint;
                let mut masters = self.config.seeds.clone();
                masters.sort_by_key(|seed| *seed != other);
                self.move_main_link(masters, 0);
                self.main.address = self.links[&probe].address;
            }
            (false, false) => self.compare_masters(main, probe),
            (false, true) => {}
        }
    }

    fn compare_masters(&mut self, main: LinkId, probe: LinkId) {
        for id in [main, probe] {
            let link = self.links.get_mut(&id).expect("it is open");
            if link.peer.kind == ServerKind::Unasked {
                link.peer.kind = ServerKind::Asked;
                link.ask(&[b"INFO"], Question::Info);
            }
        }
        let (main, probe) = (&self.links[&main], &self.links[&probe]);
        let place = |link: &Link| self.config.seeds.iter().position(|it| *it == link.endpoint);
        let are_hubs = [main, probe]
            .iter()
            .all(|it| it.peer.kind == ServerKind::Hub);
        if are_hubs && self.is_second_master(main, probe) && place(probe) < place(main) {
            let first = place(probe).unwrap_or_default();
            self.move_main_link(self.config.seeds.clone(), first);
        }
    }

    /// Takes the answer to INFO. A user that may not ask for it is left with a command that only
    /// aecast has.
    pub(super) fn learn_kind(&mut self, id: LinkId, question: Question, reply: Value) {
        let link = self.links.get_mut(&id).expect("it replied");
        let text = reply.text().unwrap_or_default();
        let field = |name: &[u8]| {
            let mut lines = text.split(|&byte| byte == b'\n');
            lines.find_map(|line| line.strip_prefix(name))
        };
        link.peer.kind = match (question, reply.error()) {
            (Question::Info, Some(_)) => {
                return link.ask(&[b"PUBSUB", b"STATS", b""], Question::IsAecast);
            }
            (Question::Info, None) if field(b"upstream_state:").is_some() => ServerKind::Relay,
            (Question::Info, None) if field(b"aecast_version:").is_some() => ServerKind::Hub,
            (Question::IsAecast, None) => ServerKind::Hub,
            // Only a server that has a subcommand names it in a refusal.
            (_, Some(error)) if memmem::find(error, b"'pubsub|stats'").is_some() => ServerKind::Hub,
            _ => ServerKind::Store,
        };
        link.peer.run_id = field(b"run_id:").map(Box::from);
    }

    /// Whether a probe has found a server, other than the main link's, that orders messages itself.
    fn is_second_master(&self, main: &Link, probe: &Link) -> bool {
        let orders_messages = |link: &Link| {
            matches!(link.peer.kind, ServerKind::Hub | ServerKind::Store) && !link.peer.is_replica
        };
        let is_steady = probe
            .peer
            .master_since
            .is_some_and(|it| self.now >= it + STEADY);
        let is_same = main.peer.run_id.is_some() && main.peer.run_id == probe.peer.run_id;
        orders_messages(main) && orders_messages(probe) && is_steady && !is_same
    }

    /// Keeps the list of the other masters up to date, and logs its changes.
    pub(super) fn look_for_a_split(&mut self) {
        let is_hub = |link: &Link| link.peer.kind == ServerKind::Hub;
        let is_split_from = |probe: &&Link| {
            self.main_link().is_some_and(|main| {
                self.is_second_master(main, probe) && !(is_hub(main) && is_hub(probe))
            })
        };
        let probes = self.links.values().filter(|link| link.role == Role::Probe);
        let others: Vec<Endpoint> = probes
            .filter(is_split_from)
            .map(|it| it.endpoint.clone())
            .collect();
        let Some(main) = self.main_link().map(|link| link.endpoint.clone()) else {
            return self.other_masters.clear();
        };
        for other in others.iter().filter(|it| !self.other_masters.contains(it)) {
            warn!(
                "The upstreams {main} and {other} are both masters. This relay stays at {main}, and \
                 shares no messages with relays or clients at {other}"
            );
        }
        if others.is_empty() && !self.other_masters.is_empty() {
            info!("The upstream {main} is the only master again");
        }
        self.other_masters = others;
    }

    /// Brings the main link up if it is ready, unless it may be about to move to a master.
    pub(super) fn use_main_link_if_best(&mut self) {
        let Some(id) = self.main.link else {
            return;
        };
        let Stage::Ready(since) = self.links[&id].stage else {
            return;
        };
        let may_move = self.links[&id].peer.is_replica
            && !self.is_cluster()
            && self.probes.values().any(Reconnector::is_new);
        if !may_move || self.now >= since + WAIT_FOR_A_MASTER {
            self.bring_up(id);
        }
    }
}
