//! Keeps the model in step with the server, and panics where they differ.
//!
//! The server is free to choose whom it serves next and for how long, so after each step the
//! referee asks how many requests each client has had run, and lets the model run the same.
//! All that follows from them is the model's own prediction. The few closings that the server may
//! time as it likes are in `follow_closing` and `observe_shutdown`.

use std::cell::RefCell;
use std::rc::Rc;

use super::commands::Unfinished;
use super::machine::{Ending, Wire};
use super::model::{Model, State, Who};
use crate::client::{Client, ClientId, Life, Reason, Wait};
use crate::output::BLOCK_BYTES;
use crate::server::Server;
use crate::time::{Nanos, SECOND};

/// How long a closed client's socket must wait for its last bytes to arrive.
const LINGER: Nanos = 10 * SECOND;

struct Connection {
    who: Who,
    id: ClientId,
    wire: Rc<RefCell<Wire>>,
    requests_run: u64,
    was_paused: bool,
    /// What had been read from it by the last step.
    bytes_read: usize,
    /// How much of its output has left the server.
    bytes_out: u64,
    finished_at: Option<Nanos>,
}

pub struct Referee {
    pub model: Model,
    /// Those whose client or socket the server still has.
    connections: Vec<Connection>,
    /// How much of the journal of catch-ups the model has been given.
    steps_seen: usize,
    /// The same for the looks at `maxmemory-clients` in transactions.
    looks_seen: usize,
}

fn state_of(client: Option<&Client>) -> State {
    match client.map(|client| client.life()) {
        Some(Life::Open) => State::Open,
        Some(Life::Draining) => State::Draining,
        _ => State::Closed,
    }
}

impl Referee {
    pub fn new(model: Model) -> Self {
        Self {
            model,
            connections: Vec::new(),
            steps_seen: 0,
            looks_seen: 0,
        }
    }

    pub fn add(&mut self, id: ClientId, wire: Rc<RefCell<Wire>>) -> Who {
        let who = self.model.clients.len();
        self.model.clients.push(Default::default());

        self.connections.push(Connection {
            who,
            id,
            wire,
            requests_run: 0,
            was_paused: false,
            bytes_read: 0,
            bytes_out: 0,
            finished_at: None,
        });
        who
    }

    pub fn is_empty(&self) -> bool {
        self.connections.is_empty()
    }

    /// Catches up with one step of the server.
    pub fn observe(&mut self, server: &Server) {
        self.pass_on_steps(server);
        let mut weights = self.pass_on_looks(server);
        let Self {
            model, connections, ..
        } = self;
        connections
            .iter_mut()
            .for_each(|it| it.follow_socket(model, server));
        connections
            .iter_mut()
            .for_each(|it| it.follow_requests(model, server));
        connections
            .iter_mut()
            .for_each(|it| it.follow_refusals(model, server));
        model.follow_all_catch_ups();
        model.follow_sweep(&server.pubsub.history);
        if !server.has_changes_to_announce() {
            model.announce_changes();
        }
        for connection in connections.iter() {
            Self::follow_closing(model, connection, server);
            let client = server.clients.get(connection.id);
            let expected = &model.clients[connection.who];
            let number = connection.who + 1;
            let step = expected.catch_up_steps.front();
            assert!(step.is_none(), "client {number} was not owed {step:?}");
            assert_eq!(
                state_of(client),
                expected.state,
                "the state of client {number}"
            );
            if let Some(client) = client.filter(|client| client.is_connected()) {
                assert_eq!(
                    client.backlog(),
                    expected.backlog.len(),
                    "client {number}'s backlog"
                );
            }
        }
        assert_eq!(
            server.pubsub.history.next_epoch(),
            model.views.next_epoch,
            "the epochs"
        );
        weights.push(Weight {
            charged: server.clients.iter().map(|(_, it)| it.memory()).sum(),
            total: server.clients.memory(),
        });
        check_memory(model, connections, &weights);
        connections.retain(|it| server.clients.get(it.id).is_some() || !it.wire.borrow().closed);
    }

