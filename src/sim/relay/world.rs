//! One run: the relays' event loops, their clients, and a network that does as it likes.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;

use super::author::{Author, Persona, QUESTIONS};
use super::cable::{Cable, Doom};
use super::client::{Client, Place, Stamp};
use super::fault::{Fault, Findings, Harm};
use super::node::Node;
use super::scenario::{CHANNELS, Faults, Scenario};
use super::tls::Identity;
use crate::resp::reply;
use crate::sim::machine::{Ending, Shared, Wire};
use crate::sim::model::Tally;
use crate::sim::redis::{Redis, Shape};
use crate::time::{MILLISECOND, Nanos};

pub const RELAYS: usize = 2;
const MOST_CLIENTS: usize = 8;
/// A client asks for no more while it waits for so many replies.
const MOST_UNANSWERED: usize = 40;
const TICK: Nanos = 100 * MILLISECOND;
/// Within this time a relay has left a server that is the wrong one.
const HEALING: Nanos = 10_000 * MILLISECOND;
/// No honest piece of work takes this many turns.
const MOST_TURNS: usize = 100_000;

pub struct World {
    pub scenario: Scenario,
    pub random: Rng,
    pub upstream: Redis,
    pub relays: Vec<Node>,
    pub cables: Vec<Cable>,
    pub clients: Vec<Client>,
    /// By client.
    pub personas: Vec<Persona>,
    /// By relay.
    pub harms: [Harm; RELAYS],
    pub findings: Findings,
    /// What the run has reached.
    pub tally: Tally,
    /// What may still go wrong.
    faults: Faults,
    identity: Option<Identity>,
    /// Those of every relay.
    settings: String,
    now: Rc<Cell<Nanos>>,
    stamps: usize,
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self::with(seed, Scenario::new)
    }

    pub fn with(seed: u64, scenario: fn(u64, &mut Rng) -> Scenario) -> Self {
        let mut random = Rng::with_seed(seed);
        let now = Rc::new(Cell::new(0));
        let scenario = scenario(seed, &mut random);
        let identity = scenario.tls.then(|| Identity::generate().unwrap());
        let mut settings = scenario.relay_settings();
        settings.extend(identity.as_ref().map(Identity::relay_settings));
        let relays = (0..RELAYS).map(|_| Node::new(&settings, &now, &mut random));
        // With a short timeout, lag is enough to lose a link.
        let harm = Harm {
            links: scenario.faults == Faults::All,
            ..Harm::default()
        };
        Self {
            scenario,
            relays: relays.collect(),
            random,
            upstream: scenario.upstream(),
            cables: Vec::new(),
            clients: Vec::new(),
            personas: Vec::new(),
            harms: [harm; RELAYS],
            findings: Findings::default(),
            tally: Tally::default(),
            faults: scenario.faults,
            identity,
            settings,
            now,
            stamps: 0,
        }
    }

    /// Does one thing at random.
    pub fn act(&mut self) {
        let active = self.clients.iter().filter(|client| client.is_active());
        let active = Vec::from_iter(active.map(|client| client.number));
        let who = self.random.choice(&active).copied();
        let cable = self.random.choice(0..self.cables.len());
        let relay = self.random.usize(..RELAYS);
        match (self.random.u16(..1000), who, cable) {
            (0..40, ..) if active.len() < MOST_CLIENTS && !self.relays[relay].is_stopping() => {
                // The output limit would cut a direct subscriber, which is no fault.
                let is_direct = self.random.u8(..4) == 0 && !self.scenario.has_output_limit;
                let persona = Persona::new(&self.scenario, &mut self.random);
                let who = self.connect((!is_direct).then_some(relay), persona);
                self.author(who).greet();
            }
            (40..170, Some(who), _) if self.clients[who].unanswered().len() < MOST_UNANSWERED => {
                self.author(who).go_on();
            }
            (170..175, Some(who), _) => self.clients[who].is_stalled ^= true,
            (175..600, _, Some(cable)) if !self.cables[cable].lags => self.carry_some(cable),
            (600..606, _, Some(cable)) => self.cables[cable].lags = true,
            (606..610, _, Some(cable)) => self.damage(cable),
            (610..614, ..) => self.rearrange_upstream(),
            (614..644, ..) => self.tick(),
            (644..648, ..) => self.settle(),
            (648..700, ..) => self.hurry(relay),
            (700..706, ..) if self.scenario.has_output_limit => self.rush(0),
            (700..703, ..) => self.rush(relay),
            (706..760, ..) => _ = self.serve_direct_clients(),
            (760..765, ..) if self.scenario.has_pauses => self.toggle_pause(),
            (765..775, ..) if self.upstream.pause.is_some() => self.unpause(),
            (775, ..) if self.scenario.has_pauses => self.pause_for_long(),
            (776..779, ..) if self.scenario.has_shutdowns => self.shut_down(relay),
            _ => _ = self.turn(relay),
        }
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

    pub fn stamp(&mut self) -> Stamp {
        self.stamps += 1;
        Stamp {
            time: self.stamps,
            steps: self.upstream.steps.len(),
            clock: self.now.get(),
        }
    }
}

