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
mod pass;
mod publish;
mod subscribe;

use crate::client::ClientId;
use crate::resp::{ANY_WORDS, Repeat};
use crate::server::{Progress, Ran, Server};
pub use publish::run_queued_batch;

/// A lane, with the request that opened it if the next ones have to repeat its command.
pub enum FastLane<'a> {
    Publish(Repeat<'a>),
    Subscribe,
    Pass(Repeat<'a, ANY_WORDS>),
}

impl<'a> FastLane<'a> {
    /// The lane that is open after the request at the start of `input` has gone the plain way.
    #[inline]
    pub fn after(progress: Progress, input: &'a [u8]) -> Option<Self> {
        match progress {
            Progress::Published => Repeat::first(input).map(Self::Publish),
            Progress::Subscribed => Some(Self::Subscribe),
            Progress::Passed => Repeat::first(input).map(Self::Pass),
            _ => None,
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
            Self::Pass(model) => pass::run(server, id, model, input, most_bytes),
        }
    }
}
