//! Decides which connection is read, written or closed next.
//!
//! Events only set flags and queue a connection. The work is done in [`Scheduler::turn`], just
//! before the loop sleeps, and each kind of it gets one slice of the [budget](super::budget).
//! What is left waits for the next turn, after a poll that does not sleep, so a flood delays a
//! bystander by milliseconds. Only under `busy-poll-us` is a client also read without an event, by
//! [`Scheduler::read_ahead`].
//!
//! Invariant: a connection with something to do is in a queue, or an event will come for it.

mod conduits;
mod connection;
mod handshakes;
mod headway;
mod interval;
mod lines;
mod linger;
mod links;
mod pace;
mod read_ahead;
mod read_buffer;
mod reading;
mod slice;
#[cfg(test)]
mod tests;
mod writing;

use ae::Ready;
use log::warn;

use super::budget::{Round, start_slice};
use super::transport::Transport;
use crate::client::ClientId;
use crate::networking::Input;
use crate::relay::Relay;
use crate::relay::handlers::subscribes_in_vain;
use crate::server::Server;
use crate::time::{Nanos, SECOND};
use conduits::ConduitSockets;
use connection::{Connection, find};
use handshakes::Handshakes;
use interval::Delays;
use lines::{Line, Lines};
use linger::Lingering;
use links::LinkSockets;
use pace::Pace;

/// Outside a shutdown, the cron looks at a reader's headway once in this many runs.
const RUNS_PER_LOOK: usize = 5;

pub struct Scheduler<T> {
    /// By client slot.
    connections: Vec<Option<Connection<T>>>,
    input: Input,
    lines: Lines,
    /// Publishers that wait for the round to end.
    next_round: Vec<ClientId>,
    round: Round,
    delays: Delays,
    cron_runs: usize,
    /// Whose requests ran last, and whose before that.
    last_senders: [Option<ClientId>; 2],
    handshakes: Handshakes,
    lingering: Lingering<T>,
    links: LinkSockets<T>,
    conduits: ConduitSockets<T>,
    pace: Pace,
    /// Called after each step of a turn, so that the simulation can follow in the same order.
    #[cfg(test)]
    pub observer: Box<dyn FnMut(&Server)>,
}

impl<T> Default for Scheduler<T> {
    fn default() -> Self {
        Self {
            connections: Vec::new(),
            input: Input::default(),
            lines: Lines::default(),
            next_round: Vec::new(),
            round: Round::default(),
            delays: Delays::default(),
            cron_runs: 0,
            last_senders: [None; 2],
            handshakes: Handshakes::default(),
            lingering: Lingering::default(),
            links: LinkSockets::default(),
            conduits: ConduitSockets::default(),
            pace: Pace::default(),
            #[cfg(test)]
            observer: Box::new(|_| {}),
        }
    }
}

impl<T: Transport> Scheduler<T> {
    /// Takes charge of a new client's connection.
    pub fn attach(&mut self, id: ClientId, transport: T) {
        let slot = id.slot as usize;
        self.connections
            .resize_with(self.connections.len().max(slot + 1), || None);
        self.connections[slot] = Some(Connection::new(id, transport));
    }

    /// Takes note of an event. It may be for a client that is gone.
    pub fn event(&mut self, server: &mut Server, id: ClientId, ready: Ready) {
        let Some(connection) = find(&mut self.connections, id) else {
            return self.lingering.event(id, server.now(), self.input.space());
        };
        if ready.writable {
            server.clients.writable(id);
        }
        let hangs_up = ready.peer_closed && !connection.socket.peer_has_closed();
        connection.socket.event(ready);
        if hangs_up {
            self.lines.get(Line::HungUp).push_back(id);
        } else {
            self.enqueue(id, false);
        }
    }

    /// Takes note that the event which follows brings an urgent byte.
    pub fn urgent_data(&mut self, id: ClientId) {
        if let Some(connection) = find(&mut self.connections, id) {
            connection.socket.urgent_data();
        }
    }

    /// Does a turn's work.
    pub fn turn(&mut self, server: &mut Server) {
        server.stats.turns += 1;
        if Relay::find(server).is_some() {
            self.read_links(server);
            self.read_conduits(server);
        }
        self.read_lines(server);
        if server.has_work() {
            start_slice(server);
        }
        server.before_sleep();
        #[cfg(test)]
        (self.observer)(server);
        if Relay::find(server).is_some() {
            // They go on in the order of their waking, which the next events must not upset.
            self.enqueue_woken(server);
            self.write_links(server);
            self.write_conduits(server);
        }

        // A publisher that has its answer can send again while the next stretch is written.
        if self.round.is_interrupted() {
            self.write_replies(server);
        }
        if !self.round.gathers(server) {
            self.write_messages(server);
        }
        self.write_replies(server);
        server.clients.repack_if_wasteful();
        server.limit_clients_memory();
        self.close_connections(server);
    }

    /// Whether work is left, so that the loop must not sleep.
    pub fn has_work(&self, server: &Server) -> bool {
        let clients = &server.clients;
        let queues = [
            &clients.woken,
            &clients.pending_messages,
            &clients.pending_replies,
            &clients.to_close,
        ];
        !self.lines.is_empty()
            || !self.next_round.is_empty()
            || queues.iter().any(|queue| !queue.is_empty())
            || server.has_work()
            || self.conduits.have_work(server)
            || self.links_have_work(server)
    }

    /// Runs the server's cron, and closes connections whose time is up.
    pub fn cron(&mut self, server: &mut Server) {
        self.links_cron(server);
        start_slice(server);
        server.cron();
        self.cron_runs += 1;
        let patience = patience_in_shutdown(server);
        self.lingering
            .cron(server.now(), patience, self.input.space());
        for connection in self.connections.iter_mut().flatten() {
            let is_due =
                (self.cron_runs + connection.id.slot as usize).is_multiple_of(RUNS_PER_LOOK);
            if is_due || patience.is_some() {
                connection
                    .headway
                    .look(&connection.socket.transport, server.now());
            }
            close_if_overdue(server, connection, &mut self.handshakes, patience);
        }
    }

    /// Whether a shutdown has run its course.
    pub fn is_finished(&mut self, server: &mut Server) -> bool {
        server.advance_shutdown(self.lingering.is_empty())
    }
}

/// How long a shutdown waits for a reader that takes nothing, if one is under way and has a limit.
fn patience_in_shutdown(server: &Server) -> Option<Nanos> {
    let seconds = Nanos::from(server.config.shutdown_stall_timeout);
    (server.is_shutting_down() && seconds > 0).then_some(seconds * SECOND)
}

fn close_if_overdue(
    server: &mut Server,
    connection: &Connection<impl Transport>,
    handshakes: &mut Handshakes,
    patience: Option<Nanos>,
) {
    let id = connection.id;
    let now = server.now();
    if connection.socket.peer_has_closed()
        && Relay::find(server).is_some()
        && subscribes_in_vain(server, id)
    {
        server.close_after_reply(id);
    }
    let handshake_time = Nanos::from(server.config.tls_handshake_timeout) * SECOND;
    let client = &server.clients[id];
    let is_handshaking = connection.socket.transport.is_handshaking() && client.is_connected();
    if is_handshaking && now - client.created > handshake_time {
        handshakes.failed(server, id, "it took longer than tls-handshake-timeout");
    }
    let is_stalled = patience.is_some_and(|most| connection.headway.stalled_for(now) >= most);
    if is_stalled && !server.clients[id].output().is_empty() {
        warn!(
            "Giving up on {}: it has stopped reading",
            server.clients[id]
        );
        server.kill(id);
    }
}
