//! Decides which connection is read, written or closed next.
//!
//! Events only set flags and queue a connection. The work is done in [`Scheduler::turn`], just
//! before the loop sleeps, and each kind of it gets one slice of the [budget](super::budget).
//! What is left waits for the
//! next turn, after a poll that does not sleep, so a flood delays a bystander by milliseconds.
//! Only under `busy-poll-us` is a client also read without an event, by [`Scheduler::read_ahead`].
//!
//! Invariant: a connection with something to do is in a queue, or an event will come for it.

mod handshakes;
mod linger;
mod read_ahead;
mod transport;
mod uplinks;

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};

use ae::Ready;
use log::{debug, trace};

use super::budget::{Round, start_slice};
use crate::client::{ClientId, Flush, Life, Wait};
use crate::networking::{Input, process_input};
use crate::output::{Blocks, Output};
use crate::server::Server;
use crate::time::SECOND;
use crate::work::Work;
use handshakes::Handshakes;
use linger::Lingering;
pub use transport::Transport;
use uplinks::Uplinks;

/// The most slices in one write: Linux's `IOV_MAX`.
const MOST_SLICES: usize = 1024;
/// A client is not written to again in the same round once it has taken this much.
const BYTES_PER_VISIT: usize = 4 << 20;

struct Connection<T> {
    transport: T,
    id: ClientId,
    /// A read may give something. Events are edge-triggered, so this has to be remembered.
    readable: bool,
    /// The end of the input is waiting, perhaps behind data, and raises no further event.
    peer_closed: bool,
    /// Its query has requests that were put off.
    interrupted: bool,
    /// It is in `ready` or `next_round`.
    queued: bool,
    /// Its last batch published.
    publishing: bool,
    /// Its socket has been full.
    was_slow: bool,
}

pub struct Scheduler<T> {
    /// By client slot.
    connections: Vec<Option<Connection<T>>>,
    input: Input,
    /// Connections with input to read or run.
    ready: VecDeque<ClientId>,
    /// Connections whose peer has closed. Thousands may come at once, so they queue apart.
    hung_up: VecDeque<ClientId>,
    /// Publishers that wait for the round to end.
    next_round: Vec<ClientId>,
    round: Round,
    /// Whose requests ran last, and whose before that.
    last_senders: [Option<ClientId>; 2],
    handshakes: Handshakes,
    lingering: Lingering<T>,
    uplinks: Uplinks<T>,
    /// Called after each step of a turn, so that the simulation can follow in the same order.
    #[cfg(test)]
    pub observer: Box<dyn FnMut(&Server)>,
}