    fn pass_on_steps(&mut self, server: &Server) {
        for step in &server.pubsub.history.journal.steps[self.steps_seen..] {
            let connection = self.connections.iter().find(|it| it.id == step.client);
            let client = &mut self.model.clients[connection.unwrap().who];
            client.catch_up_steps.push_back(step.clone());
            self.steps_seen += 1;
        }
    }

    /// Returns what the clients held at each look.
    fn pass_on_looks(&mut self, server: &Server) -> Vec<Weight> {
        let looks = &server.clients.quota.looks_in_exec[self.looks_seen..];
        self.looks_seen += looks.len();
        let mut weights = Vec::new();
        for look in looks {
            let connections = self.connections.iter();
            let closing = connections.filter(|it| look.closing.contains(&it.id));
            let closing = closing.map(|it| it.who).collect();
            self.model.looks_in_exec.push_back((look.at, closing));
            weights.push(Weight {
                charged: look.charged,
                total: look.total,
            });
        }
        weights
    }

    fn follow_closing(model: &mut Model, connection: &Connection, server: &Server) {
        let who = connection.who;
        let wire = connection.wire.borrow();
        let client = server.clients.get(connection.id);
        let expected = &model.clients[who];
        if state_of(client) == State::Closed && expected.state != State::Closed {
            let has_input = !expected.requests.is_empty() || expected.transaction.is_some();
            let evicted = server.clients.evictions.count(Reason::ClientsMemory);
            if evicted > model.tally.of("memory cuts") && (expected.blocked || has_input) {
                model.tally.add("memory cuts", 1);
                model.close(who);
            } else if connection.was_paused && wire.ending.is_some() {
                model.tally.add("left in a pause", 1);
                model.kill(who);
            }
        }
        if client.is_none_or(|client| client.life() == Life::Gone) {
            model.drop_subscriptions(who, [0; 3]);
        }
    }

    /// A shutdown closes the clients that are not subscribed once nobody is owed anything.
    pub fn observe_shutdown(&mut self, server: &Server) {
        if self
            .model
            .clients
            .iter()
            .all(|client| client.backlog.is_empty() && !client.is_catching_up())
        {
            for Connection { who, id, .. } in &self.connections {
                if state_of(server.clients.get(*id)) == State::Draining {
                    self.model.clients[*who].state = State::Draining;
                }
            }
        }
        self.observe(server);
    }

    /// Panics if anything is left undone, for when the server has no work and no event is due.
    pub fn check_nothing_is_stuck(&self) {
        for Connection { who, wire, .. } in &self.connections {
            let client = &self.model.clients[*who];
            let wire = wire.borrow();
            let number = who + 1;
            if client.state == State::Closed {
                assert!(
                    wire.closed || wire.finished,
                    "the socket of client {number} stays open"
                );
                continue;
            }
            let is_owed = !client.backlog.is_empty();
            assert!(
                !is_owed || wire.blocked,
                "the output of client {number} is stuck"
            );
            assert!(
                is_owed || !client.is_catching_up(),
                "the catch-up of client {number} is stuck"
            );
            assert!(
                is_owed || client.state == State::Open,
                "client {number} drains for ever"
            );

            let next = client
                .requests
                .front()
                .filter(|request| request.end <= wire.bytes_read);
            let words = next.and_then(|request| request.words.as_ref());
            let most_backlog = self.model.scenario.reply_backlog;
            let may_wait = most_backlog.is_some_and(|most| client.backlog.len() >= most)
                || (client.resume_at.is_some() && is_owed)
                || words.is_some_and(|it| !it.is_empty() && self.model.is_paused(*who, it));
            let has_input = match client.state {
                State::Open if may_wait => false,
                State::Open => next.is_some() || wire.ending.is_some() || !wire.arrived.is_empty(),
                _ => !wire.arrived.is_empty(),
            };
            let unread = wire.arrived.len();
            let name = words
                .and_then(|it| it.first())
                .map(|it| it.escape_ascii().to_string());
            assert!(
                !has_input,
                "the input of client {number} is stuck at {name:?}, with {unread} bytes unread"
            );
        }
    }

