//! A shutdown that delivers what it has accepted (Redis: `prepareForShutdown`, which does not).
//!
//! Listeners close and publishing stops at once. Subscribers are closed as their backlogs drain.
//! Other clients stay until then, so that an operator can still look on, or send SHUTDOWN NOW.
//! A relay first waits for the messages that are on their way through its upstream.

use log::warn;

use super::Server;
use crate::client::Client;
use crate::time::SECOND;

impl Server {
    /// Starts a shutdown. With `now`, also ends the wait of one that is under way.
    pub fn shut_down(&mut self, now: bool) {
        let wait = if now {
            0
        } else {
            u64::from(self.config.shutdown_timeout) * SECOND
        };
        let deadline = self.now() + wait;
        self.shutdown_deadline = Some(self.shutdown_deadline.unwrap_or(deadline).min(deadline));
        self.unpause();
        match &mut self.relay {
            Some(relay) => relay.wind_down(),
            None => self.close_subscribers(),
        }
        self.relay_is_draining = self.relay.is_some();
    }

    fn close_subscribers(&mut self) {
        for id in self.clients.select(Client::is_listening) {
            self.clients.close_after_reply(id);
        }
    }

    #[inline]
    pub fn is_shutting_down(&self) -> bool {
        self.shutdown_deadline.is_some()
    }

    /// Moves a shutdown on, and returns whether it is over. `kernel_done` says that no closed
    /// connection is still handing its last bytes to the peer.
    pub fn advance_shutdown(&mut self, kernel_done: bool) -> bool {
        let Some(deadline) = self.shutdown_deadline else {
            return false;
        };
        if self.relay_is_draining && self.now() < deadline {
            if !self.relay().is_settled() {
                return false;
            }
            self.relay_is_draining = false;
            self.close_subscribers();
        }
        let waiting = self
            .clients
            .iter()
            .filter(|(_, client)| !client.output.is_empty())
            .count();
        if self.now() >= deadline {
            if waiting > 0 {
                warn!("Giving up on {waiting} clients that have not read all their output");
            }
            return true;
        }
        if waiting == 0 && kernel_done {
            for id in self.clients.select(|_| true) {
                self.clients.close_after_reply(id);
            }
        }
        self.clients.len() == 0 && self.clients.to_close.is_empty() && kernel_done
    }
}
