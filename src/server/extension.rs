//! The one seam between the core and the features that are built around it (Redis: `module.c`).
//!
//! An extension changes commands by putting its own handlers in the command table. All else that
//! the core has to tell or ask it goes through [`Hooks`]. The core never learns what it is. It only
//! keeps the extension's state, which a handler asks for by its type.

use std::any::{Any, TypeId};

use super::Server;
use super::handler::Progress;
use crate::client::{ClientId, Kind};
use crate::command_table::CommandId;
use crate::config::Config;
use crate::output::Output;
use crate::resp::{Argv, Repeat};
use crate::work::Work;

/// In the order in which they were added, which is also that of their hooks.
#[derive(Default)]
pub struct Extensions(Vec<Extension>);

struct Extension {
    hooks: &'static dyn Hooks,
    state: Box<dyn Any>,
    /// Kept beside the state, so that a search need not call into each.
    state_type: TypeId,
}

impl Extensions {
    pub fn add<State: Any>(&mut self, hooks: &'static dyn Hooks, state: State) {
        self.0.push(Extension {
            hooks,
            state: Box::new(state),
            state_type: TypeId::of::<State>(),
        });
    }

    #[inline]
    pub fn get<State: Any>(&self) -> Option<&State> {
        self.0[self.position::<State>()?].state.downcast_ref()
    }

    #[inline]
    pub fn get_mut<State: Any>(&mut self) -> Option<&mut State> {
        let position = self.position::<State>()?;
        self.0[position].state.downcast_mut()
    }

    #[inline]
    fn position<State: Any>(&self) -> Option<usize> {
        let wanted = TypeId::of::<State>();
        self.0.iter().position(|it| it.state_type == wanted)
    }

    #[inline]
    pub fn hooks(&self) -> impl Iterator<Item = &'static dyn Hooks> {
        self.0.iter().map(|extension| extension.hooks)
    }
}

/// A section of INFO.
pub struct InfoSection {
    pub title: &'static str,
    /// Names and values.
    pub fields: Vec<(String, String)>,
}

/// Each default leaves the server as it is without the extension.
pub trait Hooks {
    /// Takes a request that no row of the command table serves. `None` leaves it to be refused.
    fn unknown_command(&self, _: &mut Server, _: ClientId, _: &Argv) -> Option<Progress> {
        None
    }

    /// Takes pipelined publishes that have passed their checks, as the handler that it has put in
    /// their row would. Returns how many, from the first on. The rest go to that handler. `None`
    /// leaves the question to the extension whose handler it has replaced.
    fn publish_batch(&self, _: &mut Server, _: ClientId, _: Kind, _: &[Repeat]) -> Option<usize> {
        None
    }

    /// Takes `count` requests, in RESP, that repeat one which it has [accepted](Progress::Accepted). Returns
    /// whether it did.
    fn unknown_batch(&self, _: &mut Server, _: ClientId, _requests: &[u8], _count: usize) -> bool {
        false
    }

    /// Whether it has taken requests of a connected client and has yet to answer them. No two
    /// extensions may say so of one client, since neither would know whose reply comes first.
    fn owes_replies(&self, _: &Server, _: ClientId) -> bool {
        false
    }

    /// Whether a client's next request has to wait, because messages are on their way that must come
    /// before its reply. The extension wakes the client. `row` is `None` for an unknown command.
    fn keeps_waiting(
        &self,
        _: &mut Server,
        _: ClientId,
        _row: Option<CommandId>,
        _: &Argv,
    ) -> bool {
        false
    }

    /// Sends an error to a client that the extension owes replies, once it has sent those.
    fn defer_error(&self, _: &mut Server, _: ClientId, _text: &[u8]) {}

    /// The same for a status, such as QUEUED.
    fn defer_status(&self, _: &mut Server, _: ClientId, _text: &str) {}

    /// Queues more kept messages for a client that is catching up, if history is left to it. Returns
    /// the work.
    fn send_portion(&self, _: &mut Server, _: ClientId) -> Option<Work> {
        None
    }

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

    /// Adds a section to INFO, or fields to that of an earlier extension.
    fn add_to_info(&self, _: &Server, _: &mut Vec<InfoSection>) {}

    fn reset_statistics(&self, _: &mut Server) {}

    fn begin_shutdown(&self, _: &mut Server) {}

    /// Whether no more messages will come from it, so that a shutdown may close the subscribers.
    fn is_settled(&self, _: &Server) -> bool {
        true
    }
}

impl Server {
    /// Calls one hook of every extension.
    #[inline]
    pub fn tell_extensions(&mut self, mut call: impl FnMut(&dyn Hooks, &mut Self)) {
        for position in 0..self.extensions.0.len() {
            call(self.extensions.0[position].hooks, self);
        }
    }

    /// Offers something to the extensions until one takes it. The last is asked first, as it is
    /// built on the others.
    #[inline]
    pub fn ask_extensions<Answer>(
        &mut self,
        mut offer: impl FnMut(&dyn Hooks, &mut Self) -> Option<Answer>,
    ) -> Option<Answer> {
        let mut positions = (0..self.extensions.0.len()).rev();
        positions.find_map(|position| offer(self.extensions.0[position].hooks, self))
    }

    /// Whether an extension holds a subscriber's request back.
    #[inline]
    pub fn keeps_waiting(&mut self, id: ClientId, row: Option<CommandId>, argv: &Argv) -> bool {
        let waits = |hooks: &dyn Hooks, server: &mut Self| {
            hooks.keeps_waiting(server, id, row, argv).then_some(())
        };
        self.ask_extensions(waits).is_some()
    }

    /// Runs `job`, and gives the replies that it makes for a client to the caller instead.
    pub fn capture_reply<T>(
        &mut self,
        id: ClientId,
        job: impl FnOnce(&mut Self) -> T,
    ) -> (T, Vec<u8>) {
        let earlier = self.clients.swap_replies(id, Output::default());
        let outcome = job(self);
        let reply = self.clients.swap_replies(id, earlier);
        (outcome, reply.into_bytes(&mut self.clients.blocks))
    }

    /// The extension that has yet to answer some of a client's requests.
    #[inline]
    pub(super) fn extension_owing(&self, id: ClientId) -> Option<&'static dyn Hooks> {
        let mut hooks = self.extensions.hooks();
        hooks.find(|hooks| hooks.owes_replies(self, id))
    }

    #[inline]
    pub fn is_owed_replies(&self, id: ClientId) -> bool {
        self.extension_owing(id).is_some()
    }
}