    /// Compares the counters behind INFO.
    pub fn check_counters(&self, server: &Server) {
        let tally = &self.model.tally;
        let totals = &server.pubsub.totals;
        let expected = ["messages", "deliveries", "unheard"].map(|what| tally.of(what));
        assert_eq!(
            [totals.published, totals.delivered, totals.unheard],
            expected,
            "the totals"
        );
        let history = &server.pubsub.history;
        assert_eq!(history.usage().messages, self.model.kept_messages());
        assert_eq!(history.usage().memory, self.model.kept_bytes());
        assert_eq!(
            history.totals.evicted,
            tally.of("evicted messages") + tally.of("messages too large to keep")
        );
        assert_eq!(history.totals.replayed, tally.of("replays"));
        let cuts =
            [Reason::HardLimit, Reason::SoftLimit].map(|it| server.clients.evictions.count(it));
        assert_eq!(
            cuts[0] + cuts[1],
            tally.of("hard cuts") + tally.of("soft cuts"),
            "the cuts"
        );
        for command in server.commands.ids() {
            if let name @ ("publish" | "spublish") = server.commands[command].name {
                assert_eq!(
                    server.stats.commands[command].calls,
                    tally.of(name),
                    "{name} calls"
                );
            }
        }
    }
}

impl Connection {
    fn follow_socket(&mut self, model: &mut Model, server: &Server) {
        let now = server.now();
        let who = self.who;
        let number = self.who + 1;
        let wire = &mut *self.wire.borrow_mut();
        if !wire.written.is_empty() {
            check_bytes(number, &wire.written, &model.clients[who].backlog);
            self.bytes_out += wire.written.len() as u64;
            model.written(who, std::mem::take(&mut wire.written).len());
        }
        // The output of one that has gone is dropped while its last requests run.
        let actual = server.clients.get(self.id);
        let dropped = actual.map_or(0, |it| it.traffic.bytes_out - self.bytes_out);
        if dropped > 0 {
            assert!(
                wire.ending == Some(Ending::Reset),
                "client {number} lost output"
            );
            self.bytes_out += dropped;
            model.written(who, dropped as usize);
        }
        let next = model.clients[who].requests.front();
        let has_come = next.is_some_and(|it| it.end <= wire.bytes_read);
        let has_unrun = has_come && model.clients[who].state == State::Open;
        let client = &mut model.clients[who];
        client.blocked = wire.blocked;
        client.has_leftovers = wire.blocked || (client.has_leftovers && !client.backlog.is_empty());
        if wire.finished && self.finished_at.is_none() {
            let is_due = client.state == State::Draining && client.backlog.is_empty();
            assert!(
                is_due,
                "client {number} was closed in good order, but too early"
            );
            self.finished_at = Some(now);
            model.close(who);
        }
        match (wire.ending_seen.take(), self.finished_at) {
            (Some(Ending::Reset), None) if state_of(actual) == State::Open => {
                model
                    .tally
                    .add("requests that outlived their client", u64::from(has_unrun));
            }
            (Some(Ending::Reset), None) => {
                assert!(!has_unrun, "client {number} lost a request");
                model.kill(who);
            }
            (Some(Ending::HalfClose), None) => {
                assert!(!has_unrun, "client {number} lost a request");
                model.close_after_reply(who);
            }
            // Any input would now be answered with a reset, which discards what is in flight.
            (_, Some(then)) if wire.closed && wire.in_flight > 0 && wire.ending.is_none() => {
                assert!(
                    now - then >= LINGER,
                    "client {number} may lose its last bytes"
                );
            }
            _ => {}
        }
    }

