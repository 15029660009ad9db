//! A seeded simulation of the relay: one upstream and two relays, over links that lag, split
//! their bytes anywhere, break, fall silent and refuse to connect. The [`scenario`] may add folding,
//! a low output limit, and an [`upstream`] with failovers, migrations and a node that leaves.
//!
//! A witness at the upstream hears every message, which gives the true order. At the end, all that
//! each client was told is held against that. `SIM_SEED=n cargo test --lib sim::relay` replays a run,
//! and `SIM_RUNS` says how many seeds to try.

mod check;
mod client;
mod scenario;
mod upstream;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use fastrand::Rng;

use super::machine::{Ending, Socket, VirtualHost, Wire};
use super::model::Tally;
use super::setting;
use crate::client::{Address, ClientId, Kind, Peer, Reason};
use crate::commands::families;
use crate::config::{PresentAs, from_bytes};
use crate::reactor::Scheduler;
use crate::relay::LinkId;
use crate::server::Server;
use crate::stringmatch::string_match;
use crate::time::{MILLISECOND, Nanos};
use check::{Excuses, Truth};
use client::{CHANNELS, Client};
use scenario::{Scenario, Shape};
use upstream::{SWITCH_MASTER, Upstream};

const QUICK_SEEDS: u64 = 15;
/// Runs in which a node leaves its Cluster while the main link to it is being made.
const RARE_SEEDS: [u64; 2] = [100_113, 100_263];
const ACTIONS: usize = 1500;
const TICK: Nanos = 100 * MILLISECOND;
/// No transaction of a client is longer, and one may go past the queue's limit.
const LONGEST_REQUEST: usize = 2500;
/// Within this time a relay has left a server that is the wrong one.
const HEALING: Nanos = 10_000 * MILLISECOND;
/// Positions in [`World::nodes`].
const RELAYS: [usize; 2] = [1, 2];

type Shared = Rc<RefCell<Wire>>;

struct Node {
    server: Server,
    scheduler: Scheduler<Socket>,
    sockets: Vec<(ClientId, Shared)>,
}

/// A connection from a relay to the upstream.
struct Cable {
    relay: usize,
    id: LinkId,
    ends: [Shared; 2],
    is_frozen: bool,
}

struct World {
    random: Rng,
    now: Rc<Cell<Nanos>>,
    /// The upstream is the first.
    nodes: Vec<Node>,
    cables: Vec<Cable>,
    /// The witness is the first.
    clients: Vec<Client>,
    scenario: Scenario,
    /// What has been done to the upstream or the network that may cost subscriptions.
    excuses: Excuses,
    /// What the run has reached.
    tally: Tally,
}

impl Node {
    fn new(settings: &str, now: &Rc<Cell<Nanos>>, random: &mut Rng) -> Self {
        let host = VirtualHost {
            now: now.clone(),
            random: random.fork().into(),
            looks_per_leap: random.choice([2, 20, 1000]).unwrap(),
        };
        let config = from_bytes(settings.as_bytes()).unwrap();
        let commands = families(PresentAs::Sentinel);
        let key = random.u128(..);
        let seed = key.to_le_bytes();
        let server = Server::new(config, &commands, Box::new(host), &seed, key.to_string());
        let mut server = server.unwrap();
        crate::relay::install(&mut server, &seed);
        Self {
            server,
            scheduler: Scheduler::default(),
            sockets: Vec::new(),
        }
    }
}

