//! The scheduler's writes, and the closing of connections.

use log::trace;

use super::connection::find;
use super::lines::Line;
use super::{Scheduler, Transport};
use crate::client::{ClientId, Flush, Life};
use crate::reactor::socket::{Stop, Written};
use crate::server::Server;
use crate::work::Work;

impl<T: Transport> Scheduler<T> {
    /// Goes on with the round, or starts one (Redis: `handleClientsWithPendingWrites`).
    pub(super) fn write_messages(&mut self, server: &mut Server) {
        self.end_delays(server);
        let writes = self.round.begin_or_continue(server);
        self.in_slice(server, writes, |this, server| {
            this.round.count_write();
            if let Some(id) = server.clients.pending_messages.pop_front()
                && !this.delay_write(server, id)
            {
                this.write(server, id);
            }
        });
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
                server.clients.visited(id, Flush::Blocked);
                connection.fail(server, &error);
                // What it sent before it went is still to be read.
                return self.enqueue(id, false);
            }
        };
        server.stats.writes += calls;
        server.stats.net_output_bytes += bytes as u64;
        server.note_work(Work::writing(bytes));
        server.clients.visited(id, flush);
        connection.headway.wrote(bytes, server.now());
        connection.was_slow |= flush == Flush::Blocked;
        if !self.links.is_empty() {
            self.pace.note_write(server, id, flush);
        }
        self.conduits.enqueue(id.slot);

        let client = &server.clients[id];
        trace!("{client}: wrote {bytes} bytes, {} left", client.backlog());
        if flush == Flush::Idle && client.life() == Life::Draining && !server.is_owed_replies(id) {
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