impl<T> Default for Scheduler<T> {
    fn default() -> Self {
        Self {
            connections: Vec::new(),
            input: Input::default(),
            ready: VecDeque::new(),
            hung_up: VecDeque::new(),
            next_round: Vec::new(),
            round: Round::default(),
            last_senders: [None; 2],
            handshakes: Handshakes::default(),
            lingering: Lingering::default(),
            uplinks: Uplinks::default(),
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
        self.connections[slot] = Some(Connection {
            transport,
            id,
            readable: false,
            peer_closed: false,
            interrupted: false,
            queued: false,
            publishing: false,
            was_slow: false,
        });
    }

    /// Takes note of an event. It may be for a client that is gone.
    pub fn event(&mut self, server: &mut Server, id: ClientId, ready: Ready) {
        let Some(connection) = find(&mut self.connections, id) else {
            return self.lingering.event(id, server.now(), self.input.space());
        };
        if ready.writable {
            server.clients.writable(id);
        }
        connection.readable |= ready.readable || connection.transport.is_buffered();
        if ready.peer_closed && !std::mem::replace(&mut connection.peer_closed, true) {
            self.hung_up.push_back(id);
        } else {
            self.enqueue(id);
        }
    }

    /// Does a turn's work.
    pub fn turn(&mut self, server: &mut Server) {
        server.stats.turns += 1;
        if server.as_relay().is_some() {
            self.read_uplinks(server);
        }
        while let Some(id) = server.clients.woken.pop_front() {
            self.enqueue(id);
        }
        self.in_slice(server, self.hung_up.len(), Self::serve_hung_up);
        self.in_slice(server, self.ready.len(), Self::serve_ready);
        if server.has_work() {
            start_slice(server);
        }
        server.before_sleep();
        #[cfg(test)]
        (self.observer)(server);
        if server.as_relay().is_some() {
            self.write_uplinks(server);
        }

        self.write_messages(server);
        self.in_slice(
            server,
            server.clients.pending_replies.len(),
            |this, server| {
                if let Some(id) = server.clients.pending_replies.pop_front() {
                    this.write(server, id);
                }
            },
        );
        server.limit_clients_memory();
        self.in_slice(server, server.clients.to_close.len(), Self::close_next);
    }

    /// Whether work is left, so that the loop must not sleep.
    pub fn has_work(&self, server: &Server) -> bool {
        let clients = &server.clients;
        let queues = [
            &self.ready,
            &self.hung_up,
            &clients.woken,
            &clients.to_close,
        ];
        let writes = [&clients.pending_messages, &clients.pending_replies];
        queues.iter().chain(&writes).any(|queue| !queue.is_empty())
            || server.has_work()
            || self.uplinks_have_work(server)
    }

    /// Takes up to `steps` steps, as far as one slice of time goes.
    fn in_slice(
        &mut self,
        server: &mut Server,
        steps: usize,
        step: impl Fn(&mut Self, &mut Server),
    ) {
        if steps > 0 {
            start_slice(server);
        }
        for _ in 0..steps {
            step(self, server);
            #[cfg(test)]
            (self.observer)(server);
            if server.charge(Work::SYSCALL) {
                break;
            }
        }
    }

    /// Runs the server's cron, and closes connections whose time is up.
    pub fn cron(&mut self, server: &mut Server) {
        self.vouch_for_uplinks(server);
        start_slice(server);
        server.cron();
        self.lingering.cron(server.now(), self.input.space());
        let allowed = u64::from(server.config.tls_handshake_timeout) * SECOND;
        let is_relay = server.as_relay().is_some();
        for Connection {
            transport,
            id,
            peer_closed,
            ..
        } in self.connections.iter().flatten()
        {
            if *peer_closed && is_relay && server.subscribes_in_vain(*id) {
                server.close_after_reply(*id);
            }
            let client = &server.clients[*id];
            if transport.is_handshaking()
                && client.is_connected()
                && server.now() - client.created > allowed
            {
                let reason = "it took longer than tls-handshake-timeout";
                self.handshakes.failed(server, *id, reason);
            }
        }
    }

    /// Whether a shutdown has run its course.
    pub fn is_finished(&mut self, server: &mut Server) -> bool {
        server.advance_shutdown(self.lingering.is_empty())
    }
}

/// Reading.
impl<T: Transport> Scheduler<T> {
    fn enqueue(&mut self, id: ClientId) {
        if let Some(connection) = find(&mut self.connections, id)
            && (connection.readable || connection.interrupted)
            && !std::mem::replace(&mut connection.queued, true)
        {
            self.ready.push_back(id);
        }
    }

    fn serve_hung_up(&mut self, server: &mut Server) {
        if let Some(id) = self.hung_up.pop_front() {
            self.serve(server, id);
        }
    }

    fn serve_ready(&mut self, server: &mut Server) {
        let Some(id) = self.ready.pop_front() else {
            return;
        };
        let Some(connection) = find(&mut self.connections, id) else {
            return;
        };
        if connection.publishing && self.round.is_full(server) {
            return self.next_round.push(id);
        }
        connection.queued = false;
        self.serve(server, id);
    }

    /// One read, and the requests that it completes.
    fn serve(&mut self, server: &mut Server, id: ClientId) {
        let Some(connection) = find(&mut self.connections, id) else {
            return;
        };
        let client = &server.clients[id];
        match (client.life(), client.phase.waits_for()) {
            (Life::Closing | Life::Gone, _) => return,
            (Life::Draining, _) => connection.interrupted = false,
            (Life::Open, Some(Wait::Unpause)) if connection.peer_closed => return server.kill(id),
            (Life::Open, Some(_)) => return,
            (Life::Open, None) => {}
        }
        let fresh = if connection.interrupted {
            0
        } else {
            connection.read(server, &mut self.input, &mut self.handshakes)
        };
        // What a disconnect vacated is announced before any later publish, however that is timed.
        server.announce_changes();
        if server.clients[id].is_open() && (fresh > 0 || connection.interrupted) {
            let most_bytes = server.clients.limits.input_per_round;
            let processed = process_input(server, &mut self.input, id, fresh, most_bytes);
            connection.interrupted = processed.interrupted;
            connection.publishing = processed.published;
            if processed.published {
                self.round.add_input(processed.consumed);
            }
            self.last_senders = [Some(id), self.last_senders[0]];
        }
        self.enqueue(id);
    }
}

impl<T: Transport> Connection<T> {
    /// Reads into the shared buffer, and deals with the end of the input and with errors.
    fn read(
        &mut self,
        server: &mut Server,
        input: &mut Input,
        handshakes: &mut Handshakes,
    ) -> usize {
        let space = input.space();
        let was_handshaking = self.transport.is_handshaking();
        let result = self.transport.read(space);
        if was_handshaking {
            server.read_clock();
            if !self.transport.is_handshaking() {
                Handshakes::succeeded(server, self.id, &self.transport);
            }
        }
        match result {
            Ok(length @ 1..) => {
                // A short read emptied the socket: that saves the call that would say so.
                self.readable =
                    length == space.len() || self.peer_closed || self.transport.is_buffered();
                trace!("{}: read {length} bytes", server.clients[self.id]);
                let traffic = &mut server.clients[self.id].traffic;
                traffic.reads += 1;
                traffic.bytes_in += length as u64;
                server.stats.reads += 1;
                server.stats.net_input_bytes += length as u64;
                return length;
            }
            // The peer may have closed only its sending half, and still wants its replies.
            Ok(0) => server.close_after_reply(self.id),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) if error.kind() == ErrorKind::Interrupted => return 0,
            Err(error) if self.transport.is_handshaking() => {
                handshakes.failed(server, self.id, error)
            }
            Err(error) => self.fail(server, &error),
        }
        self.readable = false;
        0
    }