/// Running.
impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let now = Rc::new(Cell::new(0));
        let scenario = Scenario::new(seed, &mut random);
        let settings = [
            scenario.upstream_settings(),
            scenario.relay_settings(),
            scenario.relay_settings(),
        ];
        let mut nodes = settings.map(|settings| Node::new(&settings, &now, &mut random));
        Upstream::install(&mut nodes[0].server, scenario.shape);
        let mut world = Self {
            random,
            now,
            nodes: nodes.into(),
            cables: Vec::new(),
            clients: Vec::new(),
            scenario,
            excuses: Excuses {
                plain: scenario.has_faults,
                shard: scenario.has_faults,
            },
            tally: Tally::default(),
        };
        world.connect(0);
        // The witness must never meet the output limit.
        (0..20).for_each(|_| world.clients[0].wire.borrow_mut().widen());
        world.clients[0].listen_to_all();
        world.settle();
        world
    }

    fn wire(&mut self) -> Shared {
        let narrowest = if self.scenario.has_output_limit {
            1000
        } else {
            100
        };
        let window = self.random.choice([narrowest, 4000, usize::MAX]).unwrap();
        Rc::new(Wire::new(self.random.u64(..), window, self.random.bool()).into())
    }

    fn accept(&mut self, at: usize) -> Shared {
        let wire = self.wire();
        let address = Address::Unix("sim".into());
        let node = &mut self.nodes[at];
        let id = node
            .server
            .accept(Peer {
                remote: address.clone(),
                local: address,
                fd: 0,
            })
            .unwrap();
        node.scheduler.attach(id, Socket(wire.clone()));
        node.sockets.push((id, wire.clone()));
        wire
    }

    fn connect(&mut self, at: usize) {
        let wire = self.accept(at);
        self.clients
            .push(Client::new(self.clients.len(), at, wire, self.scenario));
    }

    fn act(&mut self) {
        let open = (1..self.clients.len()).filter(|&at| self.clients[at].is_active());
        let open = Vec::from_iter(open);
        let cable = self.random.choice(0..self.cables.len());
        match (self.random.u16(..1000), self.random.choice(&open), cable) {
            (0..40, ..) if open.len() < 8 => {
                let lowest = usize::from(self.scenario.has_output_limit);
                let at = self.random.usize(lowest..3);
                self.connect(at);
            }
            (40..220, Some(&who), _) => self.clients[who].act(&mut self.random),
            (220..500, _, Some(cable)) => {
                let most = self.random.choice([3, 40, 500, usize::MAX]).unwrap();
                self.cables[cable].carry(self.random.usize(..2), self.random.usize(1..=most));
            }
            (500..502, _, Some(cable)) if self.scenario.has_faults => self.cables[cable].cut(),
            (502, _, Some(cable)) if self.scenario.has_faults => {
                self.cables[cable].is_frozen = true
            }
            (503..507, ..) => self.rearrange_upstream(),
            (510..540, ..) => self.tick(),
            (540..545, ..) => self.settle(),
            _ => {
                let at = self.random.usize(..3);
                self.turn(at);
            }
        }
    }

    fn rearrange_upstream(&mut self) {
        let server = &mut self.nodes[0].server;
        let random = &mut self.random;
        let event = match (self.scenario.shape, random.u8(..8)) {
            (Shape::Cluster, 0) => {
                upstream::remove_node(server, random);
                "removals"
            }
            (Shape::Cluster, _) => {
                upstream::migrate(server, random.choice(CHANNELS).unwrap(), random);
                "migrations"
            }
            (Shape::Sentinel | Shape::Replicated, 0..3) => {
                upstream::fail_over(server, random);
                "failovers"
            }
            _ => return,
        };
        self.excuses.shard = true;
        self.excuses.plain |= event != "migrations";
        self.tally.add(event, 1);
    }

    fn tick(&mut self) {
        self.now.update(|now| now + TICK);
        self.nodes
            .iter_mut()
            .for_each(|node| node.scheduler.cron(&mut node.server));
    }

    /// One turn of a node's loop, if it is awake. Returns whether it was.
    fn turn(&mut self, at: usize) -> bool {
        let Node {
            server,
            scheduler,
            sockets,
        } = &mut self.nodes[at];
        let mut is_awake = scheduler.has_work(server);
        for (id, wire) in &*sockets {
            let Some(ready) = wire.borrow_mut().take_event() else {
                continue;
            };
            scheduler.event(server, *id, ready);
            is_awake = true;
        }
        for cable in self.cables.iter().filter(|cable| cable.relay == at) {
            let Some(ready) = cable.ends[0].borrow_mut().take_event() else {
                continue;
            };
            scheduler.link_event(cable.id, ready);
            is_awake = true;
        }
        sockets.retain(|(_, wire)| !wire.borrow().closed);
        if !is_awake {
            return false;
        }
        scheduler.turn(server);
        server.clients.check_invariants();
        if at > 0 {
            let links = self
                .cables
                .iter()
                .filter(|it| it.relay == at)
                .count()
                .max(1);
            let most = self.scenario.queue_limit() * 3 / 2 + LONGEST_REQUEST;
            assert!(self.figure(at, "queue_bytes") < links * most);
            let is_folded = self.figure(at, "covering_patterns") > 0;
            self.tally.add("folded turns", is_folded.into());
            self.dial(at);
        }
        let published = self.nodes[0].server.pubsub.totals.published as usize;
        self.clients
            .iter_mut()
            .filter(|it| it.node == at)
            .for_each(|it| it.read(published));
        true
    }

    fn dial(&mut self, relay: usize) {
        while let Some((id, endpoint)) = self.nodes[relay].server.relay().to_connect.pop_front() {
            if self.scenario.has_faults && self.random.u8(..4) == 0 {
                self.nodes[relay].server.relay().fail(id, "refused");
                continue;
            }
            let ends = [self.wire(), self.accept(0)];
            if relay == 2 && self.scenario.has_output_limit {
                // So narrow that what the other relay's clients publish piles up behind it.
                *ends[1].borrow_mut() = Wire::new(self.random.u64(..), 200, false);
            }
            let Node {
                server, sockets, ..
            } = &mut self.nodes[0];
            let (link, _) = sockets.last().unwrap();
            Upstream::of(server)
                .hosts
                .insert(*link, endpoint.host.to_string());
            self.nodes[relay]
                .scheduler
                .attach_link(id, Socket(ends[0].clone()));
            self.cables.push(Cable {
                relay,
                id,
                ends,
                is_frozen: false,
            });
        }
    }

    fn field(&self, relay: usize, name: &str) -> String {
        let status = self.nodes[relay].server.as_relay().unwrap().status();
        let (_, value) = status
            .into_iter()
            .find(|(field, _)| *field == name)
            .unwrap();
        value
    }

    fn figure(&self, relay: usize, name: &str) -> usize {
        self.field(relay, name).parse().unwrap()
    }

    /// Runs until nothing moves, without letting time pass.
    fn settle(&mut self) {
        for _ in 0..100_000 {
            let turns = [0, 1, 2].map(|at| self.turn(at));
            let carried = self
                .cables
                .iter()
                .map(|it| it.carry(0, usize::MAX) | it.carry(1, usize::MAX));
            if !carried.fold(turns.contains(&true), |any, one| any | one) {
                Upstream::of(&mut self.nodes[0].server).redirecting.clear();
                return self
                    .cables
                    .retain(|cable| !cable.ends.iter().all(|end| end.borrow().closed));
            }
        }
        panic!("the servers never come to rest");
    }

    /// Ends the faults of the network, and gives the relays time to recover.
    fn heal(&mut self) {
        self.scenario.has_faults = false;
        self.cables
            .iter_mut()
            .for_each(|cable| cable.is_frozen = false);
        for _ in 0..HEALING / TICK {
            self.settle();
            self.tick();
        }
        self.settle();
    }

    fn run(mut self) -> Tally {
        (0..ACTIONS).for_each(|_| self.act());
        self.heal();
        self.check_relays();
        self.check_clients();
        for client in &self.clients {
            client.wire.borrow_mut().end(Ending::Reset);
        }
        // Covers are dropped at a tick.
        for _ in 0..3 {
            self.settle();
            self.tick();
        }
        self.settle();
        self.check_relays();
        self.tally
    }
}

