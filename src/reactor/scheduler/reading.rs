//! The scheduler's reads: who is next, and one visit to a connection.

use super::connection::find;
use super::lines::Line;
use super::{Scheduler, Transport};
use crate::client::{ClientId, Life, Wait};
use crate::networking::{keep_input, process_input};
use crate::relay::passthrough;
use crate::server::Server;

/// Input of no more than this asks for little.
const LIGHT_BYTES: usize = 128;
/// In a crowd, first visits get this many slices a turn, to keep up with the arrivals.
const CROWD_SLICES: usize = 4;
/// With this many replies waiting, the answer to a light request is written at once.
const MANY_REPLIES: usize = 128;

impl<T: Transport> Scheduler<T> {
    /// Gives each line its slice.
    pub(super) fn read_lines(&mut self, server: &mut Server) {
        self.enqueue_woken(server);
        let newcomer_slices = if self.lines.is_crowded() {
            CROWD_SLICES
        } else {
            1
        };
        self.read_line(server, Line::HungUp);
        self.read_line(server, Line::Busy);
        self.read_line(server, Line::Regulars);
        for _ in 0..newcomer_slices {
            self.read_line(server, Line::Newcomers);
        }
        self.read_line(server, Line::Handshakes);
    }

    #[inline]
    fn read_line(&mut self, server: &mut Server, line: Line) {
        let waiting = self.lines.get(line).len();
        self.in_slice(server, waiting, |this, server| {
            let Some(id) = this.lines.get(line).pop_front() else {
                return;
            };
            let Some(connection) = find(&mut this.connections, id) else {
                return;
            };
            // One that hung up may be in another line as well.
            if !matches!(line, Line::HungUp) {
                if connection.publishing && this.round.is_full(server) {
                    return this.next_round.push(id);
                }
                connection.queued = false;
            }
            let is_first_visit = matches!(line, Line::Regulars | Line::Newcomers);
            this.serve(server, id, is_first_visit && this.lines.is_crowded());
        });
    }

    /// One read, and the requests that it completes. `in_crowd`, all but a little input is put off.
    pub(super) fn serve(&mut self, server: &mut Server, id: ClientId, in_crowd: bool) {
        let Some(connection) = find(&mut self.connections, id) else {
            return;
        };
        if server.stays_under_review(id) {
            return self.enqueue(id, true);
        }
        let client = &server.clients[id];
        let has_hung_up = connection.socket.peer_has_closed();
        match (client.life(), client.phase.waits_for()) {
            (Life::Closing | Life::Gone, _) => return,
            (Life::Draining, _) => connection.interrupted = false,
            (Life::Open, Some(Wait::Unpause)) if has_hung_up => return server.kill(id),
            (Life::Open, Some(_)) if has_hung_up => return passthrough::notice_hang_up(server, id),
            (Life::Open, Some(_)) => return self.read_while_parked(server, id),
            (Life::Open, None) => {}
        }
        let mut fresh = 0;
        if !connection.interrupted {
            let Some(most_bytes) = server.read_allowance(id) else {
                return;
            };
            let space = self.input.space_for(most_bytes);
            fresh = connection.read(server, space, &mut self.handshakes);
        }
        // What a disconnect vacated is announced before any later publish, however that is timed.
        server.announce_changes();
        if !server.clients[id].is_open() || (fresh == 0 && !connection.interrupted) {
            return self.enqueue(id, false);
        }

        if in_crowd && fresh > LIGHT_BYTES {
            keep_input(server, &mut self.input, id, fresh);
            connection.interrupted = true;
            connection.light_visits = 0;
        } else {
            self.run(server, id, fresh, in_crowd);
        }
        self.enqueue(id, true);
    }

    /// Takes a publisher from behind its subscribers, and has it answered after the next stretch.
    fn answer_early(&self, server: &mut Server, id: ClientId) {
        let is_wanted = self.round.answers_early(server);
        let clients = &mut server.clients;
        if is_wanted && clients.pending_messages.back() == Some(&id) {
            clients.pending_messages.pop_back();
            clients.pending_replies.push_back(id);
        }
    }

    fn run(&mut self, server: &mut Server, id: ClientId, fresh: usize, in_crowd: bool) {
        let most_bytes = server.clients.limits.input_per_round;
        let processed = process_input(server, &mut self.input, id, fresh, most_bytes);
        if processed.published {
            self.round.add_input(processed.consumed, server.now());
            self.answer_early(server, id);
        }
        self.last_senders = [Some(id), self.last_senders[0]];
        let Some(connection) = find(&mut self.connections, id) else {
            return;
        };
        connection.interrupted = processed.interrupted;
        connection.publishing = processed.published || processed.needs_next_round;

        let is_light = processed.consumed <= LIGHT_BYTES && !connection.interrupted;
        if !is_light || connection.publishing {
            connection.light_visits = 0;
            return;
        }
        connection.light_visits = connection.light_visits.saturating_add(1);
        let replies = &mut server.clients.pending_replies;
        if (in_crowd || replies.len() >= MANY_REPLIES) && replies.back() == Some(&id) {
            replies.pop_back();
            // The simulation must see the reply before it sees it written.
            #[cfg(test)]
            (self.observer)(server);
            self.write(server, id);
        }
    }
}
