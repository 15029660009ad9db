//! Moves the bytes of a relay's links.
//!
//! The upstream closes a link that falls behind, so reading comes first: each turn empties the
//! sockets into read buffers. What those hold then counts as a publisher's input. It waits for a
//! round of writes like any other, and for the [pace](super::pace) of the subscribers.

use std::collections::BTreeMap;

use ae::Ready;

use super::connection::find;
use super::pace::LONGEST_DELAY;
use super::read_buffer::ReadBuffer;
use super::{Scheduler, Transport};
use crate::networking::process_input;
use crate::reactor::socket::{Read, Socket};
use crate::relay::handlers::take_from_link;
use crate::relay::{LinkId, Relay};
use crate::server::Server;
use crate::work::Work;

/// The kernel takes this much at once only while the peer reads, so that is a sign of life.
const LARGE_WRITE: usize = 32 * 1024;
/// More than an upstream can send during a turn, and still only milliseconds of reading.
const READ_PER_TURN: usize = 16 << 20;

struct LinkSocket<T> {
    socket: Socket<T>,
    input: ReadBuffer,
    /// Why no more will come. The link is lost once all that came before is dealt with.
    ending: Option<String>,
}

pub struct LinkSockets<T> {
    sockets: BTreeMap<LinkId, LinkSocket<T>>,
    /// The link that was served last. The next turn begins after it, so that none starves.
    last: LinkId,
}

impl<T> Default for LinkSockets<T> {
    fn default() -> Self {
        Self {
            sockets: BTreeMap::new(),
            last: 0,
        }
    }
}

impl<T> LinkSockets<T> {
    pub fn is_empty(&self) -> bool {
        self.sockets.is_empty()
    }

    /// How much more the read buffers may take between them.
    fn room(&self, server: &Server) -> usize {
        let limit = server.config.upstream.read_buffer_limit;
        limit.saturating_sub(self.buffered_bytes())
    }

    fn buffered_bytes(&self) -> usize {
        self.sockets.values().map(|link| link.input.len()).sum()
    }
}

impl<T: Transport> Scheduler<T> {
    /// Takes charge of the connection that a link wished for.
    pub fn attach_link(&mut self, id: LinkId, transport: T) {
        let mut socket = Socket::connected(transport);
        // The event that said that it is connected may have announced input too.
        socket.expect_input();
        let link = LinkSocket {
            socket,
            input: ReadBuffer::default(),
            ending: None,
        };
        self.links.sockets.insert(id, link);
    }

    /// Takes note of an event. It may be for a link that is gone.
    pub fn link_event(&mut self, id: LinkId, ready: Ready) {
        if let Some(link) = self.links.sockets.get_mut(&id) {
            link.socket.event(ready);
        }
    }

    pub(super) fn links_have_work(&self, server: &Server) -> bool {
        let Some(relay) = Relay::find(server) else {
            return false;
        };
        let room = self.links.room(server);
        let has_work = |(&id, link): (&LinkId, &LinkSocket<T>)| {
            link.may_read(room)
                || link.ending.is_some()
                || (link.input.is_ready() && !self.pace.is_paused())
                || (link.socket.is_writable() && !relay.output(id).is_empty())
        };
        !relay.to_connect.is_empty() || self.links.sockets.iter().any(has_work)
    }

    /// Runs before the relay's own cron.
    pub(super) fn links_cron(&mut self, server: &mut Server) {
        self.pace.resume();
        for (&id, link) in &self.links.sockets {
            // Input that we have not come to is no silence of the upstream.
            if link.socket.is_readable() || link.input.is_ready() {
                Relay::of(server).heard(id);
            }
        }
    }

