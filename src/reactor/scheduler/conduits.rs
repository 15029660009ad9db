//! Moves the bytes of a relay's conduits: the connections that single clients have to its upstream.
//!
//! A conduit is read only while its client has room. One that has none is left readable, and is
//! queued again when the client is next written to.

use std::collections::VecDeque;
use std::io::{ErrorKind, IoSlice};

use ae::Ready;

use super::connection::find;
use super::{Scheduler, Transport};
use crate::client::ClientId;
use crate::networking::keep_input;
use crate::relay::ConduitId;
use crate::server::Server;
use crate::work::Work;

struct Socket<T> {
    transport: T,
    id: ConduitId,
    readable: bool,
    writable: bool,
    peer_closed: bool,
    /// It is in `ready`.
    queued: bool,
    /// The upstream has been told that nothing more will come.
    finished: bool,
}

pub struct Conduits<T> {
    /// By client slot.
    sockets: Vec<Option<Socket<T>>>,
    /// The slots of those with input to read.
    ready: VecDeque<u32>,
}

impl<T> Default for Conduits<T> {
    fn default() -> Self {
        Self {
            sockets: Vec::new(),
            ready: VecDeque::new(),
        }
    }
}

impl<T> Conduits<T> {
    /// Has the conduit of the client in `slot` read, if there is one and it has input.
    #[inline]
    pub fn enqueue(&mut self, slot: u32) {
        if let Some(Some(socket)) = self.sockets.get_mut(slot as usize)
            && socket.readable
            && !std::mem::replace(&mut socket.queued, true)
        {
            self.ready.push_back(slot);
        }
    }

    pub fn have_work(&self, server: &Server) -> bool {
        let has_wishes = server.as_passthrough().is_some_and(|passthrough| {
            !passthrough.changed.is_empty() || !passthrough.to_connect.is_empty()
        });
        has_wishes || !self.ready.is_empty()
    }
}

impl<T: Transport> Scheduler<T> {
    /// Takes charge of a conduit's connection, which is still being made.
    pub fn attach_conduit(&mut self, id: ConduitId, transport: T) {
        let sockets = &mut self.conduits.sockets;
        let slot = id.client.slot as usize;
        sockets.resize_with(sockets.len().max(slot + 1), || None);
        sockets[slot] = Some(Socket {
            transport,
            id,
            readable: false,
            writable: false,
            peer_closed: false,
            queued: false,
            finished: false,
        });
    }

    /// Takes note of an event. Sockets are closed only between polls, so it is never stale.
    pub fn conduit_event(&mut self, server: &mut Server, slot: u32, ready: Ready) {
        let Some(Some(socket)) = self.conduits.sockets.get_mut(slot as usize) else {
            return;
        };
        let transport = &socket.transport;
        socket.readable |= ready.readable || transport.is_buffered() || transport.is_handshaking();
        socket.peer_closed |= ready.peer_closed;
        if ready.writable && !std::mem::replace(&mut socket.writable, true) {
            server.passthrough().changed.push_back(socket.id.client);
        }
        self.conduits.enqueue(slot);
    }

    pub(super) fn read_conduits(&mut self, server: &mut Server) {
        self.in_slice(server, self.conduits.ready.len(), |this, server| {
            if let Some(slot) = this.conduits.ready.pop_front()
                && let Some(socket) = &mut this.conduits.sockets[slot as usize]
            {
                socket.queued = false;
                let client = socket.id.client;
                if socket.read(server, this.input.space()) {
                    this.conduits.enqueue(slot);
                } else {
                    // Its input may have to be read now, though it is parked.
                    this.enqueue(client, false);
                }
            }
        });
    }

    /// Keeps the input of a parked client for later, if leaving it in the socket could be for ever.
    pub(super) fn read_while_parked(&mut self, server: &mut Server, id: ClientId) {
        if let Some(connection) = find(&mut self.connections, id)
            && connection.readable
            && server.must_read_while_parked(id)
        {
            let fresh = connection.read_while_parked(server, self.input.space());
            if fresh > 0 {
                connection.interrupted = true;
                keep_input(server, &mut self.input, id, fresh);
                server.note_work(Work::copying(fresh));
            }
            self.enqueue(id, true);
        }
    }

    /// Also closes the connections of conduits that have ended.
    pub(super) fn write_conduits(&mut self, server: &mut Server) {
        let changed = server.as_passthrough().map_or(0, |it| it.changed.len());
        self.in_slice(server, changed, |this, server| {
            if let Some(id) = server.passthrough().changed.pop_front() {
                this.write_conduit(server, id);
                server.account_for_conduit(id);
            }
        });
    }

    fn write_conduit(&mut self, server: &mut Server, id: ClientId) {
        if let Some(conduit) = server.passthrough().conduit(id) {
            conduit.is_changed = false;
        }
        let Some(place) = self.conduits.sockets.get_mut(id.slot as usize) else {
            return;
        };
        match place {
            Some(socket) if socket.is_wanted(server) => socket.write(server),
            _ => *place = None,
        }
        self.conduits.enqueue(id.slot);
    }
}

impl<T: Transport> Socket<T> {
    fn is_wanted(&self, server: &mut Server) -> bool {
        let conduit = server.passthrough().conduit(self.id.client);
        conduit.is_some_and(|conduit| conduit.id == self.id)
    }

    /// One read. Returns whether there was room for it.
    fn read(&mut self, server: &mut Server, space: &mut [u8]) -> bool {
        let client = self.id.client;
        let room = server.conduit_room(client).min(space.len());
        if room == 0 || !self.is_wanted(server) {
            return false;
        }
        let was_handshaking = self.transport.is_handshaking();
        self.readable = false;
        match self.transport.read(&mut space[..room]) {
            Ok(0) => server.lose_conduit(client, "the upstream closed it"),
            Ok(length) => {
                self.readable = length == room || self.peer_closed || self.transport.is_buffered();
                server.take_from_conduit(client, &space[..length]);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => server.lose_conduit(client, &error.to_string()),
        }
        if was_handshaking {
            server.note_work(Work::UNKNOWN);
            // A write that waited for the handshake gets no event of its own.
            if !self.transport.is_handshaking() {
                self.writable = true;
                server.passthrough().changed.push_back(client);
            }
        }
        true
    }

    fn write(&mut self, server: &mut Server) {
        let client = self.id.client;
        let conduit = server.passthrough().conduit(client).expect("it is wanted");
        if conduit.output().is_empty() {
            if conduit.is_ending && !std::mem::replace(&mut self.finished, true) {
                self.transport.finish();
            }
            return;
        }
        if !self.writable {
            return;
        }
        match self.transport.write(&[IoSlice::new(conduit.output())]) {
            Ok(length) => {
                let has_more = length < conduit.output().len() || conduit.is_ending;
                server.conduit_written(client, length);
                server.note_work(Work::writing(length));
                if has_more {
                    server.passthrough().changed.push_back(client);
                }
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
            // What the peer sent before it left is still worth reading, and then the read fails.
            Err(_) => {
                self.writable = false;
                self.readable = true;
                self.peer_closed = true;
            }
        }
    }
}
