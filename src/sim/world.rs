//! One run: the event loop's part, and peers that act at random.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use fastrand::Rng;

use super::author::{Author, Role, encode};
use super::machine::{Ending, Socket, VirtualHost, Wire};
use super::model::{Bytes, Model, Request, Tally, Who};
use super::referee::Referee;
use super::scenario::{ERA, OutputLimit, Scenario, one_of};
use crate::client::{Address, ClientId, Kind, Peer, Wait};
use crate::commands::FAMILIES;
use crate::reactor::Scheduler;
use crate::server::Server;
use crate::time::{MILLISECOND, Nanos};

const ACTIONS: usize = 600;
/// A peer asks for no more while it has this much to send.
const MOST_UNSENT: usize = 20_000;
/// No honest piece of work takes this many turns.
const MOST_TURNS: usize = 200_000;
const TICK: Nanos = 100 * MILLISECOND;

/// The far end of a connection.
struct Remote {
    who: Who,
    id: ClientId,
    wire: Rc<RefCell<Wire>>,
    role: Role,
    unsent: Bytes,
    /// The length of all its requests so far.
    authored: usize,
    stalled: bool,
}

impl Remote {
    fn send(&mut self, most: usize) {
        let mut wire = self.wire.borrow_mut();
        if wire.ending.is_none() {
            wire.send(self.unsent.drain(..most.min(self.unsent.len())).as_slice());
        }
    }

    fn receive(&self, most: usize) {
        if !self.stalled {
            self.wire.borrow_mut().receive(most);
        }
    }
}

pub struct World {
    scenario: Scenario,
    random: Rng,
    now: Rc<Cell<Nanos>>,
    server: Server,
    scheduler: Scheduler<Socket>,
    referee: Rc<RefCell<Referee>>,
    remotes: Vec<Remote>,
    has_exited: bool,
    /// Whether to print what the peers do.
    traces: bool,
}

impl World {
    pub fn new(seed: u64, traces: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let scenario = Scenario::new(&mut random);
        let now = Rc::new(Cell::new(0));
        let looks_per_leap = scenario.looks_per_leap;
        let host = VirtualHost {
            now: now.clone(),
            random: random.fork().into(),
            looks_per_leap,
        };
        let key = random.u128(..).to_le_bytes();
        let server = Server::new(
            scenario.config(),
            FAMILIES,
            Box::new(host),
            &key,
            "sim".into(),
        );
        let server = server.unwrap();
        let mut model = Model::new(scenario.clone());
        model.views.next_epoch = server.pubsub.history.next_epoch();
        let referee = Rc::new(RefCell::new(Referee::new(model)));
        let mut scheduler = Scheduler::default();
        let observer = referee.clone();
        scheduler.observer = Box::new(move |server| observer.borrow_mut().observe(server));
        let remotes = Vec::new();
        let has_exited = false;
        Self {
            scenario,
            random,
            now,
            server,
            scheduler,
            referee,
            remotes,
            has_exited,
            traces,
        }
    }

    pub fn run(mut self) -> Tally {
        self.trace(|| format!("{:?}", self.scenario));
        for _ in 0..ACTIONS {
            self.act();
        }
        if let Some(limit) = self.scenario.clients_memory {
            (0..4).for_each(|_| self.aim_at_memory_limit(limit));
        }
        let is_clean = if self.random.bool() {
            self.shut_down()
        } else {
            self.part()
        };
        self.check_invariants();
        if is_clean {
            self.check_nothing_leaked();
        }
        self.referee.borrow().model.tally.clone()
    }

    fn trace(&self, line: impl FnOnce() -> String) {
        if self.traces {
            println!("turn {}: {}", self.server.stats.turns, line());
        }
    }
}