/// The clients.
impl World {
    /// Connects a client to a relay, or else to the upstream. Returns its number.
    pub fn connect(&mut self, relay: Option<usize>, persona: Persona) -> usize {
        let wire = self.wire();
        let place = match relay {
            Some(relay) => {
                self.relays[relay].accept(&wire);
                Place::Relay(relay)
            }
            None => Place::Upstream(self.upstream.accept("")),
        };
        let number = self.clients.len();
        self.clients.push(Client::new(number, place, wire));
        self.personas.push(persona);
        number
    }

    pub fn author(&mut self, who: usize) -> Author<'_> {
        Author {
            now: self.stamp(),
            scenario: &self.scenario,
            random: &mut self.random,
            client: &mut self.clients[who],
            persona: self.personas[who],
            is_queuing: false,
        }
    }

    /// All of a relay's clients ask at once, while one of its two roads lags.
    fn rush(&mut self, relay: usize) {
        let is_here = |it: &&Client| it.is_active() && it.place == Place::Relay(relay);
        let crowd = Vec::from_iter(self.clients.iter().filter(is_here).map(|it| it.number));
        if let Some(&listener) = self.random.choice(&crowd) {
            self.author(listener).say("SUBSCRIBE a ab b");
        }
        self.settle();
        let links_lag = self.random.bool();
        for cable in self.cables.iter_mut().filter(|it| it.relay == relay) {
            cable.lags = cable.is_link == links_lag;
        }
        crowd.into_iter().for_each(|who| self.author(who).rush());
        (0..4).for_each(|_| self.hurry(relay));
    }

    fn let_clients_read(&mut self) -> bool {
        let stamp = self.stamp();
        let clients = self.clients.iter_mut();
        clients.fold(false, |any, client| any | client.read(stamp))
    }

    /// Returns whether anything happened.
    fn serve_direct_clients(&mut self) -> bool {
        let mut has_moved = false;
        for client in &self.clients {
            let wire = &mut *client.wire.borrow_mut();
            let (Place::Upstream(id), false) = (client.place, wire.closed) else {
                continue;
            };
            if !wire.arrived.is_empty() {
                wire.bytes_read += wire.arrived.len();
                let bytes = Vec::from(std::mem::take(&mut wire.arrived));
                self.upstream.receive(id, &bytes);
                has_moved = true;
            }
            if wire.ending.is_some() {
                self.upstream.hang_up(id);
            }
            let connection = &mut self.upstream.connections[id];
            for value in connection.output.drain(..) {
                wire.written.extend(value);
            }
            wire.closed = connection.is_closing;
        }
        self.let_clients_read() | has_moved
    }

    /// The fields of a relay's `INFO upstream`, as a new client gets them.
    pub fn info(&mut self, relay: usize) -> BTreeMap<String, String> {
        let wire = Shared::new(Wire::new(0, usize::MAX, false).into());
        self.relays[relay].accept(&wire);
        wire.borrow_mut().send(b"INFO upstream\r\n");
        while reply::parse(&wire.borrow().written).is_err() {
            assert!(self.turn(relay), "INFO is not answered");
        }
        let mut wire = wire.borrow_mut();
        wire.end(Ending::Reset);
        let text = String::from_utf8_lossy(&wire.written);
        let field = |line: &str| {
            let (name, value) = line.strip_prefix("upstream_")?.split_once(':')?;
            Some((name.into(), value.into()))
        };
        text.lines().filter_map(field).collect()
    }
}

