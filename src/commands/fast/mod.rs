//! The fast lanes for pipelined requests. Redis has none: it checks every command in full.
//!
//! - Replaces: the parser and the checks, for requests that are like the one before them.
//! - Gains: one set of checks and one turn through the statistics for a whole [batch](batch::Batch).
//! - Held to the plain path by: `the_server_does_what_the_model_says`, whose model takes one
//!   request at a time.
//!
//! A request has just gone the plain way and passed every check. As long as only more of its kind
//! follow, nothing that those checks looked at can change, but for the arguments. A lane never
//! refuses a request: it leaves whatever is in doubt to the plain path.

mod batch;
mod publish;
mod subscribe;
mod unknown;

use crate::client::ClientId;
use crate::command_table::flag;
use crate::resp::{ANY_WORDS, Repeat};
use crate::server::{Ran, Server};
pub use publish::run_queued_batch;

/// A lane, with the request that opened it if the next ones have to repeat its command.
pub enum FastLane<'a> {
    Publish(Repeat<'a>),
    Subscribe,
    /// For a command that has no row, which an extension has taken.
    Unknown(Repeat<'a, ANY_WORDS>),
}

impl<'a> FastLane<'a> {
    /// The lane that is open after the client's request at the start of `input` has been accepted.
    #[inline]
    pub fn after(server: &Server, id: ClientId, input: &'a [u8]) -> Option<Self> {
        let Some(row) = server.clients[id].last_command else {
            return Repeat::first(input).map(Self::Unknown);
        };
        let command = server.commands[row];
        if command.has(flag::PUBLISHES) {
            Repeat::first(input).map(Self::Publish)
        } else {
            subscribe::takes(command).then_some(Self::Subscribe)
        }
    }

    /// Runs a batch of the requests at the start of `input`, if they belong in this lane. It
    /// ends with the request that takes it to `most_bytes`.
    #[inline]
    pub fn run(
        &self,
        server: &mut Server,
        id: ClientId,
        input: &'a [u8],
        most_bytes: usize,
    ) -> Option<Ran> {
        match self {
            Self::Publish(model) => publish::run(server, id, model, input, most_bytes),
            Self::Subscribe => subscribe::run(server, id, input, most_bytes),
            Self::Unknown(model) => unknown::run(server, id, model, input, most_bytes),
        }
    }
}
