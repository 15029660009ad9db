//! Part of `busy-poll-us`: reading from the client that is likely to send next, without an event.
//!
//! That takes the poll's system call out of a request's latency. Any other client would wait for
//! these reads, so they are few, and are made only while one client is the only one sending.

use super::connection::find;
use super::{Scheduler, Transport};
use crate::server::Server;

/// Reads between two polls. More gain nothing.
const TRIES: usize = 2;

impl<T: Transport> Scheduler<T> {
    /// Serves the lone sender, if there is nothing else to do. Returns whether it had sent anything.
    pub fn read_ahead(&mut self, server: &mut Server) -> bool {
        let [Some(id), before] = self.last_senders else {
            return false;
        };
        if before != Some(id) || self.has_work(server) {
            return false;
        }
        let reads_before = server.stats.reads;
        self.in_slice(server, TRIES, |this, server| {
            if !this.has_work(server)
                && let Some(connection) = find(&mut this.connections, id)
            {
                connection.socket.expect_input();
                this.serve(server, id, false);
            }
        });
        server.stats.reads != reads_before
    }
}
