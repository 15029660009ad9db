//! A seeded simulation of the relay: one upstream and two relays, over links that lag, split
//! their bytes anywhere, break, fall silent and refuse to connect.
//!
//! A witness at the upstream hears every message, which gives the true order. At the end, all that
//! each client was told is held against that. `SIM_SEED=n cargo test --lib sim::relay` replays a run,
//! and `SIM_RUNS` says how many seeds to try.

mod client;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use fastrand::Rng;

use super::machine::{Ending, Socket, VirtualHost, Wire};
use super::model::Tally;
use super::setting;
use crate::client::{Address, ClientId, Kind, Peer};
use crate::commands::FAMILIES;
use crate::config::from_bytes;
use crate::reactor::Scheduler;
use crate::relay::LinkId;
use crate::server::Server;
use crate::time::{MILLISECOND, Nanos};
use client::Client;

const QUICK_SEEDS: u64 = 30;
const ACTIONS: usize = 1500;
const TICK: Nanos = 100 * MILLISECOND;
const QUEUE_LIMIT: usize = 1024;
/// No transaction of a client is longer, and one may go past the limit.
const LONGEST_REQUEST: usize = 2500;
/// The relays' user may not have the channel `shut`.
const UPSTREAM: &str = "user relay on >pw +@all &a* &b &*b &?";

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
    has_faults: bool,
    keeps: bool,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let now = Rc::new(Cell::new(0));
        let has_faults = random.u8(..3) > 0;
        let keeps = random.u8(..3) == 0;
        let loss = if keeps { "keep" } else { "disconnect" };
        let timeout = if has_faults { 1 } else { 1000 };
        let relay = format!(
            "upstream redis://relay:pw@upstream\nupstream-loss {loss}\nupstream-timeout {timeout}\n\
             upstream-queue-limit {QUEUE_LIMIT}"
        );
        let nodes = [UPSTREAM, &relay, &relay].map(|settings| {
            let looks_per_leap = random.choice([2, 20, 1000]).unwrap();
            let host = VirtualHost {
                now: now.clone(),
                random: random.fork().into(),
                looks_per_leap,
            };
            let config = from_bytes(settings.as_bytes()).unwrap();
            let key = random.u128(..);
            let mut server = Server::new(
                config,
                FAMILIES,
                Box::new(host),
                &key.to_le_bytes(),
                key.to_string(),
            )
            .unwrap();
            crate::relay::install(&mut server, &key.to_le_bytes());
            Node {
                server,
                scheduler: Scheduler::default(),
                sockets: Vec::new(),
            }
        });
        let nodes = nodes.into();
        let cables = Vec::new();
        let clients = Vec::new();
        let mut world = Self {
            random,
            now,
            nodes,
            cables,
            clients,
            has_faults,
            keeps,
        };
        world.connect(0);
        world.clients[0].listen_to_all();
        world.settle();
        world
    }

    fn wire(&mut self) -> Shared {
        let window = self.random.choice([100, 4000, usize::MAX]).unwrap();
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
        self.clients.push(Client::new(self.clients.len(), at, wire));
    }

    fn act(&mut self) {
        let open = (1..self.clients.len()).filter(|&at| self.clients[at].is_active());
        let open = Vec::from_iter(open);
        let cable = self.random.choice(0..self.cables.len());
        match (self.random.u16(..1000), self.random.choice(&open), cable) {
            (0..40, ..) if open.len() < 8 => {
                let at = self.random.usize(..3);
                self.connect(at);
            }
            (40..220, Some(&who), _) => self.clients[who].act(&mut self.random),
            (220..500, _, Some(cable)) => {
                let most = self.random.choice([3, 40, 500, usize::MAX]).unwrap();
                self.cables[cable].carry(self.random.usize(..2), self.random.usize(1..=most));
            }
            (500..502, _, Some(cable)) if self.has_faults => self.cables[cable].cut(),
            (502, _, Some(cable)) if self.has_faults => self.cables[cable].is_frozen = true,
            (510..540, ..) => self.tick(),
            (540..545, ..) => self.settle(),
            _ => {
                let at = self.random.usize(..3);
                self.turn(at);
            }
        }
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
            assert!(self.figure(at, "queue_bytes") < QUEUE_LIMIT * 3 / 2 + LONGEST_REQUEST);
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
        while let Some((id, _)) = self.nodes[relay].server.relay().to_connect.pop_front() {
            if self.has_faults && self.random.u8(..4) == 0 {
                self.nodes[relay].server.relay().fail(id, "refused");
                continue;
            }
            let ends = [self.wire(), self.accept(0)];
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

    fn figure(&self, relay: usize, name: &str) -> usize {
        let status = self.nodes[relay].server.as_relay().unwrap().status();
        status
            .iter()
            .find(|(field, _)| *field == name)
            .unwrap()
            .1
            .parse()
            .unwrap()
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
                return self
                    .cables
                    .retain(|cable| !cable.ends.iter().all(|end| end.borrow().closed));
            }
        }
        panic!("the servers never come to rest");
    }

    /// Mends the network, and waits longer than any delay before a new attempt.
    fn heal(&mut self) {
        self.has_faults = false;
        self.cables
            .iter_mut()
            .for_each(|cable| cable.is_frozen = false);
        for _ in 0..40 {
            self.settle();
            self.tick();
        }
        self.settle();
    }

    fn run(mut self, tally: &mut Tally) {
        let had_faults = self.has_faults;
        (0..ACTIONS).for_each(|_| self.act());
        self.heal();
        self.check_subscriptions();
        let losses = self.figure(1, "losses") + self.figure(2, "losses");
        assert!(had_faults || losses == 0);
        tally.add("losses", losses as u64);

        let truth = self.clients[0].payloads();
        assert_eq!(
            truth.len() as u64,
            self.nodes[0].server.pubsub.totals.published
        );
        for client in &self.clients[1..] {
            client.check(&truth, losses > 0 && client.node > 0, self.keeps, tally);
        }
        self.clients
            .iter()
            .for_each(|client| client.wire.borrow_mut().end(Ending::Reset));
        self.settle();
        self.check_subscriptions();
        assert!(
            Kind::ALL
                .iter()
                .all(|&kind| self.nodes[0].server.pubsub.topics(kind).len() == 0)
        );
    }

    /// Each relay holds upstream just what its clients hold.
    fn check_subscriptions(&mut self) {
        for relay in [1, 2] {
            let upstream = &self.nodes[0].server;
            let local = &self.nodes[relay].server;
            let mut links = upstream.clients.iter().map(|(_, client)| client);
            let link = links
                .find(|it| it.name.ends_with(local.run_id.as_bytes()))
                .unwrap();
            for kind in Kind::ALL {
                let wanted =
                    BTreeSet::from_iter(local.pubsub.topics(kind).iter().map(|it| it.key()));
                assert_eq!(wanted, upstream.pubsub.names_of(link, kind).collect());
            }
            assert_eq!(self.figure(relay, "subscriptions_pending"), 0);
            assert_eq!(self.figure(relay, "queue_publishes"), 0);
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
    for seed in (replay.unwrap_or(0)..).take(count as usize) {
        let run = std::panic::AssertUnwindSafe(|| World::new(seed).run(&mut tally));
        let outcome = std::panic::catch_unwind(run);
        assert!(
            outcome.is_ok(),
            "to replay this failure: SIM_SEED={seed} cargo test --lib sim::relay"
        );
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
    ] {
        assert!(
            replay.is_some() || tally.of(aim) > 0,
            "the runs have stopped reaching this: {aim}"
        );
    }
}