/// The network and the upstream.
impl World {
    fn carry_some(&mut self, cable: usize) {
        let most = self.random.choice([8, 80, 800, 1 << 20, 1 << 20]).unwrap();
        let most = self.random.usize(1..=most);
        let cable = &mut self.cables[cable];
        match self.random.bool() {
            true => cable.carry_up(&mut self.upstream, most),
            false => cable.carry_down(&mut self.upstream, most),
        };
        self.follow_overflows();
    }

    fn may_damage(&self, is_link: bool) -> bool {
        self.faults == Faults::All || (self.faults == Faults::Conduits && !is_link)
    }

    fn damage(&mut self, cable: usize) {
        if !self.may_damage(self.cables[cable].is_link) {
            return;
        }
        let cable = &mut self.cables[cable];
        if self.faults == Faults::All && self.random.u8(..3) == 0 {
            cable.is_frozen = true;
        } else {
            cable.cut(&mut self.upstream);
            self.harms[cable.relay].conduits += usize::from(!cable.is_link);
        }
    }

    fn dial(&mut self, relay: usize) {
        while let Some(wish) = self.relays[relay].next_wish() {
            let is_link = wish.is_link();
            let is_damaged = self.may_damage(is_link) && self.random.u8(..3) == 0;
            self.harms[relay].conduits += usize::from(is_damaged && !is_link);
            if is_damaged && self.random.u8(..if is_link { 2 } else { 6 }) == 0 {
                self.relays[relay].refuse(wish);
                continue;
            }
            let connection = self.upstream.accept(&wish.host);
            let mut cable = Cable::sound(relay, is_link, self.wire(), connection);
            cable.session = self.identity.as_ref().map(Identity::accept);
            cable.doom = is_damaged.then(|| Doom::new(&mut self.random));
            self.tally.add("conduits", (!is_link).into());
            self.tally.add("TLS sessions", self.scenario.tls.into());
            self.relays[relay].grant(wish, &cable.wire);
            self.cables.push(cable);
        }
    }

    pub fn follow_overflows(&mut self) {
        for id in std::mem::take(&mut self.upstream.overflows) {
            let cable = self.cables.iter().find(|it| it.connection == id).unwrap();
            // What a link that was given up has published may still come down its successor.
            if cable.relay == 0 && !self.harms[0].links {
                let evidence = format!("at step {}", self.upstream.steps.len());
                self.findings.add(Fault::LinkOverflow, evidence);
            }
            self.harms[cable.relay].links = true;
            self.tally.add("losses to the output limit", 1);
        }
    }

    /// Has a slot leave its node and return in the middle of a pipeline, as chance seldom does.
    fn lend_slot(&mut self, channel: &str, borrower: &'static str) {
        self.settle();
        if self.relays[0].is_stopping() {
            return;
        }
        let publisher = self.connect(Some(0), Persona::PLAIN);
        self.author(publisher).greet();
        for _ in 0..4 {
            self.author(publisher).say(&format!("SPUBLISH {channel} #"));
        }
        (0..4).for_each(|_| _ = self.turn(0));
        let owner = self.upstream.migrate(channel, borrower);
        for cable in &mut self.cables {
            let half = cable.wire.borrow().written.len() / 2;
            cable.carry_up(&mut self.upstream, half);
        }
        self.upstream.migrate(channel, owner);
    }

    fn rearrange_upstream(&mut self) {
        let random = &mut self.random;
        let event = match (self.scenario.shape, random.u8(..8)) {
            (Shape::Cluster, 0) => {
                self.upstream.remove_node(random);
                "removals"
            }
            (Shape::Cluster, dice) => {
                let channel = random.choice(CHANNELS).unwrap();
                let owner = self.upstream.some_member(random);
                if dice < 3 {
                    self.lend_slot(channel, owner);
                } else {
                    self.upstream.migrate(channel, owner);
                }
                "migrations"
            }
            (Shape::Sentinel | Shape::Replicated, 0..3) => {
                self.upstream.fail_over(random);
                "failovers"
            }
            _ => return,
        };
        for harm in &mut self.harms {
            harm.slots = true;
            harm.links |= event != "migrations";
        }
        self.tally.add(event, 1);
        self.follow_overflows();
    }
}