/// The peers.
impl World {
    fn act(&mut self) {
        self.remotes
            .retain(|it| !it.wire.borrow().closed || it.wire.borrow().has_event());
        let has_room = self.remotes.len() < self.scenario.most_clients;
        if self.remotes.is_empty() || (has_room && self.random.u8(..4) == 0) {
            return self.connect();
        }
        let at = self.random.usize(..self.remotes.len());
        let most = one_of(&mut self.random, &[8, 100, 5000, 1 << 20, 1 << 20]);
        let length = self.random.usize(1..=most);
        let remote = &mut self.remotes[at];
        match self.random.u8(..200) {
            0..60 => {
                self.write_requests(at, |author, role| author.go_on(role));
                self.remotes[at].send(length);
            }
            60..80 => remote.send(length),
            80..100 => remote.receive(length),
            100..115 => self
                .remotes
                .iter()
                .for_each(|remote| remote.receive(usize::MAX)),
            115..118 => remote.stalled = !remote.stalled,
            118..120 => self.end(at),
            120..123 => self.cron(TICK),
            123..126 => self.cron(ERA),
            126..136 => self.settle(),
            136..142 => self.aim_at_limit(at),
            _ => self.turn(),
        }
    }

    fn connect(&mut self) {
        let window = one_of(
            &mut self.random,
            &[150, 4000, 64_000, 64_000, usize::MAX, usize::MAX],
        );
        let wire = Wire::new(self.random.u64(..), window, self.random.u8(..4) == 0);
        let wire = Rc::new(RefCell::new(wire));
        let address = Address::Unix("sim".into());
        let id = self.server.accept(Peer {
            remote: address.clone(),
            local: address,
            fd: 0,
        });
        let id = id.unwrap();
        self.scheduler.attach(id, Socket(wire.clone()));
        let who = self.referee.borrow_mut().add(id, wire.clone());
        let roles = [
            Role::Subscriber,
            Role::Subscriber,
            Role::Publisher,
            Role::Both,
        ];
        let role = one_of(&mut self.random, &roles);
        let stalled = self.random.u8(..6) == 0;
        self.trace(|| format!("client {} connects: {role:?}, window {window}", who + 1));
        self.remotes.push(Remote {
            who,
            id,
            wire,
            role,
            unsent: Vec::new(),
            authored: 0,
            stalled,
        });
        let at = self.remotes.len() - 1;
        self.write_requests(at, |author, role| author.greet(role));
        self.remotes[at].send(usize::MAX);
    }

    fn write_requests(&mut self, at: usize, write: impl FnOnce(&mut Author, Role)) {
        if self.remotes[at].unsent.len() >= MOST_UNSENT {
            return;
        }
        let referee = self.referee.borrow();
        let mut author = Author {
            scenario: &self.scenario,
            random: &mut self.random,
            model: &referee.model,
            requests: vec![],
        };
        write(&mut author, self.remotes[at].role);
        let requests = author.requests;
        drop(referee);
        for words in requests {
            let bytes = encode(&words, &mut self.random);
            self.queue(at, &bytes, Some(words));
        }
    }

    /// Takes a subscriber's backlog to a limit or to one byte short of it, as chance seldom does.
    fn aim_at_limit(&mut self, at: usize) {
        let OutputLimit { hard, soft } = self.scenario.pubsub;
        let Some(limit) = one_of(&mut self.random, &[hard, soft, soft]).or(hard) else {
            return;
        };
        let is_free = |it: &Remote| it.role == Role::Publisher && it.unsent.is_empty();
        self.remotes[at].receive(self.random.usize(..4000));
        let Remote { who, role, .. } = self.remotes[at];
        self.settle();
        let by_itself = role == Role::Both && self.random.bool();
        let may_publish = |it: &Remote| {
            if by_itself {
                it.who == who
            } else {
                is_free(it)
            }
        };
        let Some(publisher) = self.remotes.iter().position(may_publish) else {
            return;
        };
        let referee = self.referee.clone();
        self.write_requests(publisher, |author, _| {
            author.fill_backlog(&referee.borrow().model.clients[who], limit);
            if by_itself {
                author.put_in_transaction(limit);
            }
        });
        self.remotes[publisher].send(usize::MAX);
    }

