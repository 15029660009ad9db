//! From a new connection to a link that is up: logging in, and learning who is there.

use log::{info, warn};

use super::Relay;
use super::discovery::is_passing;
use super::limits::Limit;
use super::link::{Link, LinkId, Role, Stage};
use super::repair::Repairer;
use super::request::Expect;
use super::slots::SlotMap;
use super::topology::Mode;
use crate::config::{Credentials, Endpoint};
use crate::resp::reply::Value;
use crate::time::{Nanos, SECOND};

/// How the client name of every relay's links begins.
pub const NAME_PREFIX: &str = "aecast-relay-";
pub const HEARTBEAT: Nanos = SECOND;
const REACHES_ITSELF: &str = "ERR This relay has reached itself";
const NOT_LINKED: &str = "ERR This relay is not linked to its own upstream";

/// Logging in.
impl Relay {
    /// A link with its first requests queued.
    pub(super) fn new_link(&self, role: Role, endpoint: Endpoint) -> Link {
        let login = self.login_for(role);
        let mut hello: Vec<&[u8]> = vec![b"HELLO", b"3"];
        if login != Credentials::default() {
            hello.extend(auth(&login));
        }
        hello.extend([b"SETNAME", self.name.as_bytes()]);
        let mut link = Link::new(role, endpoint, login.clone());
        link.send(&hello, Expect::Greeting);
        if role.carries_messages() {
            ask_for(&mut link, Limit::Argument);
        }
        link
    }

    /// A Sentinel without a login of its own is offered the master's password, for its default
    /// user. One that asks for no password accepts any.
    fn login_for(&self, role: Role) -> Credentials {
        let main = &self.config.credentials;
        let own = &self.config.sentinel_credentials;
        match (role, &self.topology.mode) {
            (Role::Discovery, Mode::Sentinel) if *own == Credentials::default() => Credentials {
                user: Vec::new(),
                password: main.password.clone(),
            },
            (Role::Discovery, Mode::Sentinel) => own.clone(),
            _ => main.clone(),
        }
    }

    /// Has the links log in again if the settings have changed. Redis closes the connections of a
    /// user that is deleted, so they must not stay with the old one.
    pub(super) fn renew_logins(&mut self) {
        for id in Vec::from_iter(self.links.keys().copied()) {
            let login = self.login_for(self.links[&id].role);
            let link = self.links.get_mut(&id).expect("it was listed");
            if link.login != login {
                link.send(&auth(&login), Expect::Login);
                link.login = login;
            }
        }
    }

    /// A connection whose AUTH fails keeps the login that it had.
    pub(super) fn logged_in(&mut self, id: LinkId, error: Option<&[u8]>) {
        if error.is_some() {
            let error = format!("{}: it refuses the new login", self.links[&id].endpoint);
            warn!("Still linked, but could not link again to the upstream {error}");
            self.counters.last_error = error;
        }
    }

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
        let topology = &mut self.topology;
        let link = self.links.get_mut(&id).expect("it replied");
        match (&topology.mode, link.role, kind) {
            (Mode::Standalone, Role::Main, b"cluster") => {
                topology.mode = Mode::Cluster(SlotMap::default());
                link.role = Role::Discovery;
                topology.discovery.link = std::mem::take(&mut topology.main).link;
                topology.masters.clear();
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
        link.next_heartbeat = self.now + HEARTBEAT;
        link.repairer = Repairer::for_server(reply);
        match link.role {
            Role::Main | Role::Shard => link.stage = Stage::AskingLimits,
            Role::Probe => self.bring_up(id),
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
        if error == REACHES_ITSELF.as_bytes() && !self.topology.main.has_been_up {
            let endpoint = &self.links[&id].endpoint;
            self.fatal = Some(format!(
                "Can't relay from the upstream {endpoint}: {reason}"
            ));
        }
        reason.into()
    }
}

/// Coming up.
impl Relay {
    /// Takes the answer to CONFIG GET. The first question finds out whether the others are allowed.
    pub(super) fn learn_limit(&mut self, id: LinkId, limit: Limit, reply: Value) {
        let link = self.links.get_mut(&id).expect("it replied");
        if !link.role.carries_messages() {
            return;
        }
        link.peer.limits.learn(limit, reply);
        let is_last = match (limit, reply.error()) {
            (Limit::Argument, None) => {
                ask_for(link, Limit::QueryBuffer);
                ask_for(link, Limit::OutputBuffer);
                false
            }
            (Limit::Argument, Some(error)) => {
                link.peer.hides_limits = !is_passing(error);
                true
            }
            (Limit::QueryBuffer, _) => false,
            (Limit::OutputBuffer, _) => true,
        };
        if !is_last || link.stage != Stage::AskingLimits {
            return;
        }
        link.stage = Stage::Ready(self.now);
        match link.role {
            Role::Main => self.use_main_link_if_best(),
            _ => self.bring_up(id),
        }
    }

    pub(super) fn bring_up(&mut self, id: LinkId) {
        let link = self.links.get_mut(&id).expect("it is ready");
        link.stage = Stage::Up(self.now);
        let reconnector = self.topology.reconnector_of(link);
        let is_again = std::mem::replace(&mut reconnector.has_been_up, true);
        if !link.role.carries_messages() {
            return;
        }
        info!("Linked to the upstream {}", link.endpoint);
        self.counters.reconnects += u64::from(is_again);
        self.topology.is_starting &= link.role != Role::Main;
        self.waiting.has_news = true;
        self.note_node_id();
        self.route_subscriptions();
    }
}

/// Whether a client of this name is the link of a relay.
pub fn is_relay(name: &[u8]) -> bool {
    name.starts_with(NAME_PREFIX.as_bytes())
}

fn auth(login: &Credentials) -> [&[u8]; 3] {
    let user: &[u8] = match login.user.is_empty() {
        true => b"default",
        false => &login.user,
    };
    [b"AUTH", user, &login.password]
}

/// One at a time, since Redis 6 takes only one name.
pub fn ask_for(link: &mut Link, limit: Limit) {
    let name = limit.name().as_bytes();
    link.send(&[b"CONFIG", b"GET", name], Expect::Limit(limit));
}