/// Time, and the event loops.
impl World {
    pub fn tick(&mut self) {
        self.now.update(|now| now + TICK);
        self.relays.iter_mut().for_each(Node::cron);
    }

    /// One turn of a relay's loop, if it is awake. Returns whether it was.
    fn turn(&mut self, relay: usize) -> bool {
        let mut is_awake = self.relays[relay].turn();
        if self.relays[relay].has_stopped() {
            self.relays[relay] = Node::new(&self.settings, &self.now, &mut self.random);
            self.relays[relay].cron();
            is_awake = true;
        }
        is_awake |= self.relays[relay].is_stopping() && self.relays[relay].has_work();
        self.dial(relay);
        self.let_clients_read() | is_awake
    }

    /// One round trip on all of a relay's connections but those that lag.
    fn hurry(&mut self, relay: usize) {
        self.turn(relay);
        self.carry_all(|cable| cable.relay == relay && !cable.lags, true);
        self.turn(relay);
    }

    fn carry_all(&mut self, is_chosen: impl Fn(&Cable) -> bool, comes_down: bool) -> bool {
        let mut has_moved = false;
        self.random.shuffle(&mut self.cables);
        for cable in self.cables.iter_mut().filter(|cable| is_chosen(cable)) {
            has_moved |= cable.carry_up(&mut self.upstream, usize::MAX);
            has_moved |= comes_down && cable.carry_down(&mut self.upstream, usize::MAX);
        }
        self.follow_overflows();
        has_moved
    }

    /// Runs until nothing moves, without letting time pass.
    pub fn settle(&mut self) {
        self.cables.iter_mut().for_each(|cable| cable.lags = false);
        self.run_until_still(true);
        self.cables.retain(|cable| !cable.is_gone(&self.upstream));
    }

    /// Unless bytes may come down, the relays are left with all that they cannot send yet.
    pub fn run_until_still(&mut self, comes_down: bool) {
        for _ in 0..MOST_TURNS {
            let turns = (0..RELAYS).fold(false, |any, relay| any | self.turn(relay));
            if !(turns | self.serve_direct_clients() | self.carry_all(|_| true, comes_down)) {
                return;
            }
        }
        panic!("the relays never come to rest");
    }

    /// Ends the faults, gives the relays time to recover, and gives every waiting pop its item.
    pub fn heal(&mut self) {
        self.faults = Faults::None;
        self.unpause();
        for cable in &mut self.cables {
            cable.is_frozen = false;
            cable.doom = None;
        }
        for client in &mut self.clients {
            client.is_stalled = false;
        }
        let helper = self.connect(None, Persona::PLAIN);
        for _ in 0..HEALING / TICK {
            self.tick();
            self.settle();
            while let Some((db, list)) = self.upstream.awaited_list() {
                let list = String::from_utf8(list).unwrap();
                self.author(helper).say(&format!("SELECT {db}"));
                self.author(helper).say(&format!("RPUSH {list} #"));
                self.settle();
            }
        }
        assert!(
            !self.relays.iter().any(Node::is_stopping),
            "a shutdown never ends"
        );
    }
}

/// The start and the end of a run.
impl World {
    /// Lets the relays link, and find each other.
    pub fn start(&mut self) {
        self.let_time_pass(5);
    }

    pub fn let_time_pass(&mut self, ticks: usize) {
        for _ in 0..ticks {
            self.settle();
            self.tick();
        }
        self.settle();
    }

    pub fn reset_clients(&mut self) {
        for client in &self.clients {
            client.wire.borrow_mut().end(Ending::Reset);
        }
    }

    /// Has a client of each relay ask for all counts. Returns when that began.
    pub fn take_census(&mut self) -> Stamp {
        let start = self.stamp();
        for relay in 0..RELAYS {
            let who = self.connect(Some(relay), Persona::PLAIN);
            self.author(who).greet();
            for verb in QUESTIONS {
                self.author(who).ask_about_channels(verb);
            }
        }
        self.let_time_pass(15);
        start
    }
}
