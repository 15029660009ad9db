//! The lines in which connections wait to be read.
//!
//! One line would make a lone PING wait for all who came before it, and after a deploy that may be
//! ten thousand clients with thirty subscriptions each. So there are several, and each is served in
//! every turn.

use std::collections::VecDeque;

use super::connection::find;
use super::{Scheduler, Transport};
use crate::client::ClientId;
use crate::server::Server;

/// With this many newcomers waiting, the scheduler takes care over who goes first.
const CROWD: usize = 128;
/// A connection is a regular after this many light visits in a row.
const REGULAR_VISITS: u8 = 3;

#[derive(Clone, Copy)]
pub enum Line {
    /// Its peer has closed. Thousands may do so at once.
    HungUp,
    /// It has had a slice, or been read, and has more to run.
    Busy,
    /// In a crowd: it has only ever asked for little, as a health check does.
    Regulars,
    /// It has new input, and has had no slice for it.
    Newcomers,
    /// Its next step is a TLS handshake's, which costs as much as a thousand requests.
    Handshakes,
}

#[derive(Default)]
pub struct Lines([VecDeque<ClientId>; 5]);

impl Lines {
    #[inline]
    pub fn get(&mut self, line: Line) -> &mut VecDeque<ClientId> {
        &mut self.0[line as usize]
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(VecDeque::is_empty)
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        let first_visits = [Line::Regulars, Line::Newcomers].map(|line| &self.0[line as usize]);
        first_visits[0].len() + first_visits[1].len() >= CROWD
    }
}

impl<T: Transport> Scheduler<T> {
    #[inline]
    pub(super) fn enqueue_woken(&mut self, server: &mut Server) {
        while let Some(id) = server.clients.woken.pop_front() {
            self.enqueue(id, false);
        }
    }

    /// Puts a connection in line, if it has something to read or run.
    pub(super) fn enqueue(&mut self, id: ClientId, had_slice: bool) {
        let Some(connection) = find(&mut self.connections, id) else {
            return;
        };
        if connection.queued || !(connection.socket.is_readable() || connection.interrupted) {
            return;
        }
        connection.queued = true;
        let line = if connection.socket.transport.is_handshaking() {
            Line::Handshakes
        } else if had_slice || connection.interrupted {
            Line::Busy
        } else if connection.light_visits >= REGULAR_VISITS && self.lines.is_crowded() {
            Line::Regulars
        } else {
            Line::Newcomers
        };
        self.lines.get(line).push_back(id);
    }
}
