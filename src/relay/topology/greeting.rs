//! Judges the server that has answered a new link.

use std::rc::Rc;

use log::warn;

use super::{Mode, Topology};
use crate::relay::link::{Expect, Limit, LinkId, Role, is_relay};
use crate::resp::reply::Value;

const REACHES_ITSELF: &str = "ERR This relay has reached itself";
const NOT_LINKED: &str = "ERR This relay is not linked to its own upstream";

impl Topology {
    /// This server's objection to a client that says HELLO under `name`. A relay takes another's
    /// link only while its own is up, so a ring of relays never closes.
    pub fn objection_to(&self, name: &[u8]) -> Option<&'static str> {
        if name == self.name.as_bytes() {
            return Some(REACHES_ITSELF);
        }
        (is_relay(name) && !self.is_up()).then_some(NOT_LINKED)
    }

    /// Takes the answer to HELLO.
    pub(super) fn greeted(&mut self, id: LinkId, reply: Value) -> Result<(), String> {
        if let Value::Error(error) = reply {
            return Err(self.explain_refusal(id, error));
        }
        let kind = reply
            .field("mode")
            .ok_or("it does not answer HELLO as Redis does")?;
        let link = self.links.get_mut(&id).expect("it replied");
        match (&self.mode, link.role, kind) {
            (Mode::Standalone, Role::Main, b"cluster") => {
                self.mode = Mode::Cluster(Rc::default());
                link.role = Role::Discovery;
                self.discovery.link = std::mem::take(&mut self.main).link;
                self.masters.clear();
            }
            (Mode::Standalone, _, b"cluster") => return Err("it is part of a Cluster".into()),
            (Mode::Standalone, _, b"sentinel") => {
                return Err("it is a Sentinel: set upstream-sentinel-master".into());
            }
            (Mode::Sentinel, Role::Discovery, b"sentinel") => {
                link.send(&[b"SUBSCRIBE", b"+switch-master"], Expect::Anything);
            }
            (Mode::Sentinel, Role::Discovery, _) => return Err("it is no Sentinel".into()),
            (Mode::Cluster(_), _, b"cluster") | (Mode::Standalone | Mode::Sentinel, ..) => {}
            (Mode::Cluster(_), ..) => return Err("it is no longer part of a Cluster".into()),
        }
        link.greeted(reply, self.now);
        match link.role {
            Role::Main | Role::Shard | Role::PauseProbe | Role::Standby | Role::Canary => {}
            Role::Probe | Role::Exchange | Role::Query => self.bring_up(id),
            Role::Discovery => {
                self.bring_up(id);
                self.ask_for_masters();
            }
        }
        self.learn_role(id, reply)
    }

    /// Never the error's own text: a server that does not know HELLO repeats its arguments.
    fn explain_refusal(&mut self, id: LinkId, error: &[u8]) -> String {
        let reason = match error.split(|&byte| byte == b' ').next().unwrap_or_default() {
            _ if error == REACHES_ITSELF.as_bytes() => "it is this server itself",
            _ if error == NOT_LINKED.as_bytes() => "it is a relay whose own upstream is down",
            _ if error.starts_with(b"ERR max number of clients") => "it has too many clients",
            b"WRONGPASS" => "it refuses the user or the password (WRONGPASS)",
            b"NOAUTH" => "it asks for a password (NOAUTH)",
            b"DENIED" => "it runs in protected mode (DENIED)",
            _ => "it refuses HELLO 3, which needs Redis 6 or later",
        };
        if error == REACHES_ITSELF.as_bytes()
            && !self.main.has_been_up
            && self.links[&id].role != Role::Probe
        {
            let endpoint = &self.links[&id].endpoint;
            self.fatal = Some(format!(
                "Can't relay from the upstream {endpoint}: {reason}"
            ));
        }
        reason.into()
    }

    /// A connection whose AUTH fails keeps the login that it had.
    pub(super) fn logged_in(&mut self, id: LinkId, error: Option<&[u8]>) {
        if error.is_some() {
            let error = format!("{}: it refuses the new login", self.links[&id].endpoint);
            warn!("Still linked, but could not link again to the upstream {error}");
            self.counters.last_error = error;
        }
    }

    /// Takes the answer to CONFIG GET, which is the last step before a link can come up.
    pub(super) fn learn_limit(&mut self, id: LinkId, limit: Limit, reply: Value) {
        let link = self.links.get_mut(&id).expect("it replied");
        match (link.learn_limit(limit, reply, self.now), link.role) {
            (true, Role::Main) => self.use_main_link_if_best(),
            (true, _) => self.bring_up(id),
            (false, _) => {}
        }
    }
}
