//! A [`Topology`] by itself, on virtual time, among servers that know only the questions it asks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};

use crate::client::{ClientId, Kind};
use crate::config::from_bytes;
use crate::relay::event::Ticket;
use crate::relay::link::{Arrival, Expect, Forward, LinkId};
use crate::relay::topology::Topology;
use crate::resp::reply;
use crate::stringmatch::string_match;
use crate::time::{MILLISECOND, Nanos, SECOND};

pub const TICK: Nanos = 100 * MILLISECOND;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Running,
    /// It refuses connections.
    Down,
    /// It accepts them and says nothing, as in a long command.
    Stalled,
    /// It answers most requests with an error, as while it loads or runs a long script.
    Busy,
    WritesPaused,
    AllPaused,
}

#[derive(Default)]
pub struct Server {
    pub state: State,
    pub is_replica: bool,
    /// It turns new connections away, as at `maxclients`.
    pub is_full: bool,
    /// If it is a Sentinel, the master that it names.
    pub watches: Option<u8>,
    /// If it is in a Cluster, the masters of the lower and the upper half of the slots.
    pub shards: Option<[u8; 2]>,
    /// The commands that its user lacks, and its rule for channels.
    pub forbidden: &'static [&'static str],
    pub channels: Option<&'static str>,
    /// The subscribers of each shard channel.
    pub shard_listeners: usize,
    /// The verbs and channels of the publishes that have run.
    pub published: Vec<String>,
}

struct Connection {
    server: usize,
    requests: VecDeque<Vec<String>>,
    is_queuing: bool,
    is_new: bool,
}

pub struct Network {
    pub topology: Topology,
    pub now: Nanos,
    /// Server `n` has the address `10.0.0.n`.
    pub servers: [Server; 3],
    /// The servers that the name `redis` leads to. Each look-up gives the next.
    pub name: VecDeque<u8>,
    pub lookups: usize,
    /// Links whose bytes the network drops.
    pub dropped: BTreeSet<LinkId>,
    connections: BTreeMap<LinkId, Connection>,
}

impl Network {
    pub fn new(settings: &str) -> Self {
        let config = from_bytes(settings.as_bytes()).unwrap();
        Self {
            topology: Topology::new(&config.upstream, "run"),
            now: 0,
            servers: Default::default(),
            name: [0].into(),
            lookups: 0,
            dropped: BTreeSet::new(),
            connections: BTreeMap::new(),
        }
    }

    /// The server at which the main link is up.
    pub fn linked_to(&self) -> Option<usize> {
        let id = self.topology.routes().main.link()?;
        Some(self.connections[&id].server)
    }

    pub fn main_link(&self) -> LinkId {
        self.topology.routes().main.link().unwrap()
    }

    /// Sends a client's publish up the main link.
    pub fn publish(&mut self, kind: Kind, channel: &str) {
        let client = ClientId {
            slot: 0,
            generation: 0,
        };
        let forward = Forward {
            ticket: Ticket {
                client,
                number: 0,
                is_ordered: false,
                needs_multi: false,
            },
            count: 1,
            kind,
            channel: channel.as_bytes().into(),
            payload_bytes: 0,
            rule: None,
            spare: None,
        };
        let verb = if kind == Kind::Shard {
            "SPUBLISH"
        } else {
            "PUBLISH"
        };
        let id = self.main_link();
        let link = self.topology.links.get_mut(&id).unwrap();
        link.send(
            &[verb.as_bytes(), channel.as_bytes(), b""],
            Expect::Publish(forward),
        );
    }

    pub fn wait(&mut self, time: Nanos) {
        (0..time / TICK).for_each(|_| self.tick());
    }

    /// Returns how long it takes for `condition` to hold.
    #[track_caller]
    pub fn time_until(&mut self, condition: impl Fn(&Self) -> bool) -> Nanos {
        let start = self.now;
        while !condition(self) {
            assert!(self.now - start < 60 * SECOND, "it never does");
            self.tick();
        }
        self.now - start
    }

    /// A tick is also one round trip.
    fn tick(&mut self) {
        self.now += TICK;
        self.topology.tick(self.now);
        self.open_links();
        for id in Vec::from_iter(self.connections.keys().copied()) {
            self.exchange(id);
        }
    }

    fn open_links(&mut self) {
        for (id, endpoint) in self.topology.open_links(false) {
            self.connect(id, &endpoint.host);
        }
    }

