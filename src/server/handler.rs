//! What a command's handler is, and the ways in which it can end.

use std::borrow::Cow;

use super::Server;
use crate::client::{ClientId, Kind, Wait};
use crate::command_table::{self, flag};
use crate::resp::Argv;

/// A command's code (Redis: `redisCommandProc`). Arity and permissions are already settled.
pub type Handler = fn(&mut Server, ClientId, &Argv) -> Outcome;
pub type Command = command_table::Command<Handler>;
pub type Outcome = Result<(), Stop>;

/// The kind of topic that a command publishes on or subscribes to.
pub fn kind_of(command: &Command) -> Kind {
    if command.has(flag::SHARDED) {
        Kind::Shard
    } else if command.has(flag::PATTERNS) {
        Kind::Pattern
    } else {
        Kind::Channel
    }
}

/// Why a command did not end with its usual reply.
pub enum Stop {
    /// The text of an error reply, starting with its code.
    Error(Cow<'static, [u8]>),
    /// It has done nothing. After the wait, its request is taken like a new one.
    Retry(Wait),
    /// It has begun. After the wait it is called again, unchecked, and finds `next_argument` in
    /// [`Argv::resumed_at`].
    Suspend { until: Wait, next_argument: usize },
}

impl Stop {
    /// Lets the other clients have their turn before a long command goes on.
    pub fn next_turn(next_argument: usize) -> Self {
        Self::Suspend {
            until: Wait::Turn,
            next_argument,
        }
    }
}

impl From<&'static str> for Stop {
    fn from(text: &'static str) -> Self {
        Self::Error(text.as_bytes().into())
    }
}

impl From<String> for Stop {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<Vec<u8>> for Stop {
    fn from(text: Vec<u8>) -> Self {
        Self::Error(text.into())
    }
}

/// What became of a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// It was refused or has failed, or its checks have looked at more than its kind.
    Done,
    /// It ran or was queued. More of its kind would pass the same checks, so they may take a lane.
    Accepted,
    /// The client is parked, and the request stays first in its input.
    Parked,
    /// It has not run, and stays first in the input until the waiting messages are written.
    NextRound,
}

/// Requests that have run.
pub struct Ran {
    pub requests: usize,
    /// Their length in the input.
    pub bytes: usize,
}