/// Checking.
impl World {
    fn excuses_of(&self, node: usize) -> Excuses {
        match node {
            0 => Excuses::default(),
            2 if self.scenario.has_output_limit => Excuses {
                plain: true,
                shard: true,
            },
            _ => self.excuses,
        }
    }

    fn check_clients(&mut self) {
        let upstream = &self.nodes[0].server;
        let payloads = self.clients[0].payloads();
        assert_eq!(payloads.len() as u64, upstream.pubsub.totals.published);
        let truth = Truth::new(self.scenario, payloads);
        for client in &self.clients[1..] {
            truth.check(client, self.excuses_of(client.node), &mut self.tally);
        }
        for relay in RELAYS {
            let losses = self.figure(relay, "losses");
            assert!(
                losses == 0 || self.excuses_of(relay).shard,
                "{}",
                self.field(relay, "last_error")
            );
            self.tally.add("losses", losses as u64);
        }
        let overflows = upstream.clients.evictions.count(Reason::HardLimit);
        self.tally.add("losses to the output limit", overflows);
    }

    /// Each relay is at the right server, and holds upstream just what its clients need.
    fn check_relays(&mut self) {
        for relay in RELAYS {
            assert_eq!(self.field(relay, "state"), "up");
            let address = self.field(relay, "address");
            let (host, _) = address.split_once(':').unwrap();
            let upstream = Upstream::of(&mut self.nodes[0].server);
            assert!(upstream.is_fit_for_main_link(host), "it stays at {host}");
            assert_eq!(self.figure(relay, "subscriptions_pending"), 0);
            assert_eq!(self.figure(relay, "queue_publishes"), 0);
            for kind in Kind::ALL {
                self.check_subscriptions(relay, kind);
            }
        }
    }