    /// As the reactor's dialer does.
    fn connect(&mut self, id: LinkId, host: &str) {
        let link = self.topology.links.get_mut(&id).unwrap();
        let address = *link.address.get_or_insert_with(|| {
            let numeric = host.parse().unwrap_or_else(|_| {
                self.lookups += 1;
                self.name.rotate_right(1);
                Ipv4Addr::new(10, 0, 0, self.name[0])
            });
            (numeric, link.endpoint.port).into()
        });
        let SocketAddr::V4(address) = address else {
            unreachable!("no server has another kind")
        };
        let connection = Connection {
            server: address.ip().octets()[3].into(),
            requests: VecDeque::new(),
            is_queuing: false,
            is_new: true,
        };
        self.connections.insert(id, connection);
    }

    fn exchange(&mut self, id: LinkId) {
        let Some(link) = self.topology.links.get_mut(&id) else {
            self.connections.remove(&id);
            return;
        };
        let connection = self.connections.get_mut(&id).unwrap();
        let server = &mut self.servers[connection.server];
        if self.dropped.contains(&id) {
            return;
        } else if server.state == State::Down {
            return self.topology.fail(id, "refused");
        } else if std::mem::take(&mut connection.is_new) && server.is_full {
            self.hand_in(id, b"-ERR max number of clients reached\r\n");
            return self.topology.fail(id, "closed");
        }
        while let Ok(request) = reply::parse(link.output()) {
            let words = request.value.items().filter_map(reply::Value::text);
            let words = words.map(|word| String::from_utf8_lossy(word).into());
            connection.requests.push_back(words.collect());
            link.consume_output(request.length);
        }
        let mut replies = Vec::new();
        while let Some(words) = connection.requests.front()
            && let Some(reply) = server.answer(words, &mut connection.is_queuing)
        {
            connection.requests.pop_front();
            replies.push(reply.replace(' ', "\r\n") + "\r\n");
        }
        for reply in replies {
            self.hand_in(id, reply.as_bytes());
        }
    }

    /// As the relay does.
    fn hand_in(&mut self, id: LinkId, bytes: &[u8]) {
        let Some(link) = self.topology.links.get_mut(&id) else {
            return;
        };
        link.silent_since = None;
        link.is_paused = false;
        if let (Arrival::Reply(Expect::Question(question), reply), _) = link.receive(bytes).unwrap()
            && let Err(reason) = self.topology.take_answer(id, question, reply)
        {
            self.topology.fail(id, &reason);
        }
        self.open_links();
    }
}

impl Server {
    /// The lines of the reply, with spaces between, unless the request is held back. The checks are
    /// in Redis's order.
    fn answer(&mut self, words: &[String], is_queuing: &mut bool) -> Option<String> {
        let verb = words[0].as_str();
        let is_publish = verb.ends_with("PUBLISH");
        let reply = match (self.state, verb) {
            (State::Stalled, _) => return None,
            (_, "PUBLISH" | "ECHO") if words.len() == 1 => "-ERR",
            (_, "EXEC") => {
                *is_queuing = false;
                "-EXECABORT"
            }
            _ if self.forbidden.contains(&verb) => "-NOPERM",
            _ if is_publish && !self.allows(&words[1]) => "-NOPERM",
            (State::AllPaused, _) => return None,
            (State::WritesPaused, _) if is_publish => return None,
            (_, "HELLO") => return Some(self.greeting()),
            (_, "MULTI") => {
                *is_queuing = true;
                "+OK"
            }
            (State::Busy, _) => "-BUSY",
            _ if *is_queuing => "+QUEUED",
            _ if is_publish => {
                self.published.push(words[..2].join(" "));
                ":0"
            }
            (_, "SENTINEL") => return Some(format!("*2 +10.0.0.{} +6379", self.watches?)),
            (_, "CLUSTER") if words[1] == "SLOTS" => return Some(self.slots()),
            (_, "PUBSUB") => return Some(format!("*2 +{} :{}", words[2], self.shard_listeners)),
            (_, "PING" | "SUBSCRIBE") => "+OK",
            _ => "-NOPERM",
        };
        Some(reply.into())
    }

    fn allows(&self, channel: &str) -> bool {
        self.channels
            .is_none_or(|rule| string_match(rule.as_bytes(), channel.as_bytes()))
    }

    fn greeting(&self) -> String {
        let mode = match (self.watches, self.shards) {
            (Some(_), _) => "sentinel",
            (_, Some(_)) => "cluster",
            _ => "standalone",
        };
        let role = if self.is_replica { "replica" } else { "master" };
        format!("%4 +server +redis +version +8.8.0 +mode +{mode} +role +{role}")
    }

    fn slots(&self) -> String {
        let [lower, upper] = self.shards.unwrap();
        let node = |server| format!("*3 +10.0.0.{server} :6379 +node{server}");
        format!(
            "*2 *3 :0 :8191 {} *3 :8192 :16383 {}",
            node(lower),
            node(upper)
        )
    }
}
