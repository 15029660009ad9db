//! The one seam between the core and a feature that is built around it, such as the relay.
//!
//! An extension changes commands by putting its own handlers in the command table. All else that
//! the core has to tell or ask it goes through [`Hooks`]. The core never learns what it is: its
//! state is opaque, and a server without one has hooks that do nothing.

use std::any::Any;

use super::Server;
use super::handler::Progress;
use crate::client::{ClientId, Kind};
use crate::config::Config;
use crate::resp::{Argv, Repeat};

pub struct Extension {
    pub hooks: &'static dyn Hooks,
    pub state: Box<dyn Any>,
}

impl Default for Extension {
    fn default() -> Self {
        Self {
            hooks: &NoHooks,
            state: Box::new(()),
        }
    }
}

/// A section of INFO.
pub struct InfoSection {
    pub title: &'static str,
    /// Names and values.
    pub fields: Vec<(String, String)>,
}

/// Each default is what a server without an extension does.
pub trait Hooks {
    /// Takes a request that no row of the command table serves. `None` leaves it to be refused.
    fn unknown_command(&self, _: &mut Server, _: ClientId, _: &Argv) -> Option<Progress> {
        None
    }

    /// Takes pipelined publishes that have passed their checks, as the handler that it has put in
    /// their row would. Returns how many, from the first on. The rest go to that handler.
    fn publish_batch(&self, _: &mut Server, _: ClientId, _: Kind, _: &[Repeat]) -> usize {
        0
    }

    /// Takes `count` requests, in RESP, that repeat one which was [`Progress::Passed`]. Returns
    /// whether it did.
    fn pass_batch(&self, _: &mut Server, _: ClientId, _requests: &[u8], _count: usize) -> bool {
        false
    }

    /// Sends an error to a client that the extension owes replies, once it has sent those.
    fn defer_error(&self, _: &mut Server, _: ClientId, _text: &[u8]) {}

    /// The same for a status, such as QUEUED.
    fn defer_status(&self, _: &mut Server, _: ClientId, _text: &str) {}

    /// A client will run no further request. This may be said more than once.
    fn client_stopped(&self, _: &mut Server, _: ClientId) {}

    /// A client's connection is gone.
    fn client_freed(&self, _: &mut Server, _: ClientId) {}

    /// Whether [`Self::before_sleep`] has something to do.
    fn has_work(&self, _: &Server) -> bool {
        false
    }

    fn before_sleep(&self, _: &mut Server) {}

    fn cron(&self, _: &mut Server) {}

    fn settings_changed(&self, _: &mut Server, _old: &Config) {}

    fn info_section(&self, _: &Server) -> Option<InfoSection> {
        None
    }

    fn reset_statistics(&self, _: &mut Server) {}

    fn begin_shutdown(&self, _: &mut Server) {}

    /// Whether no more messages will come from it, so that a shutdown may close the subscribers.
    fn is_settled(&self, _: &Server) -> bool {
        true
    }
}

struct NoHooks;

impl Hooks for NoHooks {}

impl Server {
    #[inline]
    pub fn hooks(&self) -> &'static dyn Hooks {
        self.extension.hooks
    }
}
