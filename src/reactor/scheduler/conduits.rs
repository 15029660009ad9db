//! Moves the bytes of a relay's conduits: the connections that single clients have to its upstream.
//!
//! A conduit is read only while its client has room. One that has none is left readable, and is
//! queued again when the client is next written to.

use std::collections::VecDeque;

use ae::Ready;

use super::connection::find;
use super::{Scheduler, Transport};
use crate::client::ClientId;
use crate::networking::keep_input;
use crate::reactor::socket::{Read, Socket, Stop};
use crate::relay::passthrough::{self, ConduitId, Conduits};
use crate::server::Server;
use crate::work::Work;

struct ConduitSocket<T> {
    socket: Socket<T>,
    id: ConduitId,
    /// It is in `ready`.
    queued: bool,
}

pub struct ConduitSockets<T> {
    /// By client slot.
    sockets: Vec<Option<ConduitSocket<T>>>,
    /// The slots of those with input to read.
    ready: VecDeque<u32>,
}

impl<T> Default for ConduitSockets<T> {
    fn default() -> Self {
        Self {
            sockets: Vec::new(),
            ready: VecDeque::new(),
        }
    }
}

impl<T: Transport> ConduitSockets<T> {
    /// Has the conduit of the client in `slot` read, if there is one and it has input.
    #[inline]
    pub fn enqueue(&mut self, slot: u32) {
        if let Some(Some(conduit)) = self.sockets.get_mut(slot as usize)
            && conduit.socket.is_readable()
            && !std::mem::replace(&mut conduit.queued, true)
        {
            self.ready.push_back(slot);
        }
    }

    pub fn have_work(&self, server: &Server) -> bool {
        let has_wishes = Conduits::find(server)
            .is_some_and(|wanted| !wanted.changed.is_empty() || wanted.may_connect());
        has_wishes || !self.ready.is_empty()
    }
}

impl<T: Transport> Scheduler<T> {
    /// Takes charge of a conduit's connection, which is still being made.
    pub fn attach_conduit(&mut self, id: ConduitId, transport: T) {
        let sockets = &mut self.conduits.sockets;
        let slot = id.client.slot as usize;
        sockets.resize_with(sockets.len().max(slot + 1), || None);
        sockets[slot] = Some(ConduitSocket {
            socket: Socket::connecting(transport),
            id,
            queued: false,
        });
    }

    /// Takes note of an event. Sockets are closed only between polls, so it is never stale.
    pub fn conduit_event(&mut self, server: &mut Server, slot: u32, ready: Ready) {
        let Some(Some(conduit)) = self.conduits.sockets.get_mut(slot as usize) else {
            return;
        };
        if ready.writable && !conduit.socket.is_writable() {
            Conduits::of(server).changed.push_back(conduit.id.client);
        }
        conduit.socket.event(ready);
        self.conduits.enqueue(slot);
    }

    pub(super) fn read_conduits(&mut self, server: &mut Server) {
        self.in_slice(server, self.conduits.ready.len(), |this, server| {
            if let Some(slot) = this.conduits.ready.pop_front()
                && let Some(conduit) = &mut this.conduits.sockets[slot as usize]
            {
                conduit.queued = false;
                let client = conduit.id.client;
                if conduit.read(server, this.input.space()) {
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
            && connection.socket.is_readable()
            && passthrough::must_read_while_parked(server, id)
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
        let changed = Conduits::find(server).map_or(0, |it| it.changed.len());
        self.in_slice(server, changed, |this, server| {
            if let Some(id) = Conduits::of(server).changed.pop_front() {
                this.write_conduit(server, id);
                passthrough::account_for_conduit(server, id);
            }
        });
    }

    fn write_conduit(&mut self, server: &mut Server, id: ClientId) {
        if let Some(conduit) = Conduits::of(server).conduit(id) {
            conduit.is_changed = false;
        }
        let Some(place) = self.conduits.sockets.get_mut(id.slot as usize) else {
            return;
        };
        match place {
            Some(conduit) if conduit.is_wanted(server) => conduit.write(server),
            _ => *place = None,
        }
        self.conduits.enqueue(id.slot);
    }
}

impl<T: Transport> ConduitSocket<T> {
    fn is_wanted(&self, server: &mut Server) -> bool {
        let conduit = Conduits::of(server).conduit(self.id.client);
        conduit.is_some_and(|conduit| conduit.id == self.id)
    }

    /// One read. Returns whether there was room for it.
    fn read(&mut self, server: &mut Server, space: &mut [u8]) -> bool {
        let client = self.id.client;
        let room = passthrough::room_to_read(server, client).min(space.len());
        if room == 0 || !self.is_wanted(server) {
            return false;
        }
        let was_handshaking = self.socket.transport.is_handshaking();
        match self.socket.read(&mut space[..room]) {
            Read::Bytes(length) => passthrough::take_from_conduit(server, client, &space[..length]),
            Read::Nothing => {}
            Read::Ended => passthrough::lose_conduit(server, client, "the upstream closed it"),
            Read::Failed(error) => passthrough::lose_conduit(server, client, &error.to_string()),
        }
        if was_handshaking {
            server.note_work(Work::UNKNOWN);
            if !self.socket.transport.is_handshaking() {
                Conduits::of(server).changed.push_back(client);
            }
        }
        true
    }

    /// A failure is left for the next read to find, behind what the upstream has sent.
    fn write(&mut self, server: &mut Server) {
        let client = self.id.client;
        let conduit = Conduits::of(server).conduit(client).expect("it is wanted");
        if conduit.output().is_empty() && conduit.is_ending {
            return self.socket.finish();
        }
        let written = self.socket.write(&mut conduit.output());
        if written.bytes > 0 {
            let has_more = matches!(written.stop, Stop::ShareUsed) || conduit.is_ending;
            passthrough::conduit_written(server, client, written.bytes);
            server.note_work(Work::writing(written.bytes));
            if has_more {
                Conduits::of(server).changed.push_back(client);
            }
        }
    }
}