    /// Reads all that has come, and then deals with as much as a slice allows.
    pub(super) fn read_links(&mut self, server: &mut Server) {
        let mut room = self.links.room(server);
        for (&id, link) in &mut self.links.sockets {
            let mut read = 0;
            while link.may_read(room) && read < READ_PER_TURN {
                let Some(length) = link.read(server, self.input.space()) else {
                    break;
                };
                Relay::of(server).heard(id);
                room = room.saturating_sub(length);
                read += length;
            }
        }
        let sockets = self.links.sockets.values();
        let waiting = sockets.filter(|link| link.has_input()).count();
        self.in_slice(server, waiting, |this, server| {
            let LinkSockets { sockets, last } = &mut this.links;
            let after_last = sockets.range(last.wrapping_add(1)..);
            let mut in_turn = after_last.chain(sockets.iter());
            if let Some((&id, _)) = in_turn.find(|(_, link)| link.has_input())
                && !this.round.is_full(server)
            {
                *last = id;
                this.serve_link(server, id);
            }
        });
        Relay::of(server).buffered_bytes = self.links.buffered_bytes();
    }

    /// Hands the server what a link has brought, until a budget or the pace says stop.
    fn serve_link(&mut self, server: &mut Server, id: LinkId) {
        let is_crowded = self.links.room(server) < server.config.upstream.read_buffer_limit / 4;
        let link = self.links.sockets.get_mut(&id).expect("it has input");
        // Subscribers are waited for only while that is no danger to the link.
        let is_endangered = is_crowded || link.ending.is_some();
        let mut after_exec = false;
        while link.input.is_ready() {
            let bytes = link.input.front();
            let is_overdue = server.now() - link.input.waiting_since() >= LONGEST_DELAY;
            if is_endangered || is_overdue {
                self.pace.resume();
            } else if !after_exec && !self.pace.admits(server, bytes.len()) {
                return;
            }
            let most_bytes = server.clients.limits.input_per_round;
            let intake = take_from_link(server, id, bytes, most_bytes, after_exec);
            after_exec = intake.exec.is_some();
            link.input.consume(intake.consumed);
            self.round.add_input(intake.consumed, server.now());
            if let Some(client) = intake.exec {
                if let Some(connection) = find(&mut self.connections, client) {
                    let processed = process_input(server, &mut self.input, client, 0, 1);
                    connection.interrupted = processed.interrupted;
                }
                continue;
            }
            if intake.interrupted {
                return;
            }
            link.input.refill();
            if self.round.is_full(server) || server.charge(Work::copying(link.input.front().len()))
            {
                break;
            }
        }
        if let Some(reason) = link.ending.as_ref().filter(|_| !link.input.is_ready()) {
            Relay::of(server).fail(id, reason);
        }
    }

    /// Also closes the connections of links that the relay has given up.
    pub(super) fn write_links(&mut self, server: &mut Server) {
        self.links.sockets.retain(|&id, link| {
            link.write(server, id);
            Relay::of(server).has_link(id)
        });
    }
}

impl<T: Transport> LinkSocket<T> {
    fn has_input(&self) -> bool {
        self.input.is_ready() || self.ending.is_some()
    }

    /// One that lacks the rest of a value reads even without room, or it would wait for ever.
    fn may_read(&self, room: usize) -> bool {
        self.socket.is_readable() && self.ending.is_none() && (room > 0 || !self.input.is_ready())
    }

    /// Returns the length, if anything came.
    fn read(&mut self, server: &Server, space: &mut [u8]) -> Option<usize> {
        match self.socket.read(space) {
            Read::Bytes(length) => {
                self.input.push(&space[..length], server.now());
                return Some(length);
            }
            Read::Nothing => {}
            Read::Ended => self.ending = Some("it closed the connection".into()),
            Read::Failed(error) => self.ending = Some(error.to_string()),
        }
        None
    }

    /// A failure is left for the next read to find, behind what the upstream has sent.
    fn write(&mut self, server: &mut Server, id: LinkId) {
        let relay = Relay::of(server);
        let length = self.socket.write(&mut relay.output(id)).bytes;
        if length > 0 {
            relay.written(id, length);
            if length >= LARGE_WRITE {
                relay.heard(id);
            }
            server.note_work(Work::SYSCALL + Work::writing(length));
        }
    }
}
