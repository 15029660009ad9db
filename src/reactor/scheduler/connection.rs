//! A client's socket, and what the scheduler remembers about it.

use std::io::{self, ErrorKind, IoSlice};

use log::{debug, trace};

use super::handshakes::Handshakes;
use super::headway::Headway;
use crate::client::{ClientId, Clients, Holder};
use crate::reactor::socket::{Outgoing, Read, Socket, Stop, Written};
use crate::reactor::transport::Transport;
use crate::relay::Relay;
use crate::server::Server;
use crate::time::Nanos;

pub struct Connection<T> {
    pub socket: Socket<T>,
    pub id: ClientId,
    /// A read has met the end of its input.
    pub input_has_ended: bool,
    /// The peer has gone. Its requests still run, and its replies are dropped.
    is_deaf: bool,
    /// Its query has requests that were put off.
    pub interrupted: bool,
    /// It is in one of the lines to be read, or waits for the next round.
    pub queued: bool,
    /// Its last requests published, or wanted to.
    pub publishing: bool,
    /// How many times in a row it has asked for little.
    pub light_visits: u8,
    /// Its socket has been full.
    pub was_slow: bool,
    pub headway: Headway,
    /// What the client was last charged for the transport's own buffers.
    charged_bytes: u32,
    /// Under `write-interval-ms`, the earliest time for its next messages.
    pub next_write: Nanos,
}

impl<T: Transport> Connection<T> {
    pub fn new(id: ClientId, transport: T) -> Self {
        Self {
            socket: Socket::connected(transport),
            id,
            input_has_ended: false,
            is_deaf: false,
            interrupted: false,
            queued: false,
            publishing: false,
            light_visits: 0,
            was_slow: false,
            headway: Headway::default(),
            next_write: 0,
            charged_bytes: 0,
        }
    }

    /// Reads into `space`, and deals with the end of the input and with errors.
    pub fn read(
        &mut self,
        server: &mut Server,
        space: &mut [u8],
        handshakes: &mut Handshakes,
    ) -> usize {
        let was_handshaking = self.socket.transport.is_handshaking();
        let result = self.socket.read(space);
        self.charge_for_buffers(&mut server.clients);
        if was_handshaking {
            // One step of a handshake may take a whole slice.
            server.read_clock();
            if !self.socket.transport.is_handshaking() {
                Handshakes::succeeded(server, self.id, &self.socket.transport);
            }
        }
        match result {
            Read::Bytes(length) => {
                self.count_read(server, length);
                return length;
            }
            // The peer may have closed only its sending half, and still wants its replies.
            Read::Ended => {
                self.input_has_ended = true;
                server.close_after_reply(self.id);
            }
            Read::Nothing => {}
            Read::Failed(error) if self.socket.transport.is_handshaking() => {
                handshakes.failed(server, self.id, error)
            }
            Read::Failed(error) => {
                self.fail(server, &error);
                server.close_after_reply(self.id);
            }
        }
        0
    }

    /// Reads for a parked client. The end of the input is left to be found again by [`Self::read`],
    /// once the requests before it have run.
    pub fn read_while_parked(&mut self, server: &mut Server, space: &mut [u8]) -> usize {
        let result = self.socket.read(space);
        self.charge_for_buffers(&mut server.clients);
        match result {
            Read::Ended => self.socket.expect_input(),
            Read::Bytes(length) => {
                self.count_read(server, length);
                return length;
            }
            Read::Nothing => {}
            Read::Failed(error) => {
                self.fail(server, &error);
                self.socket.expect_input();
            }
        }
        0
    }

    fn count_read(&self, server: &mut Server, length: usize) {
        trace!("{}: read {length} bytes", server.clients[self.id]);
        let traffic = &mut server.clients[self.id].traffic;
        traffic.reads += 1;
        traffic.bytes_in += length as u64;
        server.stats.reads += 1;
        server.stats.net_input_bytes += length as u64;
    }

    /// Redis runs all the requests of one read before it finds that their client has gone. Here
    /// they may have been put off, or be waiting for a relay's upstream. They still have to run.
    pub fn fail(&mut self, server: &mut Server, error: &io::Error) {
        debug!("Lost {}: {error}", server.clients[self.id]);
        let has_gone = matches!(
            error.kind(),
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
        );
        if has_gone && (self.interrupted || Relay::find(server).is_some()) {
            self.is_deaf = true;
            server.clients.writable(self.id);
        } else {
            server.kill(self.id);
        }
    }

    /// Offers the client's output to the kernel.
    #[inline]
    pub fn write(&mut self, clients: &mut Clients) -> Written {
        let id = self.id;
        if self.is_deaf {
            clients.written(id, clients[id].output().len());
            return Written {
                bytes: 0,
                calls: 0,
                stop: Stop::Done,
            };
        }
        let written = self.socket.write(&mut Backlog { clients, id });
        self.charge_for_buffers(clients);
        written
    }

    /// A backlog may be shared with other clients, but its TLS records are this client's alone.
    #[inline]
    fn charge_for_buffers(&mut self, clients: &mut Clients) {
        let held = self.socket.transport.held_bytes() as u32;
        if held != self.charged_bytes {
            self.charged_bytes = held;
            clients.set_held(self.id, Holder::Transport, held as usize);
        }
    }
}

/// One client's output, as its socket sees it.
struct Backlog<'a> {
    clients: &'a mut Clients,
    id: ClientId,
}

impl Outgoing for Backlog<'_> {
    #[inline]
    fn pieces(&self) -> usize {
        let output = self.clients[self.id].output();
        let has_own_chunk = output.len() > output.shared_bytes();
        output.span_count() + usize::from(has_own_chunk)
    }

    #[inline]
    fn gather<'a, 's>(&'a self, slices: &'s mut [IoSlice<'a>]) -> &'s [IoSlice<'a>] {
        let output = self.clients[self.id].output();
        output.gather(&self.clients.blocks, slices)
    }

    #[inline]
    fn consume(&mut self, length: usize) {
        self.clients.written(self.id, length);
    }
}

/// The connection of a client, unless `id` has outlived it.
pub fn find<T>(
    connections: &mut [Option<Connection<T>>],
    id: ClientId,
) -> Option<&mut Connection<T>> {
    let tenant = connections.get_mut(id.slot as usize)?.as_mut();
    tenant.filter(|connection| connection.id == id)
}
