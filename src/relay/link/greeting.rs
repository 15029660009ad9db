//! From a new connection to a link that is ready, and the heartbeats that show it to be alive.

use super::limits::Limit;
use super::receive::is_passing;
use super::repair::Repairer;
use super::request::{Expect, Question};
use super::{Link, Role, Stage};
use crate::config::{Credentials, Endpoint};
use crate::resp::reply::Value;
use crate::time::{Nanos, SECOND};

/// How the client name of every relay's links begins.
pub const NAME_PREFIX: &str = crate::config::RELAY_NAME_PREFIX;
pub const STANDBY_NAME_PREFIX: &str = "aecast-standby-";
pub const HEARTBEAT: Nanos = SECOND;

#[derive(Debug, PartialEq)]
pub enum Health {
    Fine,
    NeedsHeartbeat,
    /// It has owed an answer for too long, and shown no sign of life.
    Silent,
}

impl Link {
    /// A link with its first requests queued. `name` is its client name at the server.
    pub fn open(role: Role, endpoint: Endpoint, login: Credentials, name: &str) -> Self {
        let mut hello: Vec<&[u8]> = vec![b"HELLO", b"3"];
        if login != Credentials::default() {
            hello.extend(auth(&login));
        }
        hello.extend([b"SETNAME", name.as_bytes()]);
        let mut link = Self::new(role, endpoint, login.clone());
        if role == Role::PauseProbe {
            link.begin_probe(&hello);
            return link;
        }
        link.ask(&hello, Question::Greeting);
        if role.carries_messages() {
            link.ask_for(Limit::Argument);
        }
        link
    }

    /// Sends the first write of a pause probe.
    pub fn begin_probe(&mut self, hello: &[&[u8]]) {
        // Under CLIENT PAUSE ALL, only a request that is wrong gets an answer.
        self.ask(&[b"PUBLISH"], Question::IsRunning);
        self.ask(hello, Question::ProbeLogin);
        self.ask(&[b"MULTI"], Question::Multi);
    }

    /// Logs in again, if `login` is not the one in use. Redis sends no error for a wrong password
    /// while it has other output for the connection, so a HELLO shows where that error would be.
    pub fn log_in(&mut self, login: Credentials) {
        if self.login != login {
            self.add(&auth(&login), Expect::Question(Question::Login));
            self.send(&[b"HELLO", b"3"], Expect::Anything);
            self.login = login;
        }
    }

    /// Takes an answer to HELLO that is no refusal.
    pub fn greeted(&mut self, hello: Value, now: Nanos) {
        self.next_heartbeat = now + HEARTBEAT;
        self.repairer = Repairer::for_server(hello);
        self.stage = Stage::AskingLimits;
    }

    /// One at a time, since Redis 6 takes only one name.
    fn ask_for(&mut self, limit: Limit) {
        let name = limit.name().as_bytes();
        self.ask(&[b"CONFIG", b"GET", name], Question::Limit(limit));
    }

    /// Takes the answer to CONFIG GET. The first question finds out whether the others are allowed.
    /// Returns whether the link has just become ready.
    pub fn learn_limit(&mut self, limit: Limit, reply: Value, now: Nanos) -> bool {
        if !self.role.carries_messages() {
            return false;
        }
        self.peer.limits.learn(limit, reply);
        let is_last = match (limit, reply.error()) {
            (Limit::Argument, None) => {
                self.ask_for(Limit::QueryBuffer);
                self.ask_for(Limit::OutputBuffer);
                false
            }
            (Limit::Argument, Some(error)) => {
                self.peer.hides_limits = !is_passing(error);
                true
            }
            (Limit::QueryBuffer, _) => false,
            (Limit::OutputBuffer, _) => true,
        };
        let is_ready = is_last && self.stage == Stage::AskingLimits;
        if is_ready {
            self.stage = Stage::Ready(now);
        }
        is_ready
    }

    /// Lets time pass.
    pub fn check(&mut self, now: Nanos, timeout: Nanos) -> Health {
        self.shrink_if_idle();
        if !self.is_idle() && now - *self.silent_since.get_or_insert(now) >= timeout {
            Health::Silent
        } else if self.is_up() && now >= self.next_heartbeat {
            self.next_heartbeat = now + HEARTBEAT;
            Health::NeedsHeartbeat
        } else {
            Health::Fine
        }
    }

    /// Asks again for the limits, which can change. Any answer is also a sign of life.
    pub fn send_heartbeat(&mut self) {
        if self.role.carries_messages() && !self.peer.hides_limits {
            self.ask_for(Limit::Argument);
        }
        if self.is_idle() {
            self.send(&[b"PING"], Expect::Anything);
        }
    }
}

/// Whether a client of this name is the link of a relay.
pub fn is_relay(name: &[u8]) -> bool {
    name.starts_with(NAME_PREFIX.as_bytes())
}

/// Whether a client of this name may be the pause probe of a relay.
pub fn may_probe(name: &[u8]) -> bool {
    is_relay(name) || name.starts_with(STANDBY_NAME_PREFIX.as_bytes())
}

fn auth(login: &Credentials) -> [&[u8]; 3] {
    let user: &[u8] = match login.user.is_empty() {
        true => b"default",
        false => &login.user,
    };
    [b"AUTH", user, &login.password]
}

#[cfg(test)]
impl Link {
    /// A main link that is up and owes nothing.
    pub fn for_test() -> Self {
        let endpoint = Endpoint {
            host: "a".into(),
            port: 1,
        };
        let mut link = Self::new(Role::Main, endpoint, Credentials::default());
        link.stage = Stage::Up(0);
        link
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_link_that_owes_an_answer_can_be_silent() {
        let mut link = Link::for_test();
        let timeout = 5 * SECOND;
        assert_eq!(link.check(60 * SECOND, timeout), Health::NeedsHeartbeat);
        link.send_heartbeat();
        assert_eq!(link.check(60 * SECOND, timeout), Health::Fine);
        assert_eq!(link.check(65 * SECOND, timeout), Health::Silent);
    }
}