    fn check_subscriptions(&self, relay: usize, kind: Kind) {
        let upstream = &self.nodes[0].server;
        let local = &self.nodes[relay].server;
        let links = upstream.clients.iter().map(|(_, client)| client);
        let links = links.filter(|it| it.name.ends_with(local.run_id.as_bytes()));
        let held = links.flat_map(|link| upstream.pubsub.names_of(link, kind));
        let mut held = Vec::from_iter(held.filter(|&name| name != SWITCH_MASTER));
        held.sort();
        let wanted = BTreeSet::from_iter(local.pubsub.topics(kind).iter().map(|it| it.key()));
        if kind != Kind::Pattern || self.figure(relay, "covering_patterns") == 0 {
            return assert_eq!(held, Vec::from_iter(wanted));
        }
        assert!(held.len() <= self.scenario.max_patterns);
        assert!(wanted.len() > self.scenario.max_patterns);
        for channel in CHANNELS {
            let matches = |pattern: &&&[u8]| string_match(pattern, channel.as_bytes());
            let least = usize::from(wanted.iter().any(|it| matches(&it)));
            let copies = held.iter().filter(matches).count();
            assert!(
                (least..=1).contains(&copies),
                "{copies} copies of {channel}"
            );
        }
    }
}

impl Cable {
    /// Moves up to `most` bytes away from one end, and after the last of them its closing.
    /// Returns whether anything happened.
    fn carry(&self, from: usize, most: usize) -> bool {
        let mut source = self.ends[from].borrow_mut();
        let mut sink = self.ends[1 - from].borrow_mut();
        let length = if self.is_frozen {
            0
        } else {
            most.min(source.written.len())
        };
        source.receive(length);
        let bytes = source.written.drain(..length);
        if sink.ending.is_none() {
            sink.send(bytes.as_slice());
        }
        drop(bytes);
        let has_closed = (source.closed || source.finished) && source.written.is_empty();
        let ends = has_closed && !self.is_frozen && sink.ending.is_none();
        if ends {
            sink.end(Ending::HalfClose);
        }
        length > 0 || ends
    }

    fn cut(&self) {
        self.ends
            .iter()
            .for_each(|end| end.borrow_mut().end(Ending::Reset));
    }
}

#[test]
fn relays_tell_their_clients_what_the_upstream_did() {
    let replay = setting("SIM_SEED");
    let mut tally = Tally::default();
    let count = setting("SIM_RUNS").unwrap_or(if replay.is_some() { 1 } else { QUICK_SEEDS });
    let rare = RARE_SEEDS.into_iter().filter(|_| replay.is_none());
    for seed in (replay.unwrap_or(0)..).take(count as usize).chain(rare) {
        let Ok(reached) = std::panic::catch_unwind(|| World::new(seed).run()) else {
            let scenario = Scenario::new(seed, &mut Rng::with_seed(seed));
            panic!(
                "{scenario:?}\nto replay this failure: SIM_SEED={seed} cargo test --lib sim::relay"
            );
        };
        reached
            .0
            .into_iter()
            .for_each(|(what, times)| tally.add(what, times));
    }
    println!("{:?}", tally.0);
    for aim in [
        "losses",
        "deliveries",
        "accepted",
        "refused",
        "down",
        "lost",
        "transactions",
        "cuts",
        "folded turns",
        "too long",
        "losses to the output limit",
        "failovers",
        "migrations",
        "removals",
    ] {
        assert!(
            replay.is_some() || tally.of(aim) > 0,
            "the runs have stopped reaching this: {aim}"
        );
    }
}
