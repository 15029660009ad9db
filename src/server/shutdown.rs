//! A shutdown that delivers what it has accepted (Redis: `prepareForShutdown`, which does not).
//!
//! Listeners close at once, and so does any client that tries to publish or to subscribe.
//! Subscribers are closed as their backlogs drain. Other clients stay until then, so that an
//! operator can still look on, or send SHUTDOWN NOW. Before any of that, the server waits for the
//! messages that its extensions still have under way.

use log::warn;

use super::Server;
use crate::client::Client;
use crate::time::{Nanos, SECOND};

pub(super) struct Shutdown {
    /// When it stops waiting for slow readers.
    deadline: Nanos,
    has_closed_subscribers: bool,
}

impl Server {
    /// Starts a shutdown. With `now`, also ends the wait of one that is under way.
    pub fn shut_down(&mut self, now: bool) {
        let wait = if now {
            0
        } else {
            u64::from(self.config.shutdown_timeout) * SECOND
        };
        let deadline = self.now() + wait;
        let earlier = self.shutdown.as_ref().map(|shutdown| shutdown.deadline);
        self.shutdown = Some(Shutdown {
            deadline: earlier.unwrap_or(deadline).min(deadline),
            has_closed_subscribers: false,
        });
        self.unpause();
        self.tell_extensions(|hooks, server| hooks.begin_shutdown(server));
        self.close_subscribers_if_settled();
    }

    /// Closes the subscribers once no more messages can come. Returns whether that has been done.
    fn close_subscribers_if_settled(&mut self) -> bool {
        let is_settled = self.extensions.hooks().all(|hooks| hooks.is_settled(self));
        let Some(shutdown) = &mut self.shutdown else {
            return false;
        };
        if is_settled && !shutdown.has_closed_subscribers {
            shutdown.has_closed_subscribers = true;
            // A reader that is catching up stays with the other clients, to be sent the rest.
            let is_done = |client: &Client| client.is_listening() && !client.is_catching_up();
            for id in self.clients.select(is_done) {
                self.clients.close_after_reply(id);
            }
        }
        shutdown.has_closed_subscribers
    }

    #[inline]
    pub fn is_shutting_down(&self) -> bool {
        self.shutdown.is_some()
    }

    /// Moves a shutdown on, and returns whether it is over. `kernel_done` says that no closed
    /// connection is still handing its last bytes to the peer.
    pub fn advance_shutdown(&mut self, kernel_done: bool) -> bool {
        let Some(Shutdown { deadline, .. }) = self.shutdown else {
            return false;
        };
        if self.now() < deadline && !self.close_subscribers_if_settled() {
            return false;
        }
        let waiting = self
            .clients
            .iter()
            .filter(|(_, client)| client.backlog() > 0 || client.is_catching_up())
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