    fn fail(&self, server: &mut Server, error: &io::Error) {
        debug!("Lost {}: {error}", server.clients[self.id]);
        server.kill(self.id);
    }

    /// One write of as much of `output` as fits in `N` slices.
    fn write<const N: usize>(&mut self, output: &Output, blocks: &Blocks) -> io::Result<usize> {
        self.transport
            .write(output.gather(blocks, &mut [IoSlice::new(&[]); N]))
    }
}

/// Writing and closing.
impl<T: Transport> Scheduler<T> {
    /// Goes on with the round, or starts one (Redis: `handleClientsWithPendingWrites`).
    fn write_messages(&mut self, server: &mut Server) {
        let writes = self.round.begin_or_continue(server);
        self.in_slice(server, writes, |this, server| {
            this.round.count_write();
            if let Some(id) = server.clients.pending_messages.pop_front() {
                this.write(server, id);
            }
        });
        if self.round.is_over() {
            // They go first, or those who never had to wait would keep going first.
            self.next_round
                .drain(..)
                .rev()
                .for_each(|id| self.ready.push_front(id));
        }
    }

    /// Hands a client's output to the kernel (Redis: `writeToClient`).
    fn write(&mut self, server: &mut Server, id: ClientId) {
        let Some(connection) = find(&mut self.connections, id) else {
            return;
        };
        let mut written = 0;
        let flush = loop {
            let output = server.clients[id].output();
            let blocks = &server.clients.blocks;
            let result = match output.span_count() {
                _ if output.is_empty() => break Flush::Idle,
                _ if written >= BYTES_PER_VISIT => break Flush::Queued,
                0..8 => connection.write::<8>(output, blocks),
                _ => connection.write::<MOST_SLICES>(output, blocks),
            };
            match result {
                Ok(length) => {
                    written += length;
                    server.stats.writes += 1;
                    server.clients.written(id, length);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break Flush::Blocked,
                Err(error) => return connection.fail(server, &error),
            }
        };
        server.stats.net_output_bytes += written as u64;
        server.note_work(Work::writing(written));
        server.clients.visited(id, flush);
        connection.was_slow |= flush == Flush::Blocked;
        let client = &server.clients[id];
        trace!("{client}: wrote {written} bytes, {} left", client.backlog());
        if flush == Flush::Idle && client.life() == Life::Draining && !client.is_owed_replies {
            self.close_gently(server, id);
        }
    }

    fn close_gently(&mut self, server: &mut Server, id: ClientId) {
        server.clients.close_async(id);
        let Some(connection) = self.connections[id.slot as usize].take() else {
            return;
        };
        let Connection {
            transport,
            was_slow,
            ..
        } = connection;
        self.lingering.unlimited = server.is_shutting_down();
        self.lingering
            .close(id, transport, was_slow, server.now(), self.input.space());
        server.note_work(Work::CONNECTION);
    }

    /// Redis: `freeClientsInAsyncFreeQueue`.
    fn close_next(&mut self, server: &mut Server) {
        if let Some(id) = server.clients.to_close.pop_front() {
            self.connections[id.slot as usize] = None;
            server.free_client(id);
        }
    }
}

fn find<T>(connections: &mut [Option<Connection<T>>], id: ClientId) -> Option<&mut Connection<T>> {
    connections
        .get_mut(id.slot as usize)?
        .as_mut()
        .filter(|connection| connection.id == id)
}
