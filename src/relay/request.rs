//! What the relay remembers of a request until its reply comes.

use crate::arena::Index;
use crate::client::{ClientId, Kind};
use crate::name::Name;
use crate::time::Nanos;

/// A topic's entry in the dict of its kind.
pub type Key = (Kind, Index);

/// The request that a reply will answer.
pub enum Expect {
    Greeting,
    /// One whose answer does not matter, such as a heartbeat.
    Anything,
    /// The setting `proto-max-bulk-len`.
    LongestArgument,
    Slots,
    Master,
    Subscribe {
        kind: Kind,
        name: Name,
        serial: u64,
    },
    Unsubscribe,
    /// A HELLO that marks a place in the stream. Errors before it are dropped.
    Barrier,
    Publish(Forward),
    Multi,
    Queued(Forward),
    Exec,
}

/// The transaction whose replies are arriving.
#[derive(Default)]
pub struct Transaction {
    pub queued: Vec<Forward>,
    /// The first error, which says more than the EXECABORT that follows.
    pub refusal: Option<Box<[u8]>>,
}

/// Whose publish it is, and the how-manieth of theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub client: ClientId,
    pub number: u64,
}

/// A publish that has no answer yet.
pub struct Forward {
    pub ticket: Ticket,
    pub kind: Kind,
    pub channel: Name,
    pub payload_bytes: usize,
    /// Only for a Cluster's shard channel.
    pub spare: Option<Box<Spare>>,
}

/// What it takes to send a publish again.
pub struct Spare {
    pub payload: Box<[u8]>,
    pub in_transaction: bool,
    pub redirections: u8,
    pub not_before: Nanos,
}