    /// Passes `maxmemory-clients` in the middle of a transaction, if enough is held already.
    fn aim_at_memory_limit(&mut self, limit: usize) {
        self.connect();
        let at = self.remotes.len() - 1;
        self.write_requests(at, |author, _| author.large_transaction(limit * 2 / 3));
        self.remotes[at].send(usize::MAX);
        self.settle();
    }

    fn queue(&mut self, at: usize, bytes: &[u8], words: Option<Vec<Bytes>>) {
        let number = self.remotes[at].who + 1;
        let start = &bytes[..bytes.len().min(120)];
        self.trace(|| format!("client {number} asks {}", start.escape_ascii()));
        let remote = &mut self.remotes[at];
        remote.unsent.extend_from_slice(bytes);
        remote.authored += bytes.len();
        let request = Request {
            words: words.map(Rc::from),
            end: remote.authored,
        };
        self.referee.borrow_mut().model.clients[remote.who]
            .requests
            .push_back(request);
    }

    /// Ends a connection from the peer's side, perhaps in the middle of a request.
    fn end(&mut self, at: usize) {
        let endings = [Ending::HalfClose, Ending::HalfClose, Ending::Reset];
        if self.random.u8(..4) == 0 {
            return self.queue(at, b"*3\r\n$7\r\nPUBLISH\r\n+a\r\n", None);
        }
        let ending = one_of(&mut self.random, &endings);
        let remote = &mut self.remotes[at];
        remote.send(self.random.usize(..=2 * remote.unsent.len()));
        let number = remote.who + 1;
        let wire = remote.wire.clone();
        if wire.borrow().ending != Some(Ending::Reset) {
            wire.borrow_mut().end(ending);
            self.trace(|| format!("client {number} ends: {ending:?}"));
        }
    }

    /// Lets every peer that reads get all that it is owed.
    fn read_everything(&mut self) {
        loop {
            self.settle();
            let can_read = |it: &Remote| !it.stalled && it.wire.borrow().in_flight > 0;
            if !self.remotes.iter().any(can_read) {
                return;
            }
            for remote in self.remotes.iter().filter(|remote| !remote.stalled) {
                remote.receive(usize::MAX);
                remote.wire.borrow_mut().widen();
            }
        }
    }

    /// Gives lingering sockets a few seconds, which is less than their timeout.
    fn wait_for_sockets(&mut self) {
        for _ in 0..40 {
            self.read_everything();
            self.cron(TICK);
        }
    }

    /// Everyone sends the rest, half-closes and reads to the end.
    fn part(&mut self) -> bool {
        for remote in &mut self.remotes {
            remote.stalled = false;
            remote.send(usize::MAX);
            let ending = remote.wire.borrow().ending;
            remote
                .wire
                .borrow_mut()
                .end(ending.unwrap_or(Ending::HalfClose));
        }
        self.wait_for_sockets();
        true
    }

    /// Returns whether the shutdown ended without giving up on a reader.
    fn shut_down(&mut self) -> bool {
        self.trace(|| "SIGTERM".into());
        self.server.read_clock();
        self.server.shut_down(false);
        self.referee.borrow_mut().model.shut_down();
        let all_read = self.random.u8(..4) != 0;
        self.remotes
            .iter_mut()
            .for_each(|remote| remote.stalled &= !all_read);
        for _ in 0..5 {
            for at in 0..self.remotes.len() {
                self.write_requests(at, |author, role| author.go_on(role));
                self.remotes[at].send(usize::MAX);
                self.remotes[at].receive(self.random.usize(..20_000));
            }
            self.turn();
        }
        self.wait_for_sockets();
        if self.has_exited {
            return true;
        }
        let is_unread = |remote: &Remote| remote.wire.borrow().in_flight > 0;
        assert!(
            self.remotes.iter().any(is_unread),
            "the shutdown waits for nobody"
        );
        for _ in 0..2 {
            self.cron(ERA);
            self.turn();
        }
        assert!(self.has_exited, "the shutdown has outlasted its timeout");
        false
    }
}

