//! A client's socket, and what the scheduler remembers about it (Redis: `connection`).

use std::io::{self, ErrorKind, IoSlice};

use log::{debug, trace};

use super::handshakes::Handshakes;
use super::headway::Headway;
use super::transport::Transport;
use crate::client::ClientId;
use crate::output::{Blocks, Output};
use crate::server::Server;
use crate::time::Nanos;

/// The most slices in one write: Linux's `IOV_MAX`.
const MOST_SLICES: usize = 1024;

pub struct Connection<T> {
    pub transport: T,
    pub id: ClientId,
    /// A read may give something. Events are edge-triggered, so this has to be remembered.
    pub readable: bool,
    /// The end of the input is waiting, perhaps behind data, and raises no further event.
    pub peer_closed: bool,
    /// A read has met that end.
    pub input_has_ended: bool,
    /// An urgent byte has come. A read stops short at it, though more is waiting (see tcp(7)).
    pub has_urgent_mark: bool,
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
    /// Under `write-interval-ms`, the earliest time for its next messages.
    pub next_write: Nanos,
}

impl<T: Transport> Connection<T> {
    pub fn new(id: ClientId, transport: T) -> Self {
        Self {
            transport,
            id,
            readable: false,
            peer_closed: false,
            input_has_ended: false,
            has_urgent_mark: false,
            interrupted: false,
            queued: false,
            publishing: false,
            light_visits: 0,
            was_slow: false,
            headway: Headway::default(),
            next_write: 0,
        }
    }

    /// Reads into `space`, and deals with the end of the input and with errors.
    pub fn read(
        &mut self,
        server: &mut Server,
        space: &mut [u8],
        handshakes: &mut Handshakes,
    ) -> usize {
        let was_handshaking = self.transport.is_handshaking();
        let result = self.transport.read(space);
        if was_handshaking {
            // One step of a handshake may take a whole slice.
            server.read_clock();
            if !self.transport.is_handshaking() {
                Handshakes::succeeded(server, self.id, &self.transport);
            }
        }
        match result {
            Ok(length @ 1..) => {
                // A short read mostly shows that the socket is empty, which saves a call.
                let may_hide_more =
                    self.peer_closed || self.has_urgent_mark || self.transport.is_buffered();
                self.readable = length == space.len() || may_hide_more;
                self.count_read(server, length);
                return length;
            }
            // The peer may have closed only its sending half, and still wants its replies.
            Ok(0) => {
                self.input_has_ended = true;
                server.close_after_reply(self.id);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.has_urgent_mark = false,
            Err(error) if error.kind() == ErrorKind::Interrupted => return 0,
            Err(error) if self.transport.is_handshaking() => {
                handshakes.failed(server, self.id, error)
            }
            Err(error) => self.fail(server, &error),
        }
        self.readable = false;
        0
    }

    /// Reads for a parked client. The end of the input is left to be found again by [`Self::read`],
    /// once the requests before it have run.
    pub fn read_while_parked(&mut self, server: &mut Server, space: &mut [u8]) -> usize {
        match self.transport.read(space) {
            Ok(0) => self.peer_closed = true,
            Ok(length) => {
                self.count_read(server, length);
                return length;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.readable = false,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => self.fail(server, &error),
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

    pub fn fail(&self, server: &mut Server, error: &io::Error) {
        debug!("Lost {}: {error}", server.clients[self.id]);
        server.kill(self.id);
    }

    /// One write of as much of `output` as one system call takes.
    #[inline]
    pub fn write(&mut self, output: &Output, blocks: &Blocks) -> io::Result<usize> {
        // Clearing room for a thousand slices would cost more than a short write's copy.
        match output.span_count() {
            0..8 => self.write_slices::<8>(output, blocks),
            8..64 => self.write_slices::<64>(output, blocks),
            _ => self.write_slices::<MOST_SLICES>(output, blocks),
        }
    }

    fn write_slices<const N: usize>(
        &mut self,
        output: &Output,
        blocks: &Blocks,
    ) -> io::Result<usize> {
        let mut slices = [IoSlice::new(&[]); N];
        self.transport.write(output.gather(blocks, &mut slices))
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
