//! Moves the bytes of a relay's links. What they bring counts as a publisher's input, so it waits
//! for a round of writes like any other, and never for one subscriber.

use std::collections::BTreeMap;
use std::io::{ErrorKind, IoSlice};

use ae::Ready;

use super::{Scheduler, Transport, find};
use crate::networking::process_input;
use crate::relay::LinkId;
use crate::server::Server;
use crate::work::Work;

/// The kernel takes this much at once only while the peer reads, so that is a sign of life.
const LARGE_WRITE: usize = 32 * 1024;
/// An input buffer keeps this much room, after a message that needed more.
const KEPT_BYTES: usize = 1 << 20;

pub struct Uplink<T> {
    transport: T,
    /// What has been read. The bytes before `start` are dealt with.
    input: Vec<u8>,
    start: usize,
    readable: bool,
    writable: bool,
    peer_closed: bool,
    /// The input holds values that were put off.
    interrupted: bool,
}

pub struct Uplinks<T> {
    links: BTreeMap<LinkId, Uplink<T>>,
    /// The link that was read last. The next turn begins after it, so that none starves.
    last: LinkId,
}

impl<T> Default for Uplinks<T> {
    fn default() -> Self {
        Self {
            links: BTreeMap::new(),
            last: 0,
        }
    }
}

impl<T: Transport> Scheduler<T> {
    /// Takes charge of the connection that a link wished for.
    pub fn attach_uplink(&mut self, id: LinkId, transport: T) {
        let (input, start, peer_closed, interrupted) = (Vec::new(), 0, false, false);
        let (readable, writable) = (true, true);
        let uplink = Uplink {
            transport,
            input,
            start,
            readable,
            writable,
            peer_closed,
            interrupted,
        };
        self.uplinks.links.insert(id, uplink);
    }

    /// Takes note of an event. It may be for a link that is gone.
    pub fn uplink_event(&mut self, id: LinkId, ready: Ready) {
        if let Some(uplink) = self.uplinks.links.get_mut(&id) {
            uplink.readable |= ready.readable || uplink.transport.is_buffered();
            uplink.writable |= ready.writable;
            uplink.peer_closed |= ready.peer_closed;
        }
    }

    pub(super) fn uplinks_have_work(&self, server: &Server) -> bool {
        let Some(relay) = server.as_relay() else {
            return false;
        };
        let has_work = |(&id, uplink): (&LinkId, &Uplink<T>)| {
            uplink.has_input() || (uplink.writable && !relay.output(id).is_empty())
        };
        !relay.to_connect.is_empty() || self.uplinks.links.iter().any(has_work)
    }

    /// Input that we have not come to is no silence of the upstream.
    pub(super) fn vouch_for_uplinks(&self, server: &mut Server) {
        for (&id, _) in self
            .uplinks
            .links
            .iter()
            .filter(|(_, uplink)| uplink.has_input())
        {
            server.relay().heard(id);
        }
    }

    pub(super) fn read_uplinks(&mut self, server: &mut Server) {
        let waiting = self
            .uplinks
            .links
            .values()
            .filter(|uplink| uplink.has_input())
            .count();
        self.in_slice(server, waiting, |this, server| {
            let Uplinks { links, last } = &mut this.uplinks;
            let mut in_turn = links.range(*last..).skip(1).chain(links.iter());
            if let Some((&id, _)) = in_turn.find(|(_, uplink)| uplink.has_input())
                && !this.round.is_full(server)
            {
                *last = id;
                this.serve_uplink(server, id);
            }
        });
    }

    /// One read, and the values that it completes.
    fn serve_uplink(&mut self, server: &mut Server, id: LinkId) {
        let Some(uplink) = self.uplinks.links.get_mut(&id) else {
            return;
        };
        if !uplink.interrupted {
            uplink.read(server, id, self.input.space());
        }
        loop {
            let most_bytes = server.clients.limits.input_per_round;
            let intake = server.take_from_upstream(id, &uplink.input[uplink.start..], most_bytes);
            uplink.start += intake.consumed;
            uplink.interrupted = intake.interrupted;
            self.round.add_input(intake.consumed);
            let Some(client) = intake.exec else { break };
            if let Some(connection) = find(&mut self.connections, client) {
                connection.interrupted =
                    process_input(server, &mut self.input, client, 0, 1).interrupted;
            }
        }
        if !uplink.interrupted {
            uplink.input.drain(..std::mem::take(&mut uplink.start));
            uplink
                .input
                .shrink_to(KEPT_BYTES.max(2 * uplink.input.len()));
        }
    }

    /// Also closes the connections of links that the relay has given up.
    pub(super) fn write_uplinks(&mut self, server: &mut Server) {
        self.uplinks.links.retain(|&id, uplink| {
            uplink.write(server, id);
            server.relay().has_link(id)
        });
    }
}

impl<T: Transport> Uplink<T> {
    fn has_input(&self) -> bool {
        self.readable || self.interrupted
    }

    fn read(&mut self, server: &mut Server, id: LinkId, space: &mut [u8]) {
        // A write that waited for the handshake gets no event of its own.
        self.writable |= self.transport.is_handshaking();
        self.readable = false;
        match self.transport.read(space) {
            Ok(0) => server.relay().fail(id, "it closed the connection"),
            Ok(length) => {
                self.readable =
                    length == space.len() || self.peer_closed || self.transport.is_buffered();
                self.input.extend_from_slice(&space[..length]);
                server.relay().heard(id);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => server.relay().fail(id, &error.to_string()),
        }
    }

    fn write(&mut self, server: &mut Server, id: LinkId) {
        let relay = server.relay();
        if !self.writable || relay.output(id).is_empty() {
            return;
        }
        match self.transport.write(&[IoSlice::new(relay.output(id))]) {
            Ok(length) => {
                relay.written(id, length);
                if length >= LARGE_WRITE {
                    relay.heard(id);
                }
                server.note_work(Work::SYSCALL + Work::writing(length));
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
            // What the peer sent before it left is still worth reading, and then the read fails.
            Err(_) => (self.writable, self.readable, self.peer_closed) = (false, true, true),
        }
    }
}