/// The event loop.
impl World {
    /// A poll, which may leave some events for the next, and the work before the next sleep.
    fn turn(&mut self) {
        if self.has_exited {
            return;
        }
        if let Some(due) = self.scheduler.next_delayed_write()
            && self.random.u8(..4) == 0
        {
            self.now.update(|now| now.max(due));
            self.referee
                .borrow_mut()
                .model
                .tally
                .add("delayed writes", 1);
        }
        self.random.shuffle(&mut self.remotes);
        for remote in self.remotes.iter().filter(|_| self.random.u8(..8) != 0) {
            let event = remote.wire.borrow_mut().take_event();
            event.inspect(|&ready| self.scheduler.event(&mut self.server, remote.id, ready));
        }
        self.referee.borrow_mut().observe(&self.server);
        if self.random.bool() {
            self.scheduler.read_ahead(&mut self.server);
        }
        self.scheduler.turn(&mut self.server);
        self.referee.borrow_mut().observe(&self.server);
        self.referee.borrow_mut().model.read_in_turn = 0;
        self.referee.borrow_mut().model.replayed_in_turn = 0;
        if self.server.is_shutting_down() {
            self.has_exited = self.scheduler.is_finished(&mut self.server);
            self.referee.borrow_mut().observe_shutdown(&self.server);
        }
        if self.is_idle() && !self.has_exited {
            self.referee.borrow().check_nothing_is_stuck();
        }
        // The check takes time by the square of a client's subscriptions.
        let topics = self.referee.borrow().model.topics.len();
        if self.random.usize(..=topics * topics / 200) == 0 {
            self.check_invariants();
        }
    }

    fn is_idle(&self) -> bool {
        let has_event = self
            .remotes
            .iter()
            .any(|remote| remote.wire.borrow().has_event());
        let has_timer = self.scheduler.next_delayed_write().is_some() || self.is_throttling();
        self.has_exited || !(has_event || has_timer || self.scheduler.has_work(&self.server))
    }

    /// Whether a large request waits its turn, which only the cron may give it.
    fn is_throttling(&self) -> bool {
        let mut clients = self.server.clients.iter();
        clients.any(|(_, client)| client.phase.waits_for() == Some(Wait::Memory))
    }

    fn settle(&mut self) {
        let is_idle = |_| {
            self.turn();
            if self.is_throttling() && !self.scheduler.has_work(&self.server) {
                self.cron(MILLISECOND);
            }
            self.is_idle()
        };
        assert!(
            (0..MOST_TURNS).any(is_idle),
            "the server never runs out of work"
        );
    }

    fn cron(&mut self, after: Nanos) {
        if self.has_exited {
            return;
        }
        self.trace(|| format!("cron after {after} ns"));
        self.now.update(|now| now + after);
        self.scheduler.cron(&mut self.server);
        self.referee.borrow_mut().model.cron(after == ERA);
        self.referee.borrow_mut().observe(&self.server);
    }

    fn check_invariants(&self) {
        self.server.pubsub.check_invariants(&self.server.clients);
        self.server.clients.check_invariants();
        self.referee.borrow().check_counters(&self.server);
    }

    fn check_nothing_leaked(&self) {
        let Server {
            clients, pubsub, ..
        } = &self.server;
        assert!(
            self.remotes.iter().all(|it| it.wire.borrow().closed),
            "a socket has leaked"
        );
        // A shutdown does not wait for a giant's subscriptions to be dropped.
        if !(self.has_exited && self.scenario.giants) {
            assert!(self.referee.borrow().is_empty(), "a client has leaked");
            assert_eq!(
                Kind::ALL.map(|kind| pubsub.topics(kind).len()),
                [0; 3],
                "topics leaked"
            );
        }
        assert_eq!(
            (clients.len(), clients.memory()),
            (0, 0),
            "clients or buffers have leaked"
        );
    }
}