    fn follow_requests(&mut self, model: &mut Model, server: &Server) {
        let Some(client) = server.clients.get(self.id) else {
            return;
        };
        while self.requests_run < client.traffic.commands {
            self.run(model, None);
            self.requests_run += 1;
        }
    }

    /// Follows a request that did not run to its end: it is suspended, paused or malformed.
    fn follow_refusals(&mut self, model: &mut Model, server: &Server) {
        let Some(client) = server.clients.get(self.id) else {
            return;
        };
        let is_paused = client.phase.waits_for() == Some(Wait::Unpause);
        let was_paused = std::mem::replace(&mut self.was_paused, is_paused);
        let expected = &model.clients[self.who];
        if expected.state != State::Open {
            return;
        }
        let counts = client.subscriptions.each_ref().map(|list| list.len());
        let is_malformed = expected
            .requests
            .front()
            .is_some_and(|next| next.words.is_none());
        if let Some(next_argument) = client.phase.unfinished().map(|it| it.next_argument) {
            let has_moved =
                Some(next_argument) != expected.resume_at || counts != expected.counts();
            if has_moved && client.life() != Life::Gone {
                self.run(
                    model,
                    Some(Unfinished {
                        next_argument,
                        counts,
                    }),
                );
            }
        } else if is_paused && !was_paused {
            model.tally.add("pauses", 1);
            model.announce_changes();
            model.check_limits(self.who);
        } else if is_malformed && client.life() == Life::Draining {
            self.run(model, None);
        }
    }

    fn run(&self, model: &mut Model, unfinished: Option<Unfinished>) {
        let next = model.clients[self.who].requests.front();
        let has_come = next.is_some_and(|request| request.end <= self.wire.borrow().bytes_read);
        assert!(
            has_come,
            "client {} had a request run that it has not sent",
            self.who + 1
        );
        model.announce_changes();
        model.run_request(self.who, unfinished);
    }
}

/// Two figures for the memory of all clients. Each is at least the truth.
struct Weight {
    /// It counts shared bytes many times.
    charged: usize,
    /// It counts whole blocks.
    total: usize,
}

/// `maxmemory-clients` holds after every step, and between the commands of a transaction, give or
/// take one message's fan-out. Input, and the replies to it, are weighed at the end of the turn that
/// read it.
fn check_memory(model: &mut Model, connections: &mut [Connection], weights: &[Weight]) {
    let Some(limit) = model.scenario.clients_memory else {
        return;
    };
    for connection in connections {
        let bytes_read = connection.wire.borrow().bytes_read;
        model.read_in_turn +=
            bytes_read - std::mem::replace(&mut connection.bytes_read, bytes_read);
    }
    let allowed = limit
        + model.largest_fan_out
        + model.replayed_in_turn
        + 2 * (model.read_in_turn + BLOCK_BYTES);
    for &Weight { charged, total } in weights {
        let held = charged.min(total);
        assert!(
            held <= allowed,
            "clients hold {held} bytes ({charged} or {total}), the limit is {limit}"
        );
    }
}

fn check_bytes(number: usize, written: &[u8], owed: &std::collections::VecDeque<u8>) {
    let (front, back) = owed.as_slices();
    let (first, second) = written.split_at(front.len().min(written.len()));
    if front.starts_with(first) && back.starts_with(second) {
        return;
    }
    let owed = [front, back].concat();
    let at = written
        .iter()
        .zip(&owed)
        .take_while(|(a, b)| a == b)
        .count();
    let [written, owed] = [written, &owed]
        .map(|bytes| bytes[at.saturating_sub(60)..bytes.len().min(at + 100)].escape_ascii());
    panic!("client {number} was sent the wrong bytes\n sent: {written}\n owed: {owed}");
}
