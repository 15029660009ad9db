//! The scheduler's writes, and the closing of connections.

use log::trace;

use super::connection::find;
use super::lines::Line;
use super::{Scheduler, Transport};
use crate::client::{ClientId, Flush, Life};
use crate::reactor::budget::start_slice;
use crate::reactor::socket::{Stop, Written};
use crate::relay::passthrough;
use crate::server::Server;
use crate::work::Work;

impl<T: Transport> Scheduler<T> {
    /// Writes one stretch of the round, or of a new one (Redis: `handleClientsWithPendingWrites`).
    pub(super) fn write_messages(&mut self, server: &mut Server) {
        self.end_delays(server);
        if !server.clients.pending_messages.is_empty() {
            start_slice(server);
        }
        let deadline = server.now() + self.round.stretch(server);
        if self.round.is_over() {
            self.round.begin(server);
        }
        while !self.round.is_over() && server.now() < deadline {
            self.round.count_write();
            if let Some(id) = server.clients.pending_messages.pop_front()
                && !self.delay_write(server, id)
            {
                self.write(server, id);
            }
            #[cfg(test)]
            (self.observer)(server);
            server.read_clock();
        }
        self.round.end_stretch(server);
        if self.round.is_over() {
            // They go first, or those who never had to wait would keep going first.
            for id in self.next_round.drain(..).rev() {
                self.lines.get(Line::Busy).push_front(id);
            }
        }
    }

    pub(super) fn write_replies(&mut self, server: &mut Server) {
        let waiting = server.clients.pending_replies.len();
        self.in_slice(server, waiting, |this, server| {
            if let Some(id) = server.clients.pending_replies.pop_front() {
                this.write(server, id);
            }
        });
    }

    /// Hands a client's output to the kernel (Redis: `writeToClient`).
    pub(super) fn write(&mut self, server: &mut Server, id: ClientId) {
        let Some(connection) = find(&mut self.connections, id) else {
            return;
        };
        if server.stays_under_review(id) {
            return server.clients.visited(id, Flush::Queued);
        }
        let Written { bytes, calls, stop } = connection.write(&mut server.clients);
        let flush = match stop {
            Stop::Done => Flush::Idle,
            Stop::ShareUsed => Flush::Queued,
            Stop::Full => Flush::Blocked,
            Stop::Failed(error) => {
                connection.fail(server, &error);
                if server.clients[id].is_connected() {
                    // It stays for the sake of its requests, and its output is now dropped.
                    self.enqueue(id, false);
                    self.write(server, id);
                }
                return;
            }
        };
        server.stats.writes += calls;
        server.stats.net_output_bytes += bytes as u64;
        server.note_work(Work::writing(bytes));
        server.clients.visited(id, flush);
        connection.headway.wrote(bytes, server.now());
        connection.was_slow |= flush == Flush::Blocked;
        if flush == Flush::Blocked && bytes > 0 && is_far_behind(server, id) {
            self.round.note_slow_reader(server.now());
        }
        if !self.links.is_empty() {
            self.pace.note_write(server, id, flush);
        }
        self.conduits.enqueue(id.slot);
        if server.clients.held_bytes(id) > 0 {
            passthrough::note_held_output(server, id);
        }

        let client = &server.clients[id];
        trace!("{client}: wrote {bytes} bytes, {} left", client.backlog());
        if flush == Flush::Idle
            && client.life() == Life::Draining
            && !server.is_owed_replies(id)
            && client.backlog() == 0
        {
            self.close_gently(server, id);
        }
    }

    fn close_gently(&mut self, server: &mut Server, id: ClientId) {
        server.clients.close_async(id);
        if let Some(connection) = self.connections[id.slot as usize].take() {
            self.lingering.unlimited = server.is_shutting_down();
            let scrap = self.input.space();
            self.lingering.close(connection, server.now(), scrap);
            server.note_work(Work::CONNECTION);
        }
    }

    /// Redis: `freeClientsInAsyncFreeQueue`.
    pub(super) fn close_connections(&mut self, server: &mut Server) {
        let waiting = server.clients.to_close.len();
        self.in_slice(server, waiting, |this, server| {
            if let Some(id) = server.clients.to_close.pop_front() {
                this.connections[id.slot as usize] = None;
                this.pace.forget(id);
                server.free_client(id);
            }
        });
    }
}

/// Whether a subscriber is half way to its output limit.
fn is_far_behind(server: &Server, id: ClientId) -> bool {
    let client = &server.clients[id];
    client.is_subscribed() && client.backlog() >= server.clients.limits.subscriber_alarm / 2
}
