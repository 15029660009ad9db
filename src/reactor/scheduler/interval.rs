//! `write-interval-ms`: at most one write of messages to a subscriber in each interval.
//!
//! A steady stream costs one write for each delivery, and that is nearly all kernel time. Waiting a
//! few milliseconds lets several messages share a write.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::connection::find;
use super::{Scheduler, Transport};
use crate::client::ClientId;
use crate::server::Server;
use crate::time::{MILLISECOND, Nanos};

/// The delayed clients, soonest first. One that was written to early stays here until its time.
#[derive(Default)]
pub struct Delays(BinaryHeap<Reverse<Delay>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Delay {
    until: Nanos,
    id: ClientId,
}

impl<T: Transport> Scheduler<T> {
    /// Puts off the write that a client is due, if it had one lately. Returns whether it did.
    #[inline]
    pub(super) fn delay_write(&mut self, server: &mut Server, id: ClientId) -> bool {
        let interval = interval(server);
        if interval == 0 {
            return false;
        }
        let Some(connection) = find(&mut self.connections, id) else {
            return false;
        };
        let until = connection.next_write;
        if server.now() < until && server.clients.delay_write(id) {
            self.delays.0.push(Reverse(Delay { until, id }));
            return true;
        }
        // Whole milliseconds, so that one timer serves all who were written to together.
        connection.next_write = (server.now() + interval).next_multiple_of(MILLISECOND);
        false
    }

    /// Queues the delayed clients whose time has come.
    #[inline]
    pub(super) fn end_delays(&mut self, server: &mut Server) {
        if self.delays.0.is_empty() {
            return;
        }
        server.read_clock();
        let ends_all = interval(server) == 0;
        while let Some(&Reverse(Delay { until, id })) = self.delays.0.peek()
            && (until <= server.now() || ends_all)
        {
            self.delays.0.pop();
            if find(&mut self.connections, id).is_some() {
                server.clients.end_delay(id);
            }
        }
    }

    /// When the loop has to wake for a delayed write.
    pub fn next_delayed_write(&self) -> Option<Nanos> {
        self.delays.0.peek().map(|Reverse(delay)| delay.until)
    }
}

/// Nothing is delayed in a shutdown, or while memory is short.
#[inline]
fn interval(server: &Server) -> Nanos {
    let setting = Nanos::from(server.config.write_interval_ms);
    if setting == 0 || server.is_shutting_down() || server.clients.is_at_memory_ceiling() {
        return 0;
    }
    setting * MILLISECOND
}
